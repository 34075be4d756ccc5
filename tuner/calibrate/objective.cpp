#include "tuner/calibrate/objective.hpp"

#include <ceres/covariance.h>
#include <ceres/crs_matrix.h>
#include <ceres/evaluation_callback.h>
#include <ceres/loss_function.h>
#include <ceres/normal_prior.h>
#include <ceres/problem.h>
#include <ceres/solver.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/progress.hpp"

namespace lockstep::tuner {
namespace {

/// The prior's standard deviations: of the shift that a parameter's protocols share, of each one's
/// departure from that, and of a link's rate, which starts from a published figure.
constexpr double kSharedSpread = 1.0;
constexpr double kOwnSpread = 0.5;
constexpr double kLinkSpread = 0.03;
/// A GPU link's latency is the hardware's, whatever the protocol. Held so, a protocol that was
/// measured only across nodes still splits its time rightly between GPU links and the network.
constexpr double kOwnLinkLatencySpread = 0.1;
constexpr double kLargestShift = 6;
/// The standard deviation with which a shift may pass its bound during a descent.
constexpr double kBoundSlack = 0.005;
constexpr double kDifferenceStep = 1e-4;

/// Added to a time before it is scaled, so that one which starts at 0 can move.
double offset_of(const Parameter& parameter) {
  if (parameter.quantity != Quantity::time) return 0;
  return parameter.protocol || parameter.name == "noise_us" ? 0.05 : 0.3;
}

/// The prior's residuals are these rows times the shifts. A *family* is one parameter in each of
/// the protocols; a member that is not free stays at 0.
ceres::Matrix prior_rows(std::span<const Parameter* const> free) {
  constexpr std::size_t kProtocols = every<Protocol>().size();
  const auto count = static_cast<Eigen::Index>(free.size());
  ceres::Matrix rows(count * (kProtocols + 1), count);
  std::fill_n(rows.data(), rows.size(), 0.0);
  std::map<std::string, Eigen::Index> first_rows;
  for (Eigen::Index i = 0; i < count; ++i) {
    const Parameter& parameter = *free[i];
    const Eigen::Index own_row = i * static_cast<Eigen::Index>(kProtocols + 1);
    if (!parameter.protocol) {
      rows(own_row, i) = 1 / (parameter.quantity == Quantity::rate ? kLinkSpread : kSharedSpread);
      continue;
    }
    const std::string family = parameter.name.substr(parameter.name.find('.'));
    const double own = family == ".gpu_link.latency_us" ? kOwnLinkLatencySpread : kOwnSpread;
    Eigen::Index row = first_rows.try_emplace(family, own_row).first->second;
    rows(row++, i) = 1 / (kProtocols * kSharedSpread);   // the family's mean
    for (const Protocol protocol : every<Protocol>()) {  // each member's distance from it
      rows(row++, i) = ((protocol == parameter.protocol ? 1 : 0) - 1.0 / kProtocols) / own;
    }
  }
  return rows;
}

/// An observation under one set of parameters.
struct Prediction {
  double residual = 0;         ///< the logarithm of predicted over measured time
  std::vector<double> slopes;  ///< of the residual along each shift
};

/// `figures` come from Objective::around().
Prediction predict_observation(const Observation& observation, std::span<const Performance> figures,
                               std::span<const Parameter* const> free) {
  stop_if_interrupted();
  const Time time = observation.demand.time(figures.front());
  Prediction prediction{std::log(time / observation.row.time),
                        std::vector<double>(figures.size() - 1)};
  const Protocol protocol = observation.choice.protocol;
  for (std::size_t i = 0; i < prediction.slopes.size(); ++i) {
    if (free[i]->protocol.value_or(protocol) != protocol) continue;
    prediction.slopes[i] =
        std::log(observation.demand.time(figures[i + 1]) / time) / kDifferenceStep;
  }
  return prediction;
}

/// Hands Ceres a prediction that has already been made.
class PredictedResidual final : public ceres::CostFunction {
 public:
  PredictedResidual(const Prediction& prediction, int shifts) : prediction_(prediction) {
    set_num_residuals(1);
    mutable_parameter_block_sizes()->push_back(shifts);
  }

