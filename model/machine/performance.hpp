// The physical parameters that price a step. They change times, never schedules.
#pragma once

#include <array>
#include <optional>

#include "base/time.hpp"
#include "model/kinds.hpp"

namespace lockstep {

/// One protocol on one kind of link.
struct HopPerformance {
  Time latency;           ///< from the end of a send until the receiver can use it
  double efficiency = 1;  ///< share of the link's rate that the protocol's wire bytes reach
};

/// How long the host's proxy holds up a step that sends to another node. It serves all of its
/// rank's connections in turn, so a step waits for each of their messages.
struct ProxyPerformance {
  Time step{};
  Time message{};
  Rate rate = Rate::gb_per_s(1000);  ///< at which it gets through their bytes
};

/// A thread block that repeats one instruction, as in a tree or a broadcast, *streams*: its steps
/// overlap, and may share a thread block with the opposite stream. These scale the other figures
/// for it.
struct StreamFactors {
  double step = 1;
  double thread_block_rate = 1;
  double proxy = 1;
};

struct ProtocolPerformance {
  Time step;  ///< a thread block's fixed cost for each step: barriers, fence, bookkeeping
  Rate thread_block_rate;  ///< how fast one thread block moves wire bytes
  HopPerformance gpu_link;
  HopPerformance pcie;
  HopPerformance network;
  ProxyPerformance proxy;
  StreamFactors stream;
};

/// A job that outgrows one switch sends through further ones. Logs seldom say how a fabric is
/// built, so this tier is fitted to them, and applies to all of a large job's network hops.
struct FarTier {
  double nodes = 2;  ///< jobs of more nodes than this cross it
  Time latency{};    ///< added to a hop
  Time step{};       ///< added to the proxy's step, which waits for a longer round trip
  double efficiency = 1;
};

/// A network sends a small message at once, and a larger one after a handshake with its receiver.
struct EagerLimit {
  double bytes = 4096;  ///< of the largest message that needs none
  Time handshake{};
};

/// NVLS: an NVSwitch adds up what the GPUs send it, and copies the result to all of them.
struct SwitchReduction {
  Time latency{12};         ///< added to the launch
  double efficiency = 0.7;  ///< share of a GPU's port that it reaches
};

/// Which of Lockstep's kernels runs a plan.
enum class KernelKind : std::uint8_t { interpreter, short_fifos, short_windows };
/// Their tables in a machine file.
inline constexpr std::array kKernelKindNames{"interpreter", "short_fifos", "short_windows"};

struct KernelCosts {
  Time entry;  ///< what the kernel takes apart from its steps
  PerProtocol<Time> step;
  /// For the wire bytes beyond the first pack of each thread, which `step` includes.
  PerProtocol<Rate> thread_block_rate;
};

/// What Lockstep's own kernels cost, as the emulator's meter estimates it.
struct MeteredCosts {
  Time dispatch;  ///< from the call until the kernel starts
  Time hop;       ///< until a peer sees a store that crosses a GPU link
  std::array<KernelCosts, kKernelKindNames.size()> kernels;

  const KernelCosts& of(KernelKind kind) const { return kernels[static_cast<std::size_t>(kind)]; }
};

/// All but `metered` are fitted to logs, which for the presets are RCCL's and NCCL's.
struct Performance {
  Time launch;         ///< from the call to the first step
  Rate memory_rate;    ///< one GPU's reads plus writes
  Rate gpu_link_rate;  ///< one direction of a link of width 1, or of a GPU's port on the switch
  Rate pcie_rate;      ///< one direction of a device's PCIe link
  PerProtocol<ProtocolPerformance> protocols;
  double gpu_link_duplex = 1;  ///< share of its rate that a link keeps with both directions busy
  double graph_launch = 1;     ///< share of `launch` that is left when a graph replays the call
  Time enqueue{5};             ///< a host thread's time to issue one call for one GPU
  /// model/cost/conditions.hpp says how these five change the figures above for one call.
  FarTier far;
  EagerLimit eager;
  SwitchReduction nvls;
  Time noise{};    ///< added to a network hop, times the square root of the job's nodes
  Time channel{};  ///< added to the proxy's step for each of the call's channels but the first
  /// Only `probe` simulates the copies that these limit.
  Rate local_copy_rate = Rate::gb_per_s(1e6);    ///< a kernel's copy inside one GPU
  Rate host_thread_rate = Rate::gb_per_s(10.5);  ///< one CPU thread's copy
  Rate copy_block_rate = Rate::gb_per_s(1e6);    ///< one thread block's; by default, as with Simple
  double far_host_thread = 1;  ///< share of that which is left if it writes to another socket
  Rate socket_link_rate = Rate::gb_per_s(1e6);  ///< between the CPUs, both directions added
  /// If present, it replaces the fitted figures that describe a kernel: the launch, a thread
  /// block's step and rate, and a GPU link's latency.
  std::optional<MeteredCosts> metered;
};

}  // namespace lockstep
