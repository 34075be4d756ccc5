// Rail: an all-to-all that sends each other node one message rather than one for each of its ranks.
// Small blocks cost the proxy the same as large ones, so that saves it most of its work.
//
// A block first goes to its sender's mate on the receiver's rail. That rank lays the blocks of its
// whole node side by side in scratch, and sends them along the rail in one move.
//
// A node with fewer ranks than the receiver's lacks some rails. Its ranks then serve the other
// node's in *turns*: of three ranks, the first serves ranks 0, 3 and 6. A *leg* is one turn towards
// the node at one distance. All ranks go through the same legs, and skip what they have no part
// in. A thread block takes some of the legs, a *batch* of them at a time.
#include <algorithm>

#include "model/algorithms/rails.hpp"

namespace lockstep {
namespace {

/// A thread block sends a mate a step for each leg of a batch before it receives any.
constexpr int kRailBatch = kFifoSlots;
constexpr int kMostRailThreadBlocks = 16;

int size_of(std::span<const Rank> node) { return static_cast<int>(node.size()); }

/// How the legs are shared out.
struct Legs {
  explicit Legs(const Task& task) {
    const Topology& topology = task.topology;
    count = topology.nodes() * Rails(topology, Rank{0}).most_per_node();
    // Short batches, while there are thread blocks for them.
    const int budget =
        std::min(topology.thread_block_budget(), kMaxChannels) / std::max(task.choice.channels, 1);
    thread_blocks = std::clamp(std::min((count + 1) / 2, budget), 1, kMostRailThreadBlocks);
    batch = std::min((count + thread_blocks - 1) / thread_blocks, kRailBatch);
  }

  int count;
  int thread_blocks;
  int batch;
};

/// One rank's part in a leg.
class Leg {
 public:
  Leg(const Topology& topology, Rank rank, int number)
      : distance_(number % topology.nodes()),
        turn_(number / topology.nodes()),
        local_(topology.local_index(rank)) {
    const int node = topology.place(rank).node;
    here = topology.members(node);
    ahead = topology.members((node + distance_) % topology.nodes());
    behind = topology.members((node + topology.nodes() - distance_) % topology.nodes());
  }

  bool crosses_network() const { return distance_ > 0; }

  /// The rank of the node ahead that the rank with this local index serves.
  std::optional<Rank> served_by(int local) const {
    const std::size_t served = turn_ * here.size() + local;
    if (served >= ahead.size()) return std::nullopt;
    return ahead[served];
  }

  /// The rank of the node behind that serves this one.
  std::optional<Rank> server() const {
    if (local_ / std::ssize(behind) != turn_) return std::nullopt;
    return behind[local_ % behind.size()];
  }

  std::span<const Rank> here;
  std::span<const Rank> ahead;
  std::span<const Rank> behind;

 private:
  int distance_;
  int turn_;
  int local_;
};

void add_rail_batch(const Channel& channel, int thread_block, std::span<const Leg> batch,
                    PlanBuilder& builder) {
  const int local = channel.topology.local_index(channel.rank);
  const auto mate = [&](Rank rank) { return channel.fifo(rank, thread_block); };
  for (const Leg& leg : batch) {
    std::vector<Move> feed;
    for (int after = 1; after < size_of(leg.here); ++after) {
      const int other = (local + after) % size_of(leg.here);
      if (const std::optional<Rank> served = leg.served_by(other))
        feed.push_back({{channel.input()}, {mate(leg.here[other])}, block_of(*served)});
    }
    builder.add(feed);
  }

  std::vector<Move> sends;
  std::vector<Move> receives;
  std::vector<Move> unpack;
  const int room = channel.topology.most_members();
  for (int first = thread_block * Legs(channel).batch * room; const Leg& leg : batch) {
    const Ports message{channel.scratch(first)};
    if (const std::optional<Rank> served = leg.served_by(local)) {
      std::vector<Move> collect;
      for (int kept = first; const Rank sender : leg.here) {
        collect.push_back({{sender == channel.rank ? channel.input() : mate(sender)},
                           {channel.scratch(kept++)},
                           block_of(*served)});
      }
      builder.add(collect);
      if (leg.crosses_network())
        sends.push_back({message, {channel.fifo(*served)}, run_of(size_of(leg.here))});
    }
    if (const std::optional<Rank> server = leg.server()) {
      if (leg.crosses_network())
        receives.push_back({{channel.fifo(*server)}, message, run_of(size_of(leg.behind))});
      for (int kept = first; const Rank sender : leg.behind)
        unpack.push_back({{channel.scratch(kept++)}, {channel.output()}, block_of(sender)});
    }
    first += room;
  }
  builder.add(sends);
  builder.add(widest_first(std::move(receives)));
  builder.add(unpack);
}

void emit_by_rail(const Channel& channel, PlanBuilder& builder) {
  const Legs legs(channel);
  for (int thread_block = 0; thread_block < legs.thread_blocks; ++thread_block) {
    channel.begin_thread_block(builder);
    std::vector<Leg> batch;
    for (int leg = thread_block; leg < legs.count; leg += legs.thread_blocks) {
      batch.emplace_back(channel.topology, channel.rank, leg);
      if (std::ssize(batch) < kRailBatch && leg + legs.thread_blocks < legs.count) continue;
      add_rail_batch(channel, thread_block, batch, builder);
      batch.clear();
    }
  }
}

std::optional<std::string> by_rail_obstacle(const Task& task) {
  if (auto why = rails_obstacle(task.topology)) return why;
  if (task.topology.most_members() == 1) return "needs at least two ranks on a node";
  return std::nullopt;
}

Division divide_by_rail(const Task& task) {
  const Topology& topology = task.topology;
  const Legs legs(task);
  return {.thread_blocks_per_channel = legs.thread_blocks,
          .useful_channels = std::max(topology.capabilities().channels / 2 / legs.thread_blocks, 1),
          .scratch_blocks = legs.thread_blocks * legs.batch * topology.most_members(),
          .widest_move = topology.most_members()};
}

}  // namespace

const AlgorithmDefinition kRail{[](Collective c) { return c == Collective::alltoall; },
                                by_rail_obstacle,
                                divide_by_rail,
                                emit_by_rail,
                                {},
                                keeps_to_rails};

}  // namespace lockstep
