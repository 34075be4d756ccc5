// What one channel of one rank's plan tells of a choice. It takes a small part of a prediction's
// time, so selection looks at it first.
#pragma once

#include "model/machine/topology.hpp"
#include "model/plan/call.hpp"

namespace lockstep {

struct Outline {
  /// The launch and that rank's own steps, if it never had to wait. A prediction is no shorter.
  Time least_time;
  /// The FIFO ends that the rank opens, in all channels.
  std::uint64_t connections = 0;
};

/// `choice` must have no obstacle.
Outline outline_of(const Topology& topology, const Call& call, Choice choice);

}  // namespace lockstep
