// Times for what was not measured: an arm at another size, or a job on other nodes.
#pragma once

#include "model/cost/range.hpp"
#include "model/machine/topology.hpp"
#include "tuner/tune/bands.hpp"

namespace lockstep::tuner {

/// The machine's nodes, with the job's ranks spread as evenly as they can be. Throws BadInput.
Topology topology_for(const Machine& machine, JobShape job);

/// What RCCL or NCCL takes by default.
struct StockDefault {
  ChoiceSet choices;
  double log_time;
  Range range;
};

/// The cost model's view of one job, which it remembers.
class JobModel {
 public:
  /// Without a machine it knows nothing.
  JobModel(const Machine* machine, JobShape job);

  JobShape job() const { return job_; }
  bool known() const { return topology_.has_value(); }

  /// Of the fastest choice that the arm allows. Empty for the default arm, or if none can run.
  std::optional<double> log_time(const Arm& arm, Bytes bytes) const;

  /// Empty if neither RCCL nor NCCL runs on the machine.
  std::optional<StockDefault> stock_default(Bytes bytes) const;

  /// The measured log time less the model's: interpolated between sizes, and level beyond them.
  std::optional<double> residual(const Arm& arm, const ArmTimes& times, Bytes bytes) const;

 private:
  JobShape job_;
  std::optional<Topology> topology_;
  std::optional<Topology> stock_topology_;
  mutable std::map<std::pair<Arm, Bytes>, std::optional<double>> remembered_;
};

struct MeasuredJob {
  JobTimes times;
  JobModel model;
};

/// Every arm at every measured size and, with a model, at the powers of two far from those. The
/// `untried` arms compete only at the latter.
SizeGrid measured_grid(const JobTimes& times, const JobModel& model,
                       const std::vector<Arm>& untried = {});

/// For a job with no rows, from like jobs on other node counts. The model gives the trend and their
/// residuals correct it. Without a model they must lie on both sides, or the grid is empty.
SizeGrid predicted_grid(const JobModel& model, const std::vector<Arm>& arms,
                        std::vector<const MeasuredJob*> like);

}  // namespace lockstep::tuner
