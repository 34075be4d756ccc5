// What calibration minimises. Its unknowns are *shifts*: the logarithms of the factors by which
// parameters move from their starting values. It is Cauchy's robust loss on the logarithms of
// predicted over measured times, plus a prior that holds the shifts near 0 and those of the three
// protocols near each other.
#pragma once

#include "model/machine/parameters.hpp"
#include "tuner/calibrate/observations.hpp"

namespace lockstep::tuner {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

/// A search starts out of focus, which leaves it fewer local minima.
struct Focus {
  double blur;   ///< an observation's ways count together if their times are within this share
  double noise;  ///< errors over this share count for less and less
};

/// The objective near a point, by Gauss and Newton's approximation.
struct Parabola {
  Vector slope;
  Matrix curvature;
};

class Objective {
 public:
  Objective(const Performance& start, std::span<const Parameter* const> free,
            std::span<const Observation> observations);

  std::span<const Parameter* const> free() const { return free_; }
  const Vector& lowest() const { return lowest_; }
  const Vector& highest() const { return highest_; }
  /// The inverse of the prior's covariance.
  const Matrix& prior() const { return prior_; }

  Performance performance_at(const Vector& shifts) const;
  double value(const Vector& shifts, Focus focus) const;
  Parabola parabola(const Vector& shifts, Focus focus) const;

 private:
  double shifted(std::size_t i, double shift) const;

  Performance start_;
  std::span<const Parameter* const> free_;
  std::span<const Observation> observations_;
  Vector lowest_;
  Vector highest_;
  Matrix prior_;
};

double dot(const Vector& a, const Vector& b);

}  // namespace lockstep::tuner
