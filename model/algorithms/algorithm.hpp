// What the planner asks of an algorithm. Each file in this folder defines one.
#pragma once

#include <optional>
#include <string>

#include "model/plan/builder.hpp"
#include "model/plan/call.hpp"
#include "model/plan/slicing.hpp"

namespace lockstep {

/// What all ranks share. Only these facts may shape a schedule.
struct Task {
  const Topology& topology;
  const Call& call;
  Choice choice;
};

/// How an algorithm divides a task.
struct Division {
  /// An all-reduce is cut into a block for each rank, rather than treated as one block.
  bool block_per_rank = true;
  int thread_blocks_per_channel = 1;
  /// Channels load the links evenly when their number is a multiple of this.
  int channel_multiple = 1;
  /// The most channels worth using, if the choice leaves it open.
  int useful_channels = kMaxChannels;
  /// The blocks whose windows together must fill a grain for one more channel to be worth using.
  double blocks_per_grain = 1;
  /// The ranks that a slice passes through in a pipeline; 0 if every rank works from the start.
  int pipeline_depth = 0;
  /// Becomes Loop::offloaded.
  bool offloaded = false;
  /// If not, the plan counts as one channel, whatever the choice asks for.
  bool has_channels = true;
};

/// One rank's part in one channel.
struct Channel : Task {
  Rank rank;
  int number;
  Loop loop;  ///< layouts, window and slicing, ready for PlanBuilder::begin_loop

  Port input() const { return {rank, 0, PortKind::input}; }
  Port output() const { return {rank, 0, PortKind::output}; }
  Port fifo(Rank peer) const { return {peer, static_cast<std::uint16_t>(number), PortKind::fifo}; }

  /// Starts a thread block that runs `loop`.
  void begin_thread_block(PlanBuilder& builder) const {
    builder.begin_thread_block();
    builder.begin_loop(loop);
  }
};

struct AlgorithmDefinition {
  bool (*supports)(Collective);
  /// The precondition that the task breaks, if any. Null for an algorithm with none.
  std::optional<std::string> (*obstacle)(const Task&);
  Division (*divide)(const Task&);
  /// Called only for two ranks or more, and a window with some bytes.
  void (*emit)(const Channel&, PlanBuilder&);
};

extern const AlgorithmDefinition kRing;
extern const AlgorithmDefinition kTree;
extern const AlgorithmDefinition kDirect;
extern const AlgorithmDefinition kHierarchical;
extern const AlgorithmDefinition kCopyEngines;

}  // namespace lockstep
