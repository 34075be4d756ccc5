// Thread blocks that have the same shape, and the same kinds of neighbour over the same kinds of
// link, take every step at the same time. *Folding* keeps one of each such set.
#pragma once

#include "backend/sim/circuit.hpp"

namespace lockstep::sim {

/// A smaller circuit that takes exactly as long.
Circuit fold(Circuit whole, const ProgressFunction& progress);

/// The same circuit without the links that nothing crosses.
Circuit drop_idle_links(Circuit circuit);

}  // namespace lockstep::sim
