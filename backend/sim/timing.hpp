// Finds how long a circuit takes, playing no more of it than is needed.
//
// Once a pipeline is in its steady state, each further pass of a loop, and each further rank in a
// ring's lap, adds the same time. So the job is played cut short, then at twice that length, and so
// on until the straight line through the last two predicts the same whole as the line before.
// A cut that leaves the two ends of a FIFO with different steps is given up, and that dimension is
// played whole.
#pragma once

#include "backend/sim/circuit.hpp"

namespace lockstep::sim {

/// Sets the result's time, method, steps played and whether it settled, and fills the trace.
void time_circuit(const Topology& topology, const Circuit& circuit, const RunOptions& options,
                  RunResult& result);

/// About how long SimGrid takes over that much, with `wires` in use at once.
Time live_cost(Effort effort, double wires);

}  // namespace lockstep::sim
