// Plays a workload's operations in stream order on every rank. A collective starts when all of its
// communicator's ranks have reached it, and ends for all of them together.
#pragma once

#include "backend/sim/link_demand.hpp"

namespace lockstep::sim {

/// One operation on one rank.
struct Visit {
  int operation;
  int call;  ///< into LinkDemands::calls; -1 for computation
  Time arrived;
  Time started;
  Time ended;
};

struct Timeline {
  std::vector<Time> ends;     ///< [rank]
  std::vector<Visit> visits;  ///< of the rank that was watched
};

/// `starts[rank]` is when that rank begins.
Timeline play_streams(const Workload& workload, const LinkDemands& demands,
                      std::span<const Time> starts, Rank watched, const RunOptions& options);

}  // namespace lockstep::sim
