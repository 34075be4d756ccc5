// A thread block *meets* the same thread block of every peer before it touches their buffers, so
// that they have entered the call, and again afterwards, so that none leaves it too soon. Meeting
// thread block by thread block is enough, because a channel keeps to its own window of every
// buffer.
#include "model/algorithms/zero_copy.hpp"

#include "model/fifo.hpp"

namespace lockstep {
namespace {

/// No slot limits these steps. They end now and then so that an abort is noticed.
constexpr Bytes kZeroCopySlice = 16_MiB;

void access_peers(const Channel& channel, PlanBuilder& builder) {
  const int ranks = channel.topology.ranks();
  Ports inputs;
  Ports outputs;
  std::vector<Move> exchange;
  for (int i = 0; i < ranks; ++i) {
    const Rank ahead{(index(channel.rank) + i) % ranks};
    inputs.push_back({Rank{i}, 0, PortKind::input});
    outputs.push_back({ahead, 0, PortKind::output});
    exchange.push_back({{channel.input()}, {outputs.back()}, block_of(ahead)});
  }

  Loop loop = channel.loop;
  loop.slice = least(round_up(loop.end - loop.begin, kPack), kZeroCopySlice);
  loop.slices = 1;
  const Collective collective = channel.call.collective;
  if (collective == Collective::alltoall) {
    // Whichever block it sends, this rank writes its own block of the receiver's output.
    loop.output = {.base = loop.output.stride * index(channel.rank)};
    builder.begin_loop(loop);
    return builder.add(exchange);
  }
  builder.begin_loop(loop);
  builder.add({reduces(collective) ? inputs : Ports{channel.input()},
               collective == Collective::reducescatter ? Ports{channel.output()} : outputs,
               block_of(channel.rank)},
              {.finishes = reduces(collective)});
}

}  // namespace

void meet_peers(const Channel& channel, PlanBuilder& builder) {
  Ports peers;
  for (int peer = 0; peer < channel.topology.ranks(); ++peer) {
    if (Rank{peer} != channel.rank) peers.push_back(channel.fifo(Rank{peer}));
  }
  builder.begin_loop({.slice = kPack, .slices = 1, .protocol = Protocol::simple});
  builder.add({.to = peers});
  builder.add({.from = peers});
}

bool is_zero_copy(const Task& task) {
  const Call& call = task.call;
  // Only its owner knows a rank's multiplier. And in place, a one-shot would overwrite input that
  // its peers are still reading.
  const bool needs_fifos = (reduces(call.collective) && call.op == Operator::premulsum) ||
                           task.choice.variant == Variant::oneshot;
  return call.registered && task.choice.protocol == Protocol::simple && !needs_fifos &&
         !has_root(call.collective) && task.topology.nodes() == 1 &&
         2 * task.topology.ranks() <= kMaxPorts;
}

void emit_zero_copy(const Channel& channel, PlanBuilder& builder) {
  builder.begin_thread_block();
  meet_peers(channel, builder);
  access_peers(channel, builder);
  meet_peers(channel, builder);
}

}  // namespace lockstep
