// Ceres finds the nearest minimum, and a search from scattered starts looks for a lower one. That
// is needed because the cost model takes the longest of several bounds: a parameter that bounds
// nothing has no slope, and only a leap finds out whether it should bound something.
#include "tuner/calibrate/fit.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/hash.hpp"
#include "tuner/calibrate/objective.hpp"

namespace lockstep::tuner {
namespace {

constexpr Smoothing kLoose{.blur = 0.08, .noise = 0.2};
constexpr Smoothing kSharp{.blur = 0.005, .noise = 0.05};
constexpr int kLeaps = 24;
constexpr double kLongestLeap = 1.5;
/// The search ends early once this many leaps in a row have come back to the best basin.
constexpr int kLeapsToAgree = 6;
/// A parameter that nothing depends on is put back if it has moved by less than this.
constexpr double kSolverDrift = 0.02;
/// The search over basins looks at no more observations than this.
constexpr std::size_t kSearchedPoints = 300;

/// Scatters one protocol's shifts about their starting values, and every fourth time all of them.
Shifts leap(const Objective& objective, Shifts shifts, int number) {
  const auto turn = static_cast<std::size_t>(number) % (every<Protocol>().size() + 1);
  for (std::size_t i = 0; i < shifts.size(); ++i) {
    const std::optional<Protocol> protocol = objective.free()[i]->protocol;
    if (!protocol || (turn < every<Protocol>().size() && *protocol != every<Protocol>()[turn]))
      continue;
    const double uniform = static_cast<double>(hash_of(number, i) % 2001) / 1000 - 1;
    shifts[i] = objective.bounded(i, kLongestLeap * uniform);
  }
  return shifts;
}

Shifts search_basins(const Objective& objective) {
  const auto settle = [&](const Shifts& from) {
    return objective.descend(objective.descend(from, kLoose, 12).shifts, kSharp, 20);
  };
  const Shifts origin(objective.free().size());
  Minimum best = objective.descend(origin, kSharp, 40);
  for (int number = -1, agreeing = 0; number < kLeaps && agreeing < kLeapsToAgree; ++number) {
    Minimum other = settle(number < 0 ? origin : leap(objective, best.shifts, number));
    agreeing = std::abs(other.value - best.value) < 0.5 ? agreeing + 1 : 0;
    if (other.value < best.value) best = std::move(other);
  }
  return best.shifts;
}

/// About kSearchedPoints of them, drawn evenly by weight, with as much weight in all.
std::vector<Observation> sample_of(std::span<const Observation> observations) {
  if (observations.size() <= kSearchedPoints) return {observations.begin(), observations.end()};
  double total = 0;
  for (const Observation& observation : observations) total += observation.weight;
  const double quantum = total / kSearchedPoints;
  std::vector<Observation> sample;
  double owed = 0;
  for (const Observation& observation : observations) {
    owed += observation.weight;
    if (owed < quantum / 2) continue;
    sample.push_back(observation);
    sample.back().weight = std::max(quantum, observation.weight);
    owed -= sample.back().weight;
  }
  return sample;
}

}  // namespace

std::vector<Estimate> fit(Performance& performance, std::span<const Parameter* const> free,
                          std::span<const Observation> observations) {
  if (free.empty()) return {};
  const std::vector<Observation> sample = sample_of(observations);
  const Objective objective(performance, free, observations);
  Minimum best = objective.descend(search_basins({performance, free, sample}), kSharp, 80);

  const Objective prior(performance, free, {});
  const std::vector<double> before = prior.variances(best.shifts, kSharp);
  const std::vector<double> after = objective.variances(best.shifts, kSharp);
  const std::vector<double> prior_curvatures = prior.curvatures(best.shifts, kSharp);
  const std::vector<double> curvatures = objective.curvatures(best.shifts, kSharp);
  std::vector<Estimate> estimates;
  for (std::size_t i = 0; i < free.size(); ++i) {
    Evidence evidence = after[i] > before[i] / 9 ? Evidence::weak : Evidence::fitted;
    if (curvatures[i] < prior_curvatures[i] * 1.001) evidence = Evidence::none;
    if (evidence == Evidence::none && std::abs(best.shifts[i]) < kSolverDrift) best.shifts[i] = 0;
    estimates.push_back(
        {.parameter = free[i], .evidence = evidence, .uncertainty = std::sqrt(after[i])});
  }
  performance = objective.performance_at(best.shifts);
  return estimates;
}

}  // namespace lockstep::tuner
