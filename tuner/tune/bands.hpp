// From the times of rival arms to the bands of a rule.
#pragma once

#include <vector>

#include "tuner/tables/table.hpp"
#include "tuner/tune/timings.hpp"

namespace lockstep::tuner {

struct GridPoint {
  Bytes bytes;
  bool predicted = false;                     ///< nothing was measured at this size
  std::vector<std::optional<LogTime>> times;  ///< by arm; at least one is there
};

struct SizeGrid {
  std::vector<Arm> arms;
  std::vector<GridPoint> points;  ///< by size
  bool open_ended = false;        ///< its first and last winners hold for all sizes beyond
};

/// The rule for `job` that follows the winners, and changes arm only where the evidence is more
/// than noise could give. Where the default arm is well ahead, its band forces nothing.
Rule fit_rule(JobShape job, const SizeGrid& grid);

/// What a rule from fit_rule() gives that size.
Arm arm_for(const Rule& rule, Bytes bytes);

}  // namespace lockstep::tuner
