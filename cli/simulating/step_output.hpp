// How `step` shows its predictions.
#pragma once

#include "cli/simulating/replay_output.hpp"
#include "training/fit.hpp"

namespace lockstep::cli {

class StepPrinter {
 public:
  /// A table leaves out the columns that it has no use for.
  StepPrinter(Format format, bool with_model, bool with_measured);

  const RowPrinter& rows() const { return printer_; }

  /// `run` has the model, and may have a measured time.
  void print(const Machine& machine, const training::TrainingRun& run,
             const training::StepPrediction& prediction);
  /// The parts of the step, its memory and its traffic.
  void explain(const Machine& machine, const training::StepPrediction& prediction) const;
  void remark_on_fit(const Machine& machine, const training::ComputeFit& fit) const;

 private:
  Format format_;
  std::vector<Column> columns_;
  RowPrinter printer_;
};

void save_step_report(const std::string& path, const Machine& machine, const std::string& model,
                      const training::StepPrediction& prediction, const Trace& timeline);

}  // namespace lockstep::cli
