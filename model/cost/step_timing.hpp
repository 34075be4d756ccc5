// What one step costs: the rule that the simulator plays out and the cost model sums.
//
// A step starts once its sources have arrived and its sinks have room. It ends when the thread
// block has done its own work (thread_block_time) and each transfer has crossed its route
// (link_bytes, at the share of the route that it gets), whichever is later. Its data reaches the
// receivers, and its credits the senders, one latency after that.
//
// LL and LL128 *cut through*: a thread block that waits for a source handles its lines as they
// come, so the wait counts towards its work, down to a least time for the last lines (head_time).
// They cannot from another node: a proxy sends a step only once all of its lines are written.
#pragma once

#include "model/machine/cluster.hpp"
#include "model/plan/cursor.hpp"
#include "model/plan/plan.hpp"

namespace lockstep {

/// Whether the port's bytes leave or enter `rank`. A FIFO is written across its route and read
/// where it ends, so only its sink counts.
constexpr bool crosses_route(const Port& port, bool is_source, Rank rank) {
  return port.peer != rank && (port.kind != PortKind::fifo || !is_source);
}

/// The bytes that `payload` takes at a port: framed in a FIFO, bare in a buffer.
Bytes port_bytes(const Machine& machine, Protocol protocol, const Port& port, Bytes payload);

/// How many others share a thread block's GPU memory and its proxy while a plan runs, and
/// the kernel that runs it.
struct Occupancy {
  int thread_blocks = 1;  ///< on the GPU; each has an equal share of the memory's bandwidth
  int messages = 0;       ///< for the proxy, from one step of each of the rank's thread blocks
  KernelKind kernel = KernelKind::interpreter;

  friend bool operator==(Occupancy, Occupancy) = default;
};

Occupancy occupancy_of(const Topology& topology, const Plan& plan);

/// What a thread block does in one step, whatever the machine's speed.
struct StepWork {
  Protocol protocol = Protocol::simple;
  Bytes moved;    ///< the larger of what it reads and what it writes, since those overlap
  Bytes touched;  ///< in this GPU's memory. What it writes to peers stands for what they write here
  Bytes head;     ///< the part of `moved` that cannot be done until all of a source has arrived
  Bytes at_once;  ///< as much of `moved` as the threads could take with one pack each
  Bytes proxied_bytes;   ///< on each connection to another node
  bool streams = false;  ///< its loop has one instruction, which it runs once for each slice
  bool reads_peer = false;
  bool proxied = false;

  friend bool operator==(const StepWork&, const StepWork&) = default;
};

StepWork step_work(const Topology& topology, const Cursor& at, Rank rank);

/// From the call to the first step.
Time launch_time(const Performance& performance, KernelKind kernel);

/// The time that a thread block needs for a step if no link holds it back.
Time thread_block_time(const Performance& performance, const StepWork& work, Occupancy occupancy);

/// What is left of thread_block_time however long the thread block has waited for its sources.
Time head_time(const Performance& performance, StepWork work, Occupancy occupancy);

const HopPerformance& hop_performance(const Performance& all, Protocol protocol, Hop hop);

Time hop_latency(const Performance& performance, Protocol protocol, Hop hop);

/// Where the kernels' costs come from, as a sentence for the user.
std::string step_cost_source(const Machine& machine);

/// What `bytes` at a port take of each resource on the route, the protocol's losses included.
double link_bytes(const Machine& machine, Protocol protocol, const Route& route, Bytes bytes);

Time latency(const Machine& machine, Protocol protocol, const Route& route);

}  // namespace lockstep
