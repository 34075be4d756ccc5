// What `lockstep calibrate` prints and reports about a calibration.
#pragma once

#include "report/report.hpp"
#include "tuner/calibrate/calibrate.hpp"

namespace lockstep::tuner {

/// The residuals of each job, choice and channel count.
std::vector<std::span<const Residual>> sweeps_of(const Calibration& calibration);

/// A table of the parameters that moved or that some row depends on.
std::vector<std::string> parameter_lines(const Calibration& calibration);

/// The errors over all rows, what the data cannot determine, and the calibrated range.
std::vector<std::string> conclusions(const Calibration& calibration);

report::Report report_on(const Calibration& calibration);

}  // namespace lockstep::tuner
