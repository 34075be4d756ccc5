#include "model/cost/conditions.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "model/fifo.hpp"
#include "model/names.hpp"

namespace lockstep {
namespace {

/// A two-shot all-reduce, or a tree, stands for NVLS. In those a GPU's port carries 2 (n - 1) / n
/// of the message, and with NVLS (n + 1) / n: all of it to the switch, and its own block once more.
/// Direct stands for an all-gather or a reduce-scatter, which NVLS takes from (n - 1) / n to 1.
void use_switch(Performance& performance, const Conditions& conditions) {
  const auto ranks = static_cast<double>(std::max(conditions.local_ranks, 2));
  const double gain = conditions.collective == Collective::allreduce ? 2 * (ranks - 1) / (ranks + 1)
                                                                     : (ranks - 1) / ranks;
  ProtocolPerformance& simple = performance.protocols.simple;
  simple.gpu_link = {Time{}, performance.nvls.efficiency * gain};
  // The switch does what the plan's thread blocks do for each peer, and the steps between peers.
  simple.thread_block_rate = simple.thread_block_rate * ranks;
  simple.step /= ranks;
  performance.launch += performance.nvls.latency;
}

}  // namespace

Conditions conditions_of(const Topology& topology, const Plan& plan) {
  Conditions conditions{.nodes = topology.nodes(),
                        .local_ranks = topology.ranks() / topology.nodes(),
                        .collective = plan.collective,
                        .in_switch = plan.in_switch};
  std::set<Bytes> windows;
  for (const Loop& loop : plan.loops) {
    windows.insert(loop.begin);
    const Frame frame = frame_of(loop.protocol, topology.capabilities().ll128_line);
    conditions.message =
        std::max(conditions.message, wire_bytes(frame, least(loop.slice, loop.end - loop.begin)));
  }
  conditions.channels = std::clamp(static_cast<int>(windows.size()), 1, kMaxChannels);
  return conditions;
}

Performance under(const Conditions& conditions, Performance performance) {
  if (conditions.in_switch) use_switch(performance, conditions);
  if (conditions.nodes == 1) return performance;

  const FarTier far = conditions.nodes > performance.far.nodes ? performance.far : FarTier{};
  // A call waits for the slowest of its nodes. Where delays have a heavy tail, the longest of n
  // grows as a power of n.
  Time latency = far.latency + performance.noise * std::sqrt(conditions.nodes);
  if (static_cast<double>(conditions.message.count) > performance.eager.bytes)
    latency += performance.eager.handshake;
  for (const Protocol protocol : every<Protocol>()) {
    ProtocolPerformance& own = performance.protocols[protocol];
    own.network.latency += latency;
    own.network.efficiency *= far.efficiency;
    own.proxy.step += far.step + performance.channel * (conditions.channels - 1);
  }
  return performance;
}

}  // namespace lockstep
