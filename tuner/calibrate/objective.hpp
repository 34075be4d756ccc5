// What calibration minimises, as a Ceres problem.
//
// The unknowns are *shifts*: the logarithms of the factors by which the parameters move from their
// starting values. Each observation adds Cauchy's robust loss on the logarithm of predicted over
// measured time. A prior holds the shifts near 0, and those of the three protocols near each other.
#pragma once

#include "model/machine/parameters.hpp"
#include "tuner/calibrate/observations.hpp"

namespace lockstep::tuner {

/// One for each free parameter.
using Shifts = std::vector<double>;

/// How much the objective is smoothed. A smoother one has fewer local minima.
struct Smoothing {
  double blur;   ///< an observation's choices count together if their times are within this share
  double noise;  ///< errors over this share count for less and less
};

struct Minimum {
  Shifts shifts;
  double value = 0;
};

class Objective {
 public:
  /// The parameters and the observations must outlive it. With no observations it is the prior.
  Objective(const Performance& start, std::span<const Parameter* const> free,
            std::span<const Observation> observations);

  std::span<const Parameter* const> free() const { return free_; }
  /// The nearest shift that keeps parameter `i` possible: no time under 0, no share over 1.
  double bounded(std::size_t i, double shift) const;
  Performance performance_at(const Shifts& shifts) const;

  /// Goes downhill from `from`, for at most that many steps.
  Minimum descend(Shifts from, Smoothing smoothing, int steps) const;
  /// The variance of each shift, for a minimum at `shifts`.
  std::vector<double> variances(Shifts shifts, Smoothing smoothing) const;
  /// The objective's second derivative along each shift, by Gauss and Newton's approximation.
  std::vector<double> curvatures(Shifts shifts, Smoothing smoothing) const;

 private:
  class Problem;

  double shifted(std::size_t i, double shift) const;

  Performance start_;
  std::span<const Parameter* const> free_;
  std::span<const Observation> observations_;
  Shifts lowest_;
  Shifts highest_;
};

}  // namespace lockstep::tuner
