// How RCCL and NCCL cut a channel's window into steps. A plan that stands for one of their calls
// takes these slices in place of those of slicing.hpp, since the number of steps sets its latency.
#pragma once

#include "model/machine/topology.hpp"
#include "model/plan/call.hpp"
#include "model/plan/slicing.hpp"

namespace lockstep {

/// The topology's capabilities must have a StockSlicing.
Slicing slice_as_stock(const Topology& topology, Collective collective, Choice choice,
                       Bytes window);

}  // namespace lockstep
