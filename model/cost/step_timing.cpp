#include "model/cost/step_timing.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "model/fifo.hpp"
#include "model/plan/lowering.hpp"

namespace lockstep {
namespace {

/// A streaming thread block has its accesses to all ports in flight together, so each port after
/// the first costs it only this fraction.
constexpr std::uint64_t kFurtherPortDivisor = 4;

bool streams(const Loop& loop, const Instruction& instruction) {
  return loop.instructions == 1 && instruction.repeat == 1;
}

std::uint64_t messages_of(const Topology& topology, const Plan& plan,
                          const Instruction& instruction) {
  std::uint64_t messages = 0;
  for (int port = 0; port < instruction.ports(); ++port) {
    const Rank peer = plan.ports[instruction.first_port + port].peer;
    messages += !instruction.is_source(port) && !topology.same_node(plan.rank, peer) ? 1 : 0;
  }
  return messages;
}

/// A *relay* is a thread block that only passes on what a FIFO brings it, as both of a tree's do.
/// Returns that FIFO's channel, or nothing for any other thread block.
std::optional<int> relay_channel(const Plan& plan, const ThreadBlock& thread_block) {
  if (thread_block.loops != 1) return std::nullopt;
  const Loop& loop = plan.loops_of(thread_block).front();
  const Instruction& instruction = plan.instructions_of(loop).front();
  if (!streams(loop, instruction) || instruction.sources == 0) return std::nullopt;
  const Port& source = plan.ports[instruction.first_port];
  return source.kind == PortKind::fifo ? std::optional<int>(source.channel) : std::nullopt;
}

/// Only metered costs tell the kernels apart, so no other machine pays for a lowering.
KernelKind kernel_for(const Topology& topology, const Plan& plan) {
  if (!topology.machine().performance.metered || topology.nodes() > 1)
    return KernelKind::interpreter;
  const std::optional<ShortPlan> lowered = lower(plan, topology.order_table(), topology.ranks());
  if (!lowered) return KernelKind::interpreter;
  return lowered->in_windows ? KernelKind::short_windows : KernelKind::short_fifos;
}

/// A thread block's fixed cost for a step, and the time that it takes to move the bytes.
std::pair<Time, Time> step_and_moving(const Performance& performance, const StepWork& work,
                                      KernelKind kernel) {
  if (performance.metered) {
    const KernelCosts& costs = performance.metered->of(kernel);
    return {costs.step[work.protocol], (work.moved - least(work.moved, work.at_once)) /
                                           costs.thread_block_rate[work.protocol]};
  }
  const ProtocolPerformance& own = performance.protocols[work.protocol];
  const StreamFactors factor = work.streams ? own.stream : StreamFactors{};
  return {own.step * factor.step, work.moved / (own.thread_block_rate * factor.thread_block_rate)};
}

}  // namespace

Bytes port_bytes(const Machine& machine, Protocol protocol, const Port& port, Bytes payload) {
  if (port.kind != PortKind::fifo) return payload;
  return wire_bytes(frame_of(protocol, machine.capabilities.ll128_line), payload);
}

Occupancy occupancy_of(const Topology& topology, const Plan& plan) {
  const Place place = topology.place(plan.rank);
  const auto sharing = std::ranges::count(topology.members(place.node), place,
                                          [&](Rank rank) { return topology.place(rank); });
  Occupancy occupancy{.thread_blocks = static_cast<int>(sharing * std::ssize(plan.thread_blocks)),
                      .kernel = kernel_for(topology, plan)};
  std::map<int, std::uint64_t> relayed;  // by channel
  for (const ThreadBlock& thread_block : plan.thread_blocks) {
    std::uint64_t messages = 0;
    for (const Loop& loop : plan.loops_of(thread_block)) {
      for (const Instruction& instruction : plan.instructions_of(loop)) {
        messages = std::max(messages, messages_of(topology, plan, instruction));
      }
    }
    // The relays of a channel cannot have more messages at the proxy than there are slices. One
    // slice, for example, is either going up the tree or coming down.
    if (const std::optional<int> channel = relay_channel(plan, thread_block)) {
      const Loop& loop = plan.loops_of(thread_block).front();
      const std::uint64_t slices = loop.passes();
      std::uint64_t& counted = relayed[*channel];
      messages = std::min(messages, slices - std::min(counted, slices));
      counted += messages;
    }
    occupancy.messages += static_cast<int>(messages);
  }
  return occupancy;
}

StepWork step_work(const Topology& topology, const Cursor& at, Rank rank) {
  const Instruction& instruction = at.instruction();
  StepWork work{.protocol = at.loop().protocol, .streams = streams(at.loop(), instruction)};
  bool receives = false;
  bool from_network = false;
  Bytes widest_piece = kPack;
  for (int move = 0, port = 0; move < instruction.moves; ++move) {
    const Bytes payload = at.piece(move).bytes;
    widest_piece = std::max(widest_piece, payload);
    Bytes read;
    Bytes written;
    Bytes widest;
    for (int side = 0; side < instruction.ports_per_move(); ++side, ++port) {
      const bool is_source = side < instruction.sources;
      const Bytes bytes = port_bytes(topology.machine(), work.protocol, at.port(port), payload);
      (is_source ? read : written) += bytes;
      widest = std::max(widest, bytes);
      work.reads_peer |= is_source && crosses_route(at.port(port), is_source, rank);
      receives |= is_source && at.port(port).kind == PortKind::fifo;
      if (topology.same_node(rank, at.port(port).peer)) continue;
      from_network |= is_source;
      if (is_source) continue;
      work.proxied = true;
      work.proxied_bytes = std::max(work.proxied_bytes, bytes);
    }
    // A ring's step reads or writes a local buffer as well as a FIFO. That costs no extra time.
    const auto beyond_one = [&](Bytes bytes, int ports) {
      return ports > 1 ? bytes - payload : bytes;
    };
    const Bytes moved =
        std::max(beyond_one(read, instruction.sources), beyond_one(written, instruction.sinks));
    work.moved +=
        work.streams && moved > widest ? widest + (moved - widest) / kFurtherPortDivisor : moved;
    work.touched += read + written;
  }
  const bool cuts_through = receives && !from_network && work.protocol != Protocol::simple;
  const Bytes one_access = kPack * topology.capabilities().wave;
  work.head = cuts_through ? least(work.moved, one_access) : work.moved;
  const Bytes one_round = kPack * topology.capabilities().threads;
  work.at_once = work.moved * least(one_round, widest_piece).count / widest_piece.count;
  return work;
}

Time launch_time(const Performance& performance, KernelKind kernel) {
  const std::optional<MeteredCosts>& metered = performance.metered;
  return metered ? metered->dispatch + metered->of(kernel).entry : performance.launch;
}

Time thread_block_time(const Performance& performance, const StepWork& work, Occupancy occupancy) {
  const ProtocolPerformance& own = performance.protocols[work.protocol];
  const StreamFactors factor = work.streams ? own.stream : StreamFactors{};
  const auto [step, moving] = step_and_moving(performance, work, occupancy.kernel);
  Time busy = std::max(moving, work.touched * occupancy.thread_blocks / performance.memory_rate);
  if (work.proxied) {
    const Time each = own.proxy.message * factor.proxy + work.proxied_bytes / own.proxy.rate;
    busy = std::max(busy, own.proxy.step * factor.proxy + each * occupancy.messages);
  }
  return step + busy +
         (work.reads_peer ? hop_latency(performance, work.protocol, Hop::gpu_link) : Time{});
}

Time head_time(const Performance& performance, StepWork work, Occupancy occupancy) {
  if (work.head < work.moved) work.moved = work.touched = work.head;
  return thread_block_time(performance, work, occupancy);
}

const HopPerformance& hop_performance(const Performance& all, Protocol protocol, Hop hop) {
  const ProtocolPerformance& performance = all.protocols[protocol];
  switch (hop) {
    case Hop::gpu_link: return performance.gpu_link;
    case Hop::pcie: return performance.pcie;
    default: return performance.network;
  }
}

Time hop_latency(const Performance& performance, Protocol protocol, Hop hop) {
  if (performance.metered && hop == Hop::gpu_link) return performance.metered->hop;
  return hop_performance(performance, protocol, hop).latency;
}

std::string step_cost_source(const Machine& machine) {
  return machine.performance.metered
             ? "step costs: estimates for Lockstep's kernels, from the emulator's meter; links and "
               "the proxy are fitted to logs"
             : fmt::format(
                   "step costs: those fitted to logs in {}, not the emulator's estimates "
                   "for Lockstep's kernels",
                   machine.name);
}

double link_bytes(const Machine& machine, Protocol protocol, const Route& route, Bytes bytes) {
  return static_cast<double>(bytes.count) /
         hop_performance(machine.performance, protocol, route.hop).efficiency;
}

Time latency(const Machine& machine, Protocol protocol, const Route& route) {
  return hop_latency(machine.performance, protocol, route.hop) + route.switching;
}

}  // namespace lockstep
