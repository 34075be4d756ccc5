// Nodes are alike, but for the NICs and GPU links that are known to be slow or dead. Rings, the
// choice of NICs, the cost model and the simulator all read that from Machine::degraded.
#pragma once

#include <span>

#include "model/machine/machine.hpp"

namespace lockstep {

/// All channels have equal work, so a part that is slower than this holds a call up by more than
/// doing without one part in eight would.
inline constexpr double kLeastUsefulSpeed = 0.85;

/// As a share of the usual speed.
double nic_speed(const Machine& machine, int node, int nic);
double link_speed(const Machine& machine, int node, int gpu, int other_gpu);

/// Adds the entry, in place of any for the same part.
void degrade(Machine& machine, const DegradedPart& part);

/// The machine for a job whose node n is node `nodes[n]` of this one.
Machine among_nodes(Machine machine, std::span<const int> nodes);
/// The machine for a job whose node n is `hosts[n]`. Entries that name no host keep their node.
Machine among_hosts(Machine machine, std::span<const std::string> hosts);

}  // namespace lockstep
