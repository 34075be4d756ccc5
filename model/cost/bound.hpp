// The time below which no algorithm can go, from bandwidth alone.
//
// Take any set of GPUs. The call's meaning says how many bytes must leave it, and the machine says
// how fast they can, so their ratio bounds the time; likewise for the bytes that must enter. For
// all-gather and reduce-scatter this is ForestColl's bound (Zhao et al., arXiv:2402.06787). The
// sets tried are whole nodes, and the subsets of one node's GPUs.
#pragma once

#include <string>

#include "model/machine/topology.hpp"
#include "model/plan/call.hpp"

namespace lockstep {

struct BandwidthBound {
  Time time{};      ///< 0 if no byte need leave a GPU
  std::string cut;  ///< what sets it: "the links out of GPUs 0 1 of node 0"
};

/// A point-to-point call is taken to be the benchmark call of its nominal size.
BandwidthBound bandwidth_bound(const Topology& topology, const Call& call);

}  // namespace lockstep
