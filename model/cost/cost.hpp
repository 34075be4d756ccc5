// The cost model: a call's time in closed form, from its plans and the machine. It serves run-time
// selection and fitting, where the simulator is too slow, and gives every rank the same answer.
#pragma once

#include <memory>
#include <string>

#include "model/machine/topology.hpp"
#include "model/plan/call.hpp"

namespace lockstep {

struct Cost {
  Time time;
  /// What takes most of that time: a link, such as "node 0 xGMI 0>1", or else "latency", "proxy" or
  /// "lanes", which means the copy rate of the thread blocks.
  std::string limit;
};

/// A summary of a call's plans: its critical path, its thread blocks' steps and its bytes on each
/// link. Making one is slow, but it can then be priced quickly under many sets of parameters, as
/// calibration needs.
class Demand {
 public:
  /// `choice` must have no obstacle. A point-to-point call, of which a rank knows only its own
  /// part, is priced as the benchmark call of the same nominal size.
  Demand(const Topology& topology, const Call& call, Choice choice);

  Time time(const Performance& performance) const;
  Cost cost(const Performance& performance) const;

 private:
  struct Summary;
  std::shared_ptr<const Summary> summary_;
};

/// The cost on the topology's own machine.
Cost predict(const Topology& topology, const Call& call, Choice choice);

}  // namespace lockstep
