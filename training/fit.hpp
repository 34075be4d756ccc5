// Calibrates a machine's compute figures from measured training runs.
#pragma once

#include "base/progress.hpp"
#include "training/predictor.hpp"
#include "training/runs.hpp"

namespace lockstep::training {

struct ComputeFit {
  ComputeFigures before;
  ComputeFigures after;
  int runs = 0;  ///< that have a measured time
  /// Mean absolute relative errors on those runs.
  double error_before = 0;
  double error_after = 0;
};

/// Leaves the predictor with the fitted figures. The vendor's peaks stay as they are, and so does
/// any figure that the runs say nothing about. Throws BadInput if no run has a measured time.
ComputeFit fit_figures(StepPredictor& predictor, std::span<const TrainingRun> runs,
                       const OnProgress& on_progress = {});

/// As StepPredictor::predict, with the run's place at the start of what it throws.
StepPrediction predict_run(StepPredictor& predictor, const TrainingRun& run);

}  // namespace lockstep::training
