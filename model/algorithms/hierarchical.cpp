// Hierarchical. A *rail* is the ranks with one local index, one on each node, and a rank's *mates*
// are the others on its node. Each block travels round a ring along its owner's rail, so it takes a
// step for each node rather than for each rank, and every NIC works in every channel.
//
// Three thread blocks overlap the network with the GPU links: one *feeds* each mate this rank's
// input for the blocks of the mate's rail, one runs the ring, and one *collects* the mates'
// finished blocks.
#include <fmt/core.h>

#include <algorithm>

#include "model/algorithms/rails.hpp"
#include "model/algorithms/ring.hpp"

namespace lockstep {
namespace {

/// Two thread blocks send to each mate, so finished blocks use FIFOs from the upper half of the
/// channels.
constexpr int kCollectingChannels = kMaxChannels / 2;

bool hierarchical_supports(Collective c) {
  return c == Collective::allreduce || c == Collective::allgather || c == Collective::reducescatter;
}

std::optional<std::string> hierarchical_obstacle(const Task& task) {
  if (auto why = rails_obstacle(task.topology)) return why;
  if (!task.topology.even()) return "needs the same number of ranks on every node";
  if (task.choice.channels > kCollectingChannels) {
    return fmt::format("takes at most {} channels", kCollectingChannels);
  }
  return std::nullopt;
}

Division divide_for_hierarchical(const Task& task) {
  const int thread_blocks = task.call.collective == Collective::allreduce ? 3 : 2;
  return {
      .thread_blocks_per_channel = thread_blocks,
      .useful_channels = std::min(task.topology.capabilities().channels / 2, kCollectingChannels)};
}

void emit_hierarchical(const Channel& channel, PlanBuilder& builder) {
  const Topology& topology = channel.topology;
  const int node = topology.place(channel.rank).node;
  const bool reducing = reduces(channel.call.collective);
  const bool gathering = channel.call.collective != Collective::reducescatter;

  RingSeat seat{topology.rail(topology.local_index(channel.rank)),
                node,
                {channel.input()},
                {channel.output()}};
  std::vector<Move> feed;
  std::vector<Move> collect;
  for (const Rank mate : topology.members(node)) {
    if (mate == channel.rank) continue;
    const Order rail = topology.rail(topology.local_index(mate));
    if (reducing) {
      feed.push_back({{channel.input()}, {channel.fifo(mate)}, blocks_back_from(rail, node - 1)});
      seat.contribute.push_back(channel.fifo(mate));
    }
    if (gathering) {
      Port finished = channel.fifo(mate);
      finished.channel += kCollectingChannels;
      seat.deliver.push_back(finished);
      collect.push_back({{finished}, {channel.output()}, blocks_back_from(rail, node)});
    }
  }

  channel.begin_thread_block(builder);
  builder.add(feed, {.repeat = topology.nodes()});
  channel.begin_thread_block(builder);
  circulate(channel, seat, builder);
  channel.begin_thread_block(builder);
  builder.add(collect, {.repeat = topology.nodes()});
}

}  // namespace

const AlgorithmDefinition kHierarchical{
    hierarchical_supports, hierarchical_obstacle, divide_for_hierarchical, emit_hierarchical, {},
    keeps_to_rails};

}  // namespace lockstep
