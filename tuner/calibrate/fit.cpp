#include "tuner/calibrate/fit.hpp"

#include <algorithm>
#include <cmath>

#include "tuner/calibrate/search.hpp"
#include "tuner/data/statistics.hpp"

namespace lockstep::tuner {
namespace {

constexpr double kSharpest = 0.02;
/// A parameter that nothing depends on is put back if it has moved by less than this.
constexpr double kSolverDrift = 0.02;

/// Rows that agree more closely than kSharp allows for show an outlier sooner. This is three times
/// their median error, which for normal noise is two standard deviations.
double outlier_scale(const Performance& performance, std::span<const Observation> observations) {
  std::vector<double> errors;
  errors.reserve(observations.size());
  for (const Observation& each : observations)
    errors.push_back(std::abs(std::log(each.demand.time(performance) / each.row.time)));
  return errors.empty() ? kSharp : std::clamp(3 * low_median(errors), kSharpest, kSharp);
}

}  // namespace

Fit fit(Machine& machine, std::span<const Parameter* const> free, const Variations& variations,
        Observer& observer, std::vector<Observation> observations) {
  if (free.empty()) return {};
  const Hypothesis likeliest = search(machine, free, variations, observer, observations);
  machine = likeliest.machine;
  observations = observer.observe_again(machine, std::move(observations));
  const Objective objective(machine.performance, free, observations);
  Minimum best = objective.descend(likeliest.minimum.shifts, kSharp, 60);
  const double scale = outlier_scale(objective.performance_at(best.shifts), observations);
  if (scale < kSharp) best = objective.descend(best.shifts, scale, 60);

  const Objective prior(machine.performance, free, {});
  Fit result{.covariance = objective.covariance(best.shifts, kSharp)};
  const std::vector<double> prior_covariance = prior.covariance(best.shifts, kSharp);
  const std::vector<double> prior_curvatures = prior.curvatures(best.shifts, kSharp);
  const std::vector<double> curvatures = objective.curvatures(best.shifts, kSharp);
  for (std::size_t i = 0; i < free.size(); ++i) {
    const double before = prior_covariance[i * (free.size() + 1)];
    const double after = result.covariance[i * (free.size() + 1)];
    Evidence evidence = after > before / 9 ? Evidence::weak : Evidence::fitted;
    if (curvatures[i] < prior_curvatures[i] * 1.001) evidence = Evidence::none;
    if (evidence == Evidence::none && std::abs(best.shifts[i]) < kSolverDrift) best.shifts[i] = 0;
    result.estimates.push_back(
        {.parameter = free[i], .evidence = evidence, .uncertainty = std::sqrt(after)});
  }
  machine.performance = objective.performance_at(best.shifts);
  return result;
}

}  // namespace lockstep::tuner
