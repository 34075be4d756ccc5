// Fixed rates for a circuit's wires, where too few thread blocks are alike for SimGrid to play
// every step.
//
// A wire's *turn* counts the steps of its thread block that sent on some new wire before it did.
// Wires of one turn are taken to be busy together. SimGrid carries all the bytes of those that
// leave each node, with links that other nodes use too shared out by bytes, and does so once for
// each distinct *pattern*.
//
// A thread block's *depth* counts the thread blocks that data passes before its first step. While a
// pipeline fills or drains, a step meets only those of its own depth, so each wire is priced among
// those as well.
#pragma once

#include "backend/sim/circuit.hpp"

namespace lockstep::sim {

/// Rates of the bytes at a wire's port.
struct Price {
  Rate steady;  ///< of step after step
  Rate front;   ///< of one step
};

std::vector<Price> price_wires(const Topology& topology, const Circuit& circuit,
                               std::span<const Script> scripts, const ProgressFunction& progress);

}  // namespace lockstep::sim
