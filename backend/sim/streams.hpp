// Plays ranks' programs in stream order. A call starts when all of its communicator's ranks have
// reached it, and ends for all of them together.
#pragma once

#include "backend/sim/link_demand.hpp"

namespace lockstep::sim {

/// An entry of a played rank's program.
struct VisitId {
  int rank = -1;
  int entry = -1;  ///< -1 for the rank's start
};

/// One operation on one rank.
struct Visit {
  Time arrived{};
  Time started{};
  Time ended{};
  VisitId cause;  ///< what ended last, of all that it waited for on any rank
  /// The link on which other calls held it up longest.
  std::optional<Resource> held_by;
};

using Visits = std::vector<std::vector<Visit>>;  ///< [played rank][entry]

/// Throws BadInput if ranks make calls that do not match, and Failure if they wait for ever.
Visits play_streams(const Workload& workload, const LinkDemands& demands,
                    const ProgressFunction& progress);

}  // namespace lockstep::sim
