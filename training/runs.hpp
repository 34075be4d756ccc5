// Training runs in a CSV file: a model, a layout and perhaps a measured step in each row.
// docs/training.md has the columns.
#pragma once

#include "base/time.hpp"
#include "training/layout.hpp"

namespace lockstep::training {

inline constexpr Bytes kMaxRunsFile = 16_MiB;
inline constexpr std::size_t kMaxRuns = 20'000;

struct TrainingRun {
  std::string series;
  Transformer model;  ///< completed
  Layout layout;      ///< without a flaw
  std::optional<Time> measured;
  std::string where;  ///< "path:line"
};

struct TrainingRuns {
  std::vector<TrainingRun> runs;
  std::vector<std::string> notes;  ///< what was assumed for empty cells
};

/// Keeps the rows whose series starts with `series`. Throws BadInput with the origin and the line.
TrainingRuns parse_runs(std::string_view text, const std::string& origin,
                        std::string_view series = "");
TrainingRuns load_runs(const std::string& path, std::string_view series = "");

}  // namespace lockstep::training
