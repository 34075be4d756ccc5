// Direct. Data goes straight from the rank that has it to the rank that needs it, and reductions
// fold the ranks' values in rank order.
//
// A *one-shot* all-reduce sends everything to everyone, and every rank folds all of it. A
// *two-shot* one scatters blocks to their owners, which fold them and send the results to everyone.
//
// Collectives that only copy are shared out by *distance*, the receiver's rank minus the sender's:
// in a large job a channel has several thread blocks, each with some of the distances.
#include <algorithm>

#include "model/algorithms/zero_copy.hpp"

namespace lockstep {
namespace {

constexpr int kPeersPerThreadBlock = 8;
constexpr std::size_t kMaxFan = kMaxPorts / 2;

Rank rank_at(const Channel& channel, int distance) {
  const int ranks = channel.topology.ranks();
  return Rank{(index(channel.rank) + distance + ranks) % ranks};
}

/// The port by which this rank takes `peer`'s data, and the one by which it gives `peer` data.
Port from(const Channel& c, Rank peer) { return peer == c.rank ? c.input() : c.fifo(peer); }
Port to(const Channel& c, Rank peer) { return peer == c.rank ? c.output() : c.fifo(peer); }

/// Removes and returns the first `most` ports.
Ports take_fan(Ports& ports, std::size_t most) {
  const auto end = ports.begin() + static_cast<std::ptrdiff_t>(std::min(most, ports.size()));
  Ports taken(ports.begin(), end);
  ports.erase(ports.begin(), end);
  return taken;
}

/// Adds a reduction with any number of ports. What does not fit in one instruction goes on in the
/// next, through the rank's FIFO to itself. The cuts in a fold depend only on the number of
/// sources, so rounding does too.
void add_fold(const Channel& channel, Move move, PlanBuilder& builder) {
  const Port carry = channel.fifo(channel.rank);
  bool finishes = true;
  while (move.from.size() > kMaxFan) {
    builder.add({take_fan(move.from, kMaxFan), {carry}, move.block});
    move.from.insert(move.from.begin(), carry);
  }
  while (move.to.size() > kMaxFan) {
    builder.add({move.from, take_fan(move.to, kMaxFan - 1) + Ports{carry}, move.block},
                {.finishes = finishes});
    move.from = {carry};
    finishes = false;
  }
  builder.add(move, {.finishes = finishes});
}

/// Sends one block of the input to any number of sinks.
void add_multicast(const Channel& channel, Ports sinks, PlanBuilder& builder) {
  while (!sinks.empty()) {
    builder.add({{channel.input()}, take_fan(sinks, kMaxFan), block_of(channel.rank)});
  }
}

void emit_reduction(const Channel& channel, PlanBuilder& builder) {
  Move fold{.to = {channel.output()}};
  Ports peers;
  std::vector<Move> scatter;
  std::vector<Move> gather;
  for (int i = 0; i < channel.topology.ranks(); ++i) {
    fold.from.push_back(from(channel, Rank{i}));
    if (i == 0) continue;
    const Rank ahead = rank_at(channel, i);
    const Rank behind = rank_at(channel, -i);
    peers.push_back(channel.fifo(ahead));
    scatter.push_back({{channel.input()}, {channel.fifo(ahead)}, block_of(ahead)});
    gather.push_back({{channel.fifo(behind)}, {channel.output()}, block_of(behind)});
  }

  channel.begin_thread_block(builder);
  const Call& call = channel.call;
  if (call.collective == Collective::reduce) {
    if (channel.rank != call.root)
      return builder.add({{channel.input()}, {channel.fifo(call.root)}});
    return add_fold(channel, fold, builder);
  }
  if (channel.choice.variant == Variant::oneshot) {
    add_multicast(channel, peers, builder);
    return add_fold(channel, fold, builder);
  }
  builder.add(scatter);
  fold.block = block_of(channel.rank);
  if (call.collective == Collective::reducescatter) return add_fold(channel, fold, builder);
  fold.to = fold.to + peers;
  add_fold(channel, fold, builder);
  builder.add(gather);
}

/// One thread block of a collective that only copies: the distances `first`, `first` + `stride`,
/// and so on.
void emit_copies(const Channel& channel, int first, int stride, PlanBuilder& builder) {
  const Collective collective = channel.call.collective;
  const bool from_root = collective == Collective::broadcast || collective == Collective::scatter;
  const bool same_to_all =
      collective == Collective::broadcast || collective == Collective::allgather;
  const auto communicate = [&](Rank sender, Rank receiver) {
    return !has_root(collective) || (from_root ? sender : receiver) == channel.call.root;
  };

  // Any rank but the root has one peer, so it need not try every distance of a large job.
  const int ranks = channel.topology.ranks();
  if (has_root(collective) && channel.rank != channel.call.root) {
    const int past_root = (index(channel.rank) - index(channel.call.root) + ranks) % ranks;
    const int only = from_root ? past_root : ranks - past_root;
    first = only % stride == first ? only : ranks;
    stride = ranks;
  }

  Ports receivers;
  std::vector<Move> sends;
  std::vector<Move> receives;
  for (int distance = first; distance < ranks; distance += stride) {
    if (const Rank peer = rank_at(channel, distance); communicate(channel.rank, peer)) {
      receivers.push_back(to(channel, peer));
      sends.push_back({{channel.input()}, {to(channel, peer)}, block_of(peer)});
    }
    if (const Rank peer = rank_at(channel, -distance);
        distance > 0 && communicate(peer, channel.rank)) {
      receives.push_back({{channel.fifo(peer)}, {channel.output()}, block_of(peer)});
    }
  }

  channel.begin_thread_block(builder);
  if (same_to_all) {
    add_multicast(channel, receivers, builder);
  } else {
    builder.add(sends);
  }
  if (channel.topology.capabilities().stock) channel.begin_thread_block(builder);
  builder.add(receives);
}

/// How many thread blocks of a channel share out the distances. RCCL and NCCL spread their peers
/// over all the thread blocks that they have, and receive beside their sends.
int distance_shares(const Task& task) {
  const Topology& topology = task.topology;
  const Capabilities& capabilities = topology.capabilities();
  const int most = std::max(std::min(capabilities.channels, topology.thread_block_budget()), 1);
  if (!capabilities.stock)
    return std::min((topology.ranks() + kPeersPerThreadBlock - 1) / kPeersPerThreadBlock, most);
  const int sending = std::min(most, topology.thread_block_budget() / 2);
  return std::clamp(sending / std::max(task.choice.channels, 1), 1, topology.ranks());
}

Division divide_for_direct(const Task& task) {
  const Topology& topology = task.topology;
  const int saturating =
      std::max(std::min(topology.capabilities().channels, topology.thread_block_budget()), 1);
  // Every channel has a FIFO for each peer, so a job with more peers takes fewer channels.
  const int shares = distance_shares(task);
  const bool by_distance = !reduces(task.call.collective) && !is_zero_copy(task);
  return {.blocks = task.choice.variant == Variant::oneshot ? 1 : 0,
          .thread_blocks_per_channel =
              by_distance ? shares * (topology.capabilities().stock ? 2 : 1) : 1,
          .useful_channels = saturating / shares,
          .blocks_per_grain = topology.nodes() == 1 ? topology.ranks() : 1.0};
}

void emit_direct(const Channel& channel, PlanBuilder& builder) {
  if (is_zero_copy(channel)) return emit_zero_copy(channel, builder);
  if (reduces(channel.call.collective)) return emit_reduction(channel, builder);
  const int thread_blocks = distance_shares(channel);
  for (int thread_block = 0; thread_block < thread_blocks; ++thread_block)
    emit_copies(channel, thread_block, thread_blocks, builder);
}

/// Distances between ranks are the same from every node if the ranks fill one node after another.
bool exchanges_by_distance(const Task& task) {
  const Topology& topology = task.topology;
  const Collective collective = task.call.collective;
  if (collective != Collective::allgather && collective != Collective::alltoall) return false;
  if (!topology.even()) return false;
  const int per_node = topology.ranks() / topology.nodes();
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    if (topology.members(rank / per_node)[rank % per_node] != Rank{rank}) return false;
  }
  return true;
}

}  // namespace

const AlgorithmDefinition kDirect{
    [](Collective) { return true; },
    nullptr,
    divide_for_direct,
    emit_direct,
    {.reduces_in_rank_order = true, .has_variants = true, .reaches_all_ranks = true},
    exchanges_by_distance};

}  // namespace lockstep
