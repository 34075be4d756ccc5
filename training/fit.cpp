// Playing a step takes milliseconds, and a solver needs thousands of trials for each run. But a
// step is as long as its critical path, and that is a sum of amounts of work and of calls, which
// can be priced under other figures in microseconds. So each round plays every run once, and the
// solver then takes a run to last as long as the longest of the paths that it has shown so far.
#include "training/fit.hpp"

#include <ceres/dynamic_numeric_diff_cost_function.h>
#include <ceres/loss_function.h>
#include <ceres/problem.h>
#include <ceres/solver.h>

#include <algorithm>
#include <cmath>

namespace lockstep::training {
namespace {

constexpr int kMostRounds = 8;
constexpr double kSettledChange = 0.002;  ///< between a run's priced path and its played step
/// The relative error that is usual for a run. One that lies far beyond it counts for little.
constexpr double kUsualError = 0.03;

/// The solver moves each figure by a *shift*, counted in prior standard deviations.
struct FreeFigure {
  double ComputeFigures::* figure;
  double deviation;  ///< of its logarithm, unless it is additive
  bool additive = false;
};

constexpr auto kFreeFigures = std::to_array<FreeFigure>({
    {&ComputeFigures::matrix_efficiency, 0.15},
    {&ComputeFigures::fp8_efficiency, 0.25},
    {&ComputeFigures::half_depth, 0.6},
    {&ComputeFigures::attention_efficiency, 0.35},
    {&ComputeFigures::score_bytes, 5, true},
    {&ComputeFigures::traffic_factor, 0.5},
    {&ComputeFigures::weight_traffic_factor, 0.5},
    {&ComputeFigures::kernel_us, 0.5},
    {&ComputeFigures::host_us, 1},
    {&ComputeFigures::overlap_cost, 0.7},
    {&ComputeFigures::spread, 0.7},
    {&ComputeFigures::jitter, 1},
    {&ComputeFigures::gpu_link_slowdown, 0.3},
    {&ComputeFigures::network_slowdown, 0.5},
});
using FigureShifts = std::array<double, kFreeFigures.size()>;

ComputeFigures shifted(ComputeFigures figures, const double* shifts) {
  for (const auto& [figure, deviation, additive] : kFreeFigures) {
    const double change = deviation * *shifts++;
    const ComputeKey& key = *std::ranges::find(compute_keys(), figure, &ComputeKey::figure);
    figures.*figure =
        std::clamp(additive ? figures.*figure + change : figures.*figure * std::exp(change),
                   key.least, key.most);
  }
  return figures;
}

struct PricedPath {
  Work work;
  Time inside_nodes{};  ///< calls, at a benchmark's speed
  Time between_nodes{};
};

PricedPath path_of(const StepPrediction& prediction) {
  PricedPath path;
  const StepWorkload& step = *prediction.step;
  for (const auto& [number, time] : prediction.job().critical_path) {
    const WorkloadOperation& operation = step.workload.operations[number];
    if (operation.collective) {
      (step.between_nodes[number] ? path.between_nodes : path.inside_nodes) +=
          time / operation.slowdown;
    } else if (operation.duration > Time{}) {
      path.work.add(step.work[number], time / operation.duration);
    }
  }
  return path;
}

struct FittedRun {
  const TrainingRun* run;
  const Machine* start;
  std::vector<PricedPath> paths;

  Time time(const ComputeFigures& figures) const {
    const Work prices = prices_of(run->model, run->layout, figures, start->performance.memory_rate);
    Time longest{};
    for (const PricedPath& path : paths) {
      longest =
          std::max(longest, path.work.at(prices) + path.inside_nodes * figures.gpu_link_slowdown +
                                path.between_nodes * figures.network_slowdown);
    }
    return longest;
  }

