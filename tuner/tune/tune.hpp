// Fits a threshold table to measurements. See docs/tuning.md.
#pragma once

#include "base/progress.hpp"
#include "model/machine/machine.hpp"
#include "tuner/tables/table.hpp"
#include "tuner/tune/timings.hpp"

namespace lockstep::tuner {

/// The most sizes times arms in one job.
inline constexpr std::size_t kMaxTunedPoints = 1'000'000;

struct TuneOptions {
  const Machine* machine = nullptr;  ///< fills in what was not measured
  std::vector<int> nodes;            ///< node counts to cover, measured or not
  bool stock_only = false;           ///< use only the choices that RCCL and NCCL have
  std::optional<double> noise;       ///< as gather_times() takes it
  OnProgress on_progress;
};

/// Ratios of times, over the measured sizes.
struct RatioSummary {
  double mean = 1;   ///< geometric
  double worst = 1;  ///< the furthest from 1
  Bytes worst_at;
  /// For a prediction: 80% of measured means should lie within this factor of `mean`, either way.
  double margin = 1;
};

/// Measured time over the model's, for one algorithm and protocol.
struct ModelResidual {
  ChoiceSet choices;
  RatioSummary ratio;
};

struct TunedJob {
  JobShape job;
  Rule rule;
  bool measured = true;
  std::optional<RatioSummary> loss;  ///< the rule's time over that of the best measured choice
  std::optional<RatioSummary> loss_at_unseen_sizes;  ///< likewise, each size left out of the fit
  std::optional<RatioSummary> loss_at_unseen_nodes;  ///< likewise, the whole job left out
  std::optional<RatioSummary> gain;                  ///< the default's time over the rule's
  /// Likewise where the default was not measured, from the choice that RCCL or NCCL would make.
  std::optional<RatioSummary> predicted_gain;
  std::vector<ModelResidual> residuals;
};

struct Tuning {
  std::vector<TunedJob> jobs;
  std::vector<std::string> notes;  ///< what was left out, and why

  Table table() const;
};

/// `rows` have been through filter_outliers(). Throws BadInput if they give no rule.
Tuning tune(std::span<const Measurement> rows, const TuneOptions& options);

}  // namespace lockstep::tuner
