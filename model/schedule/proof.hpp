// The proof that a schedule must pass before it runs.
#pragma once

#include "model/machine/topology.hpp"
#include "model/schedule/schedule.hpp"

namespace lockstep {

/// Verifies each form that its sizes can take on this machine, in place and out of place as it
/// claims. The topology has a rank for each of its GPUs, and can run it. Throws Failure, naming the
/// file, the line and the step.
void prove(const Schedule& schedule, const Topology& topology);

}  // namespace lockstep
