// The longest chain of steps that the first slice of a channel goes through.
#pragma once

#include "model/cost/plan_sample.hpp"

namespace lockstep::cost {

/// Like steps of the path.
struct PathSegment {
  int stage;
  std::optional<Delay> wait;  ///< for the step before, if that was another thread block's
  /// In the thread blocks that hold most of the path's steps and take several in a pass. A pass
  /// starts there only when the one before has ended.
  bool in_round = false;
  double count = 0;
};

/// Longest under the machine's own parameters. The first leg has the path's last step.
std::vector<PathSegment> critical_path(PlanSample& sample, Protocol protocol);

}  // namespace lockstep::cost
