// A tuning, for people to read.
#pragma once

#include "report/report.hpp"
#include "tuner/tune/tune.hpp"

namespace lockstep::tuner {

/// For a rule whose ceilings are plain sizes.
report::WinnerStrip strip_of(const Rule& rule);

/// A line for each choice whose measurements are far from the model.
std::vector<std::string> large_residuals(const Tuning& tuning);

/// `notes` are those of reading and the outlier filter the rows.
report::Report tune_report(const Tuning& tuning, const std::string& source,
                           std::span<const Measurement> rows, const std::vector<std::string>& notes,
                           const Machine* machine);

}  // namespace lockstep::tuner
