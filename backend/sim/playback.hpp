// Plays a circuit's scripts, under the rule of model/cost/step_timing.hpp, and returns when the
// last thread block ends. Both ways throw Deadlock if thread blocks are left waiting for each
// other.
#pragma once

#include "backend/sim/pricing.hpp"

namespace lockstep::sim {

class Deadlock : public Failure {
  using Failure::Failure;
};

struct Playing {
  const Topology& topology;
  const Circuit& circuit;
  std::span<const Script> scripts;  ///< [shape]
  const ProgressFunction& progress;
  Trace* trace = nullptr;  ///< once it is full, playing stops
};

/// Each transfer is a SimGrid flow, so contention changes from moment to moment.
/// With `bundles`, a step's equal transfers over one route make one flow of their weight. That
/// takes as long, and spares SimGrid 3.32 a search through all flows in progress at the end of
/// each.
Time play_live(const Playing& playing, bool bundles);

/// Each wire has fixed rates, so a step's end follows from the ends of those that it waits for:
/// a max-plus recurrence, with no clock and no order of events.
Time play_priced(const Playing& playing, std::span<const Price> prices);

}  // namespace lockstep::sim
