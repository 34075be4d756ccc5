// The two ways in which a job gets over bad hardware: it is told beforehand and plans for it, or
// its proxies find a NIC dead and move its connections.
#pragma once

#include "backend/sim/simulator.hpp"

namespace lockstep::sim {

/// Whether a machine file could list it as a DegradedPart.
bool can_be_planned_for(const Fault& fault);

/// The same ranks, on a machine that lists those of the faults. Leave them out of the simulation,
/// or they strike twice. Throws BadInput for a fault that names something absent.
Topology adapted_to(const Topology& topology, std::span<const Fault> faults);

struct FailedOver {
  Cluster cluster;
  RunOptions options;
};

/// Without RunOptions::failover, the job's cluster and `options`. With it, the cluster's routes
/// avoid the dead NICs as the proxies' do, and the ranks that sent by them start that much later.
FailedOver after_failover(const Topology& topology, RunOptions options);

}  // namespace lockstep::sim
