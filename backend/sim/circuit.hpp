// A job reduced to what its timing depends on: thread blocks, the wires between them, and the links
// that the wires cross. Its size does not depend on the message's.
#pragma once

#include <vector>

#include "backend/sim/network.hpp"
#include "backend/sim/script.hpp"
#include "backend/sim/simulator.hpp"

namespace lockstep::sim {

/// A small all-reduce has blocks of uneven sizes. With up to this many ranks that affects its time,
/// so its thread blocks are not folded.
inline constexpr int kMaxRaggedRanks = 32;

/// A thread block of some rank, or after folding a set of like ones.
struct Runner {
  Rank rank;
  int thread_block;
  int shape;
  int first_socket;  ///< into Circuit::sockets
  int copies = 1;    ///< the thread blocks that it stands for
};

struct WireEnd {
  int runner = -1;
  int socket = kNoSocket;
};

/// A FIFO, or a thread block's access to a peer's buffer, which has no receiver.
struct Wire {
  WireEnd sender;
  WireEnd receiver;
  Time latency;
  float overhead;  ///< bytes on a link for each byte at the port
  int first_use;
  int uses;
  Rank peer;  ///< of the sender
};

struct Circuit {
  std::vector<Shape> shapes;
  std::vector<Runner> runners;  ///< by rank
  std::vector<int> sockets;     ///< the wire in each
  std::vector<Wire> wires;
  std::vector<Use> uses;
  /// Of each link. Before folding, links are the cluster's Resources. A wire that is spread over N
  /// paths puts all of its bytes on each, so the links between switches have N times their rate.
  std::vector<Rate> capacities;
  std::vector<Time> starts;  ///< of each rank

  std::span<const int> sockets_of(const Runner& runner) const {
    return std::span(sockets).subspan(runner.first_socket, shapes[runner.shape].sockets);
  }
  std::span<const Use> route_of(const Wire& wire) const {
    return std::span(uses).subspan(wire.first_use, wire.uses);
  }
};

/// Takes one plan at a time, because all of a large job's plans would not fit in memory together.
/// With Method::exact, every thread block has a shape of its own. `effort` is the whole job's,
/// roughly. Of a circulant job, the circuit has node 0 alone.
Circuit build_circuit(const CallOnCluster& job, const RunOptions& options, Effort effort);

}  // namespace lockstep::sim
