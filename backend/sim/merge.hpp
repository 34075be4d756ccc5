// A *component* is some thread blocks that FIFOs join to each other and to no other thread block:
// usually a channel. Components that have the same shapes on the same ranks and links stay in step,
// so one can stand for all. Folding would find them too, but this takes a single pass, and leaves
// it far less to do.
#pragma once

#include "backend/sim/circuit.hpp"

namespace lockstep::sim {

/// Keeps the first of each set of like components. Runner::copies counts the set.
void merge_components(Circuit& circuit);

}  // namespace lockstep::sim
