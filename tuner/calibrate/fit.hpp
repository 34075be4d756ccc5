// The numerical part of calibration.
#pragma once

#include "tuner/calibrate/calibrate.hpp"
#include "tuner/calibrate/observations.hpp"
#include "tuner/calibrate/variations.hpp"

namespace lockstep::tuner {

struct Fit {
  std::vector<Estimate> estimates;  ///< one for each free parameter
  std::vector<double> covariance;   ///< of their shifts, row by row
};

/// Moves the `free` parameters of `machine`, and takes those `variations` that fit the observations
/// clearly better.
Fit fit(Machine& machine, std::span<const Parameter* const> free, const Variations& variations,
        Observer& observer, std::vector<Observation> observations);

}  // namespace lockstep::tuner
