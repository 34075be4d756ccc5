// A transfer as the machine model sees it. The simulator runs these legs, and the expected times
// come from them.
#pragma once

#include "model/machine/cluster.hpp"
#include "probe/transfer.hpp"

namespace lockstep::probe {

/// All of a transfer's bytes, between its engine and one location. Its legs run side by side.
struct Leg {
  Route route;
  Rate limit;  ///< of the engine; 0 for none
  Time delay;
};

std::vector<Leg> legs_of(const Transfer& transfer, const Cluster& cluster);

/// How long each transfer takes on healthy links, each of which is shared equally by the legs that
/// are still running.
std::vector<Time> expected_times(const Round& round, const Cluster& cluster,
                                 bool with_fabric = true);

}  // namespace lockstep::probe
