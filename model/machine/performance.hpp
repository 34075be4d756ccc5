// The physical parameters that price a step. They change times, never schedules.
#pragma once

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
  Time step;
  Time message;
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

struct Performance {
  Time launch;         ///< from the call to the first step
  Rate memory_rate;    ///< one GPU's reads plus writes
  Rate gpu_link_rate;  ///< one direction of a link of width 1, or of a GPU's port on the switch
  Rate pcie_rate;      ///< one direction of a device's PCIe link
  PerProtocol<ProtocolPerformance> protocols;
  double gpu_link_duplex = 1;  ///< share of its rate that a link keeps with both directions busy
  /// Only `probe` simulates the copies that these limit.
  Rate local_copy_rate = Rate::gb_per_s(1e6);    ///< a kernel's copy inside one GPU
  Rate host_thread_rate = Rate::gb_per_s(10.5);  ///< one CPU thread's copy
};

}  // namespace lockstep