  bool Evaluate(const double* const*, double* residual, double** slopes) const override {
    *residual = prediction_.residual;
    if (slopes != nullptr) std::ranges::copy(prediction_.slopes, slopes[0]);
    return true;
  }

 private:
  const Prediction& prediction_;
};

/// Keeps the shifts within their bounds. Ceres's own bounds cut short a step that was found without
/// them, and so stall where several parameters lie on one, as efficiencies of 1 do.
class BoundPenalty final : public ceres::CostFunction {
 public:
  explicit BoundPenalty(const Objective& objective) : objective_(objective) {
    set_num_residuals(static_cast<int>(objective.free().size()));
    mutable_parameter_block_sizes()->push_back(num_residuals());
  }

  bool Evaluate(const double* const* shifts, double* residuals, double** slopes) const override {
    const std::size_t count = num_residuals();
    if (slopes != nullptr) std::fill_n(slopes[0], count * count, 0.0);
    for (std::size_t i = 0; i < count; ++i) {
      residuals[i] = (shifts[0][i] - objective_.bounded(i, shifts[0][i])) / kBoundSlack;
      if (slopes != nullptr && residuals[i] != 0) slopes[0][i * (count + 1)] = 1 / kBoundSlack;
    }
    return true;
  }

 private:
  const Objective& objective_;
};

}  // namespace

/// Ceres asks for each residual apart, so all the predictions for a point are made beforehand.
class Objective::Problem final : ceres::EvaluationCallback {
 public:
  /// Ceres works on `shifts` in place.
  Problem(const Objective& objective, Shifts& shifts, double noise)
      : objective_(objective),
        shifts_(shifts),
        predictions_(objective.observations_.size()),
        problem_({.evaluation_callback = this}) {
    const auto count = static_cast<int>(shifts.size());
    problem_.AddResidualBlock(
        new ceres::NormalPrior(prior_rows(objective.free_), ceres::Vector::Zero(count)), nullptr,
        shifts.data());
    problem_.AddResidualBlock(new BoundPenalty(objective), nullptr, shifts.data());
    // Each adds weight * log(1 + (residual / noise)^2 / 2).
    for (std::size_t i = 0; i < predictions_.size(); ++i) {
      problem_.AddResidualBlock(
          new PredictedResidual(predictions_[i], count),
          new ceres::ScaledLoss(new ceres::CauchyLoss(std::sqrt(2.0) * noise),
                                objective.observations_[i].weight / (noise * noise),
                                ceres::TAKE_OWNERSHIP),
          shifts.data());
    }
  }

  ceres::Problem& get() { return problem_; }

  /// A shift that lies exactly on its bound has no slope from the bound's penalty. If the objective
  /// falls beyond that bound, every step would cross it and be refused, and no other shift could
  /// move either. So such a shift starts a hair outside, where the penalty holds it.
  void step_off_bounds() {
    constexpr double kHair = 1e-9;
    std::vector<double> gradient;
    problem_.Evaluate({}, nullptr, nullptr, &gradient, nullptr);
    for (std::size_t i = 0; i < shifts_.size(); ++i) {
      const double downhill = shifts_[i] - std::copysign(kHair, gradient[i]);
      if (objective_.bounded(i, downhill) != downhill) shifts_[i] = downhill;
    }
  }

  void PrepareForEvaluation(bool with_slopes, bool) override {
    const std::vector<Performance> figures = objective_.around(shifts_, with_slopes);
    std::ranges::transform(objective_.observations_, predictions_.begin(),
                           [&](const Observation& observation) {
                             return predict_observation(observation, figures, objective_.free_);
                           });
  }

