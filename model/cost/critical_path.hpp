// The longest chain of steps that the first slice of a channel goes through.
#pragma once

#include "model/cost/plan_sample.hpp"

namespace lockstep::cost {

/// `count` steps of the path that cost the same.
struct PathSegment {
  int stage;
  std::optional<Delay> wait;  ///< for the data to arrive, if another thread block sent it
  /// Whether every pass of the loop waits for these steps again, as in a ring, where a thread block
  /// takes several steps in a pass and starts the next pass only after them. In a pipeline such as
  /// a tree, later slices overlap the first.
  bool every_pass = false;
  double count = 0;
};

/// The path that is longest under the machine's own parameters, from its last step back.
std::vector<PathSegment> critical_path(PlanSample& sample);

}  // namespace lockstep::cost
