// Fits a machine's performance to measurements. docs/calibrating.md describes the method.
#pragma once

#include <functional>

#include "model/cost/range.hpp"
#include "model/machine/machine.hpp"
#include "model/machine/parameters.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

/// More distinct points than this are thinned evenly before they are fitted.
inline constexpr std::size_t kMaxFittedPoints = 2000;

/// One size of one sweep: the median of its repeats, and what the fitted machine gives for it.
struct Residual {
  Measurement row;
  Time predicted;  ///< by the model alone if the row was fitted; with the correction if left out
  bool left_out = false;
  Choice choice;  ///< that the row is taken to have run with
  Range range;    ///< about `predicted`

  bool in_range() const {
    return predicted * range.low <= row.time && row.time <= predicted * range.high;
  }

  /// Over 0 if the prediction is the slower.
  double error() const { return predicted / row.time - 1; }
};

enum class Evidence : std::uint8_t {
  none,    ///< no row depends on the parameter
  weak,    ///< others can stand in for it, so its starting value still counts for much
  fitted,  ///< the rows determine it
  copies,  ///< taken from timed copies
  chosen,  ///< the best of a few values, or worked out from another parameter
  held,    ///< the user kept it as it was, or no collective can show it
};

struct Estimate {
  const Parameter* parameter;
  double before = 0;
  double after = 0;
  Evidence evidence = Evidence::none;
  double uncertainty = 0;  ///< one standard deviation, as a share of the value
};

/// The one further sweep that would narrow the ranges most. A width is high over low, as a mean
/// over the default all-reduces on 1 to `most_nodes` nodes.
struct Advice {
  Measurement sweep;  ///< its job and choice
  int most_nodes = 1;
  double width_now = 1;
  double width_then = 1;
};

struct Calibration {
  Machine machine;
  std::vector<Estimate> estimates;  ///< in the order of parameters()
  std::vector<Residual> residuals;  ///< by job, choice and size
  std::vector<std::string> notes;   ///< the rows that were not used, and why
  std::optional<Advice> advice;
};

struct CalibrationOptions {
  std::function<bool(const Measurement&)> leave_out;  ///< rows to predict, but not to fit
  std::vector<std::string> held;                      ///< parameters that the fit must not move
  bool stock = false;  ///< the rows are RCCL's or NCCL's, even if they all state their choices
  bool graph = false;  ///< graphs replayed their calls
};

/// The order of the rows does not matter. Throws BadInput if nothing is left to fit.
Calibration calibrate(const Machine& start, const Dataset& data,
                      const CalibrationOptions& options = {});

/// The sizes of some errors, as shares of the measured times.
struct ErrorSummary {
  std::size_t points = 0;
  double bias = 0;  ///< the median error, with its sign
  double median = 0;
  double p90 = 0;
  double worst = 0;
};

ErrorSummary summarise(std::span<const Residual> residuals);

}  // namespace lockstep::tuner
