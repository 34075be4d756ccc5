// Fixed rates for a circuit's wires, where too few thread blocks are alike for SimGrid to play
// every step.
//
// The rates come from guessing which wires are busy together. The wires on which a thread block
// first sends have *turn* 0, those that it next starts to use have turn 1, and so on. Wires of one
// turn are taken to be busy together.
//
// For each node and turn, SimGrid carries all the bytes of the wires that leave the node, and a
// wire's rate is its bytes over its time. Of a link that other nodes use too, the node gets a share
// in proportion to its bytes. Many nodes have the same *pattern* of wires and links, and each
// pattern is simulated once.
//
// A thread block's *depth* counts the thread blocks that data passes before its first step. While a
// pipeline fills or drains, a step contends only with steps of its own depth. So each wire gets a
// second rate, found among those alone.
#pragma once

#include "backend/sim/circuit.hpp"

namespace lockstep::sim {

/// Rates of the bytes at a wire's port.
struct Price {
  Rate steady;  ///< while the pipeline is full
  Rate front;   ///< while it fills or drains
};

std::vector<Price> price_wires(const Topology& topology, const Circuit& circuit,
                               std::span<const Script> scripts, const ProgressFunction& progress);

}  // namespace lockstep::sim
