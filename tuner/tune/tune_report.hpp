// A tuning, for people to read.
#pragma once

#include "report/report.hpp"
#include "tuner/tune/tune.hpp"

namespace lockstep::tuner {

/// For a rule whose ceilings are plain sizes.
report::WinnerStrip strip_of(const Rule& rule);

/// A line for each choice whose measurements are far from the model.
std::vector<std::string> large_residuals(const Tuning& tuning);

/// The shell lines that put a table to use: through `plugin` for RCCL and NCCL if it is in their
/// format, and otherwise in Lockstep.
std::vector<std::string> job_script_lines(const std::string& table, const std::string& plugin);

/// It starts with the gain and `script`. `notes` are those on the rows.
report::Report tune_report(const Tuning& tuning, const std::string& source,
                           std::span<const Measurement> rows, const std::vector<std::string>& notes,
                           const Machine* machine, const std::vector<std::string>& script);

}  // namespace lockstep::tuner
