// Some costs depend on the call as a whole rather than on one step: how many nodes it spans, how
// large its messages are, how many channels share a proxy. They are folded into the machine's
// figures once, before the simulator or the cost model prices any step.
#pragma once

#include "model/machine/topology.hpp"
#include "model/plan/plan.hpp"

namespace lockstep {

struct Conditions {
  int nodes = 1;
  int local_ranks = 1;
  int channels = 1;
  Bytes message;  ///< on the wire, of the largest step
  Collective collective = Collective::sendrecv;
  bool in_switch = false;
};

/// From any one rank's plan.
Conditions conditions_of(const Topology& topology, const Plan& plan);

/// The figures that price the steps of a call under these conditions.
Performance under(const Conditions& conditions, Performance performance);

}  // namespace lockstep
