// How `step` shows its predictions.
#pragma once

#include "tasks/simulating/replay_output.hpp"
#include "training/fit.hpp"

namespace lockstep::tasks {

class StepPrinter {
 public:
  /// A table leaves out the columns that it has no use for.
  StepPrinter(Session& session, Format format, bool with_model, bool with_measured);

  Rows& rows() const { return *rows_; }

  /// `run` has the model, and may have a measured time. Returns the row.
  NamedCells print(const Machine& machine, const training::TrainingRun& run,
                   const training::StepPrediction& prediction);
  /// The parts of the step, its memory and its traffic.
  void explain(const Machine& machine, const training::StepPrediction& prediction) const;
  void remark_on_fit(const Machine& machine, const training::ComputeFit& fit) const;

 private:
  Format format_;
  std::vector<Column> columns_;
  std::unique_ptr<Rows> rows_;
};

report::Report step_report(const Machine& machine, const std::string& model,
                           const training::StepPrediction& prediction, const Trace& timeline);

}  // namespace lockstep::tasks
