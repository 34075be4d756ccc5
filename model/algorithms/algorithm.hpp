// What the planner asks of an algorithm. Each file in this folder defines one.
#pragma once

#include <optional>
#include <string>

#include "model/algorithms/traits.hpp"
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
  /// The blocks into which an all-reduce is cut; 0 for one for each rank.
  int blocks = 0;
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
  /// The blocks that a channel keeps in scratch, and the most that one of its moves takes. With any
  /// in scratch, its loop is wide.
  int scratch_blocks = 0;
  int widest_move = 1;
};

/// One rank's part in one channel.
struct Channel : Task {
  Rank rank;
  int number;
  Loop loop;         ///< layouts, window and slicing, ready for PlanBuilder::begin_loop
  int channels = 1;  ///< in the whole plan

  Port input() const { return {rank, 0, PortKind::input}; }
  Port output() const { return {rank, 0, PortKind::output}; }
  Port scratch(int block) const { return {rank, 0, PortKind::scratch, block}; }
  /// Each end of a FIFO belongs to one thread block. So if several of a channel's thread blocks
  /// talk to one peer, each takes a different `copy` of the FIFO.
  Port fifo(Rank peer, int copy = 0) const {
    return {peer, static_cast<std::uint16_t>(number + copy * channels), PortKind::fifo};
  }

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
  Traits traits{};
  /// See the function of that name in planner.hpp. Null for an algorithm that never is.
  bool (*is_circulant)(const Task&) = nullptr;
};

extern const AlgorithmDefinition kRing;
extern const AlgorithmDefinition kTree;
extern const AlgorithmDefinition kDirect;
extern const AlgorithmDefinition kHierarchical;
extern const AlgorithmDefinition kCopyEngines;
extern const AlgorithmDefinition kDoubling;
extern const AlgorithmDefinition kButterfly;
extern const AlgorithmDefinition kRail;
extern const AlgorithmDefinition kFromSchedule;

}  // namespace lockstep