  bool operator()(const double* const* shifts, double* residual) const {
    *residual = std::log(time(shifted(start->compute, *shifts)) / *run->measured) / kUsualError;
    return true;
  }
};

struct ShiftPrior {
  bool operator()(const double* const* shifts, double* residuals) const {
    std::copy_n(*shifts, kFreeFigures.size(), residuals);
    return true;
  }
};

template <typename Residuals>
ceres::CostFunction* cost_of(const Residuals& residuals, int count) {
  // The step is relative to the shift, but never under about 1e-8: that is still far above
  // rounding.
  auto* cost = new ceres::DynamicNumericDiffCostFunction<Residuals, ceres::CENTRAL>(
      &residuals, ceres::DO_NOT_TAKE_OWNERSHIP);
  cost->AddParameterBlock(kFreeFigures.size());
  cost->SetNumResiduals(count);
  return cost;
}

/// Moves the shifts to the nearest minimum, and returns its value.
double descend(std::span<const FittedRun> runs, FigureShifts& shifts, double outlier_from) {
  const ShiftPrior prior;
  ceres::Problem problem;
  problem.AddResidualBlock(cost_of(prior, kFreeFigures.size()), nullptr, shifts.data());
  for (const FittedRun& run : runs)
    problem.AddResidualBlock(cost_of(run, 1), new ceres::CauchyLoss(outlier_from), shifts.data());
  ceres::Solver::Options options;
  options.linear_solver_type = ceres::DENSE_NORMAL_CHOLESKY;
  options.max_num_iterations = 25;
  options.function_tolerance = 1e-4;
  options.initial_trust_region_radius = 10;
  options.logging_type = ceres::SILENT;
  ceres::Solver::Summary summary;
  ceres::Solve(options, &problem, &summary);
  return summary.final_cost;
}

/// At first every run may be far off, so none is yet taken for an outlier. A host that is faster
/// than the GPU has no effect and so no slope, which takes a second start from a slow one.
FigureShifts best_shifts(std::span<const FittedRun> runs, const FigureShifts& last) {
  constexpr double kLoose = 10;
  constexpr double kSharp = 1.5;
  FigureShifts slow_host = last;
  slow_host[std::ranges::find(kFreeFigures, &ComputeFigures::host_us, &FreeFigure::figure) -
            kFreeFigures.begin()] = 2;
  std::pair best(HUGE_VAL, last);
  for (FigureShifts shifts : {last, slow_host}) {
    if (last == FigureShifts{}) descend(runs, shifts, kLoose);
    const double value = descend(runs, shifts, kSharp);
    if (value < best.first) best = {value, shifts};
  }
  return best.second;
}

}  // namespace

StepPrediction predict_run(StepPredictor& predictor, const TrainingRun& run) {
  try {
    return predictor.predict(run.model, run.layout);
  } catch (const BadInput& error) {
    throw BadInput("{}: {}", run.where, error.what());
  }
}

ComputeFit fit_figures(StepPredictor& predictor, std::span<const TrainingRun> runs,
                       const OnProgress& on_progress) {
  const Machine start = predictor.machine();
  std::vector<FittedRun> fitted;
  for (const TrainingRun& run : runs) {
    if (run.measured) fitted.push_back({&run, &start});
  }
  if (fitted.empty()) throw BadInput("no run to fit has a step_s or a tokens_s_gpu");
  std::ranges::sort(fitted, {},
                    [](const FittedRun& one) { return std::pair(one.run->layout.gpus, one.run); });

  ComputeFit fit{start.compute, start.compute, static_cast<int>(fitted.size())};
  FigureShifts shifts{};
  for (int round = 0;; ++round) {
    bool settled = round > 0;
    fit.error_after = 0;
    for (int done = 0; FittedRun& one : fitted) {
      if (on_progress) on_progress((round + 1.0 * done++ / fit.runs) / (kMostRounds + 1));
      const StepPrediction prediction = predict_run(predictor, *one.run);
      fit.error_after += std::abs(prediction.time() / *one.run->measured - 1) / fit.runs;
      const double missed = one.time(fit.after) / prediction.time() - 1;
      if (std::abs(missed) <= kSettledChange) continue;
      settled = false;
      // Calls that met on a link may no longer do so, which leaves an old path too long.
      if (missed > 0) one.paths.clear();
      one.paths.push_back(path_of(prediction));
    }
    if (round == 0) fit.error_before = fit.error_after;
    if (settled || round == kMostRounds) return fit;
    shifts = best_shifts(fitted, shifts);
    fit.after = shifted(start.compute, shifts.data());
    fit.after.fitted_runs = fit.runs;
    predictor.set_figures(fit.after);
  }
}

}  // namespace lockstep::training
