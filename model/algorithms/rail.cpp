// Rail: an all-to-all that sends each other node one message rather than one for each of its ranks.
// Small blocks cost the proxy the same as large ones, so that saves it most of its work.
//
// A block first goes to its sender's mate on the receiver's rail. That rank lays the blocks of its
// whole node side by side in scratch, and sends them along the rail in one move. A thread block
// takes some of the *distances* along the rail, a *batch* of them at a time.
#include <algorithm>

#include "model/algorithms/rails.hpp"

namespace lockstep {
namespace {

/// A thread block sends a mate a step for each distance of a batch before it receives any.
constexpr int kRailBatch = kFifoSlots;
constexpr int kMostRailThreadBlocks = 16;

/// Short batches, while there are thread blocks for them.
int rail_thread_blocks(const Task& task) {
  const Topology& topology = task.topology;
  const int most = std::min(topology.thread_block_budget(), kMaxChannels);
  return std::clamp(std::min((topology.nodes() + 1) / 2, most / std::max(task.choice.channels, 1)),
                    1, kMostRailThreadBlocks);
}

int rail_batch(const Task& task) {
  const int thread_blocks = rail_thread_blocks(task);
  return std::min((task.topology.nodes() + thread_blocks - 1) / thread_blocks, kRailBatch);
}

void add_rail_batch(const Channel& channel, int thread_block, std::span<const int> distances,
                    PlanBuilder& builder) {
  const Rails rails(channel.topology, channel.rank);
  const auto mate = [&](int rail) {
    return channel.fifo(rails.at(rail, rails.node()), thread_block);
  };
  for (const int distance : distances) {
    std::vector<Move> feed;
    for (const int rail : rails.others()) {
      feed.push_back(
          {{channel.input()}, {mate(rail)}, block_of(rails.at(rail, rails.node() + distance))});
    }
    builder.add(feed);
  }

  std::vector<Move> sends;
  std::vector<Move> receives;
  std::vector<Move> unpack;
  for (int first = thread_block * rail_batch(channel) * rails.count();
       const int distance : distances) {
    std::vector<Move> collect;
    for (int rail = 0; rail < rails.count(); ++rail) {
      const Ports kept{channel.scratch(first + rail)};
      collect.push_back({{rail == rails.local() ? channel.input() : mate(rail)},
                         kept,
                         block_of(rails.ahead(distance))});
      unpack.push_back(
          {kept, {channel.output()}, block_of(rails.at(rail, rails.node() - distance))});
    }
    builder.add(collect);
    if (distance > 0) {
      const Ports kept{channel.scratch(first)};
      sends.push_back({kept, {channel.fifo(rails.ahead(distance))}, run_of(rails.count())});
      receives.push_back({{channel.fifo(rails.ahead(-distance))}, kept, run_of(rails.count())});
    }
    first += rails.count();
  }
  builder.add(sends);
  builder.add(receives);
  builder.add(unpack);
}

void emit_by_rail(const Channel& channel, PlanBuilder& builder) {
  const int thread_blocks = rail_thread_blocks(channel);
  for (int thread_block = 0; thread_block < thread_blocks; ++thread_block) {
    channel.begin_thread_block(builder);
    std::vector<int> batch;
    for (int distance = thread_block; distance < channel.topology.nodes();
         distance += thread_blocks) {
      batch.push_back(distance);
      if (std::ssize(batch) < kRailBatch && distance + thread_blocks < channel.topology.nodes())
        continue;
      add_rail_batch(channel, thread_block, batch, builder);
      batch.clear();
    }
  }
}

std::optional<std::string> by_rail_obstacle(const Task& task) {
  if (auto why = rails_obstacle(task.topology)) return why;
  if (task.topology.nodes() == task.topology.ranks()) return "needs at least two ranks on a node";
  return std::nullopt;
}

Division divide_by_rail(const Task& task) {
  const Topology& topology = task.topology;
  const int thread_blocks = rail_thread_blocks(task);
  const int rails = topology.ranks() / topology.nodes();
  return {.thread_blocks_per_channel = thread_blocks,
          .useful_channels = std::max(topology.capabilities().channels / 2 / thread_blocks, 1),
          .scratch_blocks = thread_blocks * rail_batch(task) * rails,
          .widest_move = rails};
}

}  // namespace

const AlgorithmDefinition kRail{[](Collective c) { return c == Collective::alltoall; },
                                by_rail_obstacle,
                                divide_by_rail,
                                emit_by_rail,
                                {},
                                keeps_to_rails};

}  // namespace lockstep
