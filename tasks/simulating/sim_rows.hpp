// What `sim` gives and reports.
#pragma once

#include "sweep/simulated_call.hpp"
#include "tasks/dataset_output.hpp"
#include "tasks/simulating/sim_options.hpp"

namespace lockstep::tasks {

class SimPrinter {
 public:
  /// `measured` has the rows to print beside the predictions.
  SimPrinter(Session& session, const SimOptions& options, Collective collective,
             std::optional<tuner::Dataset> measured);

  /// `ends_shape` says that no more sizes follow on this topology.
  void print(const Topology& topology, const sweep::SimulatedCall& row, bool ends_shape);
  /// Makes the report, if one is wanted.
  void finish() const;

 private:
  std::optional<tuner::Measurement> measurement_for(const tuner::Measurement& row) const;
  void remark_once(std::string remark);
  void conclude_shape(const Topology& topology, const sweep::SimulatedCall& last);

  Session& session_;
  const SimOptions& options_;
  Collective collective_;
  std::optional<tuner::Dataset> measured_;
  DatasetPrinter printer_;
  std::vector<tuner::Measurement> rows_;
  std::vector<tuner::Measurement> matches_;
  std::vector<double> errors_;       ///< of the prediction, for each of those
  std::vector<Bytes> uncalibrated_;  ///< the current shape's sizes outside the calibrated range
  int unsettled_ = 0;                ///< rows of the current shape
  bool unfitted_ = false;            ///< whether any of them is of a kind that was not fitted
  std::optional<Bytes> largest_overlapped_;
  std::vector<std::string> remarks_;
  std::vector<std::pair<std::string, std::vector<sim::LinkUse>>> utilisations_;
};

}  // namespace lockstep::tasks
