// Where a rank exchanges data with every other, its plan grows with the job, and takes seconds to
// read for the largest. Beyond a few thousand ranks its thread blocks and its proxy are all busy,
// so the time grows in proportion. A *stand-in* is then priced: the same blocks on fewer nodes.
#pragma once

#include "model/machine/topology.hpp"
#include "model/plan/call.hpp"

namespace lockstep::cost {

/// The job's first `nodes` nodes, with their ranks numbered node by node.
Topology first_nodes_of(const Topology& topology, int nodes);

struct StandIn {
  Topology topology;
  Call call;
};

/// Nothing if the job is small, its plans do not grow, or its nodes differ in size or in health.
std::optional<StandIn> stand_in_for(const Topology& topology, const Call& call, Choice choice);

}  // namespace lockstep::cost