 private:
  const Objective& objective_;
  Shifts& shifts_;
  std::vector<Prediction> predictions_;
  ceres::Problem problem_;
};

Objective::Objective(const Performance& start, std::span<const Parameter* const> free,
                     std::span<const Observation> observations)
    : start_(start), free_(free), observations_(observations) {
  for (const Parameter* parameter : free) {
    const double offset = offset_of(*parameter);
    const double value = parameter->get(start);
    lowest_.push_back(offset > 0 ? std::log(offset / (value + offset)) : -kLargestShift);
    highest_.push_back(parameter->quantity == Quantity::share ? -std::log(value) : kLargestShift);
  }
}

double Objective::bounded(std::size_t i, double shift) const {
  return std::clamp(shift, lowest_[i], highest_[i]);
}

double Objective::shifted(std::size_t i, double shift) const {
  const double offset = offset_of(*free_[i]);
  return (free_[i]->get(start_) + offset) * std::exp(shift) - offset;
}

std::vector<Performance> Objective::around(const Shifts& shifts, bool with_nudges) const {
  Performance here = start_;
  for (std::size_t i = 0; i < shifts.size(); ++i) free_[i]->set(here, shifted(i, shifts[i]));
  std::vector figures(with_nudges ? shifts.size() + 1 : 1, here);
  for (std::size_t i = 0; i + 1 < figures.size(); ++i)
    free_[i]->set(figures[i + 1], shifted(i, shifts[i] + kDifferenceStep));
  return figures;
}

Performance Objective::performance_at(const Shifts& shifts) const {
  Performance performance = start_;
  for (std::size_t i = 0; i < free_.size(); ++i) {
    const double value = std::max(shifted(i, bounded(i, shifts[i])), 0.0);
    free_[i]->set(performance,
                  free_[i]->quantity == Quantity::share ? std::min(value, 1.0) : value);
  }
  return performance;
}

Minimum Objective::descend(Shifts from, double noise, int steps) const {
  Problem problem(*this, from, noise);
  problem.step_off_bounds();
  ceres::Solver::Options options;
  options.linear_solver_type = ceres::DENSE_NORMAL_CHOLESKY;
  options.max_num_iterations = steps;
  options.initial_trust_region_radius = 10;  // a longer first step often leaves the basin
  options.function_tolerance = 1e-4;
  options.logging_type = ceres::SILENT;
  ceres::Solver::Summary summary;
  ceres::Solve(options, &problem.get(), &summary);
  if (!summary.IsSolutionUsable()) throw Failure("the fit failed: {}", summary.message);
  for (std::size_t i = 0; i < from.size(); ++i) from[i] = bounded(i, from[i]);
  return {from, summary.final_cost};
}

std::vector<double> Objective::covariance(Shifts shifts, double noise) const {
  Problem problem(*this, shifts, noise);
  ceres::Covariance covariance({.algorithm_type = ceres::DENSE_SVD});
  std::vector<double> matrix(shifts.size() * shifts.size());
  if (!covariance.Compute(std::vector<const double*>{shifts.data()}, &problem.get()) ||
      !covariance.GetCovarianceBlock(shifts.data(), shifts.data(), matrix.data())) {
    throw Failure("the fit's uncertainties cannot be worked out");
  }
  return matrix;
}

std::vector<std::vector<double>> Objective::slopes(const Shifts& shifts) const {
  const std::vector<Performance> figures = around(shifts, true);
  std::vector<std::vector<double>> all;
  all.reserve(observations_.size());
  for (const Observation& observation : observations_)
    all.push_back(predict_observation(observation, figures, free_).slopes);
  return all;
}

std::vector<double> Objective::curvatures(Shifts shifts, double noise) const {
  ceres::CRSMatrix slopes;
  Problem(*this, shifts, noise).get().Evaluate({}, nullptr, nullptr, nullptr, &slopes);
  std::vector<double> sums(shifts.size());
  for (std::size_t k = 0; k < slopes.values.size(); ++k) {
    sums[slopes.cols[k]] += slopes.values[k] * slopes.values[k];
  }
  return sums;
}

}  // namespace lockstep::tuner
