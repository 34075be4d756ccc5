// Ring. Every rank receives from the *previous* rank and sends to the *next*; each channel follows
// one of the topology's rings.
//
// A block starts its *reducing* lap just after its owner, gains a contribution at each rank, and is
// finished when it reaches the owner. Its *gathering* lap starts there and leaves a copy at each
// rank. Reduce-scatter is the first lap, all-gather the second and all-reduce both. Broadcast and
// reduce are the same laps for the root's block alone.
#include "model/algorithms/ring.hpp"

#include <algorithm>
#include <set>

#include "model/machine/cluster.hpp"

namespace lockstep {
namespace {

bool ring_supports(Collective c) {
  return reduces(c) || c == Collective::allgather || c == Collective::broadcast;
}

/// Whether NICs could do all the moving: every hop is a plain copy between windows of two nodes.
bool suits_offload(const Task& task) {
  return task.call.registered && task.choice.protocol == Protocol::simple &&
         !reduces(task.call.collective) && task.topology.nodes() > 1 &&
         task.topology.nodes() == task.topology.ranks();
}

int fewest_local_nics(const Topology& topology) {
  const Machine& machine = topology.machine();
  std::set<int> gpus;
  for (int rank = 0; rank < topology.ranks(); ++rank) gpus.insert(topology.place(Rank{rank}).gpu);
  std::size_t fewest = kMaxChannels;
  for (const int gpu : gpus) {
    fewest = std::min(fewest, nics_nearest(machine, machine.gpus[gpu]).size());
  }
  return std::max(static_cast<int>(fewest), 1);
}

double blocks_per_grain(const Task& task) {
  if (has_root(task.call.collective)) return 1;
  const RingBlocks& blocks = task.topology.capabilities().ring_blocks;
  const bool two_laps = task.call.collective == Collective::allreduce;
  return (two_laps ? blocks.allreduce : blocks.allgather)[task.choice.protocol].with(
      task.topology.ranks());
}

Division divide_for_ring(const Task& task) {
  Division division{
      .channel_multiple = task.topology.balanced_rings(),
      .blocks_per_grain = blocks_per_grain(task),
      .pipeline_depth = has_root(task.call.collective) ? task.topology.ranks() - 1 : 0};
  if (!suits_offload(task)) return division;
  division.offloaded = task.topology.capabilities().net_offload;
  // One channel keeps a NIC busy if the NIC does the work. An ordinary all-gather needs them all.
  if (division.offloaded || task.call.collective == Collective::broadcast) {
    division.useful_channels = fewest_local_nics(task.topology);
  }
  return division;
}

Move rooted_move(const Channel& channel, Rank previous, Rank next) {
  const Rank root = channel.call.root;
  const bool is_root = channel.rank == root;
  if (channel.call.collective == Collective::broadcast) {
    return {{is_root ? channel.input() : channel.fifo(previous)},
            next == root ? Ports{channel.output()} : Ports{channel.output(), channel.fifo(next)}};
  }
  return {
      previous == root ? Ports{channel.input()} : Ports{channel.fifo(previous), channel.input()},
      {is_root ? channel.output() : channel.fifo(next)}};
}

void emit_ring(const Channel& channel, PlanBuilder& builder) {
  const Topology& topology = channel.topology;
  const int ring = channel.number % topology.balanced_rings();
  const Order order = topology.ring(ring);
  const int position = topology.position_in_ring(ring, channel.rank);
  channel.begin_thread_block(builder);
  if (has_root(channel.call.collective)) {
    builder.add(
        rooted_move(channel, topology.at(order, position - 1), topology.at(order, position + 1)),
        {.finishes = reduces(channel.call.collective) && channel.rank == channel.call.root});
  } else {
    circulate(channel, {order, position, {channel.input()}, {channel.output()}}, builder);
  }
}

}  // namespace

void circulate(const Channel& channel, const RingSeat& seat, PlanBuilder& builder) {
  const Ports previous{channel.fifo(channel.topology.at(seat.order, seat.position - 1))};
  const Ports next{channel.fifo(channel.topology.at(seat.order, seat.position + 1))};
  const auto behind = [&](int ranks) {
    return blocks_back_from(seat.order, seat.position - ranks);
  };
  const int others = seat.order.length - 1;
  const bool reducing = reduces(channel.call.collective);
  const bool gathering = channel.call.collective != Collective::reducescatter;

  if (reducing) {
    builder.add({seat.contribute, next, behind(1)});
    builder.add({previous + seat.contribute, next, behind(2)}, {.repeat = others - 1});
  }
  builder.add({reducing ? previous + seat.contribute : seat.contribute,
               gathering ? seat.deliver + next : seat.deliver, behind(0)},
              {.finishes = reducing});
  if (gathering) {
    builder.add({previous, seat.deliver + next, behind(1)}, {.repeat = others - 1});
    builder.add({previous, seat.deliver, behind(others)});
  }
}

const AlgorithmDefinition kRing{
    ring_supports, nullptr, divide_for_ring, emit_ring, {.follows_rings = true}};

}  // namespace lockstep
