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

  /// Goes downhill from `from`, for at most that many steps. Errors over the share `noise` count
  /// for less and less, so a larger one makes fewer local minima.
  Minimum descend(Shifts from, double noise, int steps) const;
  /// Of the shifts, row by row, for a minimum at `shifts`.
  std::vector<double> covariance(Shifts shifts, double noise) const;
  /// For each observation, the slope of the logarithm of its time along each shift.
  std::vector<std::vector<double>> slopes(const Shifts& shifts) const;
  /// The objective's second derivative along each shift, by Gauss and Newton's approximation.
  std::vector<double> curvatures(Shifts shifts, double noise) const;

 private:
  class Problem;

  double shifted(std::size_t i, double shift) const;
  /// The figures at `shifts`, and then, if asked, with each shift nudged in turn.
  std::vector<Performance> around(const Shifts& shifts, bool with_nudges) const;

  Performance start_;
  std::span<const Parameter* const> free_;
  std::span<const Observation> observations_;
  Shifts lowest_;
  Shifts highest_;
};

}  // namespace lockstep::tuner
