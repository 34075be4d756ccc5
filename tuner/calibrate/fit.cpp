// Ceres finds the nearest minimum, and a search from scattered starts looks for a lower one. That
// is needed because the cost model takes the longest of several bounds: a parameter that bounds
// nothing has no slope, and only a leap finds out whether it should bound something.
#include "tuner/calibrate/fit.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/hash.hpp"
#include "tuner/calibrate/objective.hpp"
#include "tuner/data/statistics.hpp"

namespace lockstep::tuner {
namespace {

// The errors beyond which a row counts for less and less.
constexpr double kLoose = 0.2;
constexpr double kSharp = 0.07;
constexpr double kSharpest = 0.02;
constexpr int kLeaps = 8;
constexpr double kLongestLeap = 1.5;
/// The search ends early once this many leaps in a row have come back to the best basin.
constexpr int kLeapsToAgree = 4;
/// A parameter that nothing depends on is put back if it has moved by less than this.
constexpr double kSolverDrift = 0.02;
/// The search over basins looks at no more observations than this.
constexpr std::size_t kSearchedPoints = 240;
constexpr int kRoundsOfVariations = 2;
/// A variation is taken if it lowers the objective by this much, plus this share of it.
constexpr double kLeastImprovement = 3;
constexpr double kLeastShareImproved = 0.01;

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

Shifts search_basins(const Objective& objective, const Shifts& near) {
  const auto settle = [&](const Shifts& from) {
    return objective.descend(objective.descend(from, kLoose, 12).shifts, kSharp, 20);
  };
  const Shifts origin(objective.free().size());
  Minimum best = objective.descend(near, kSharp, 40);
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

/// Equal for two machines on which the same shifts predict the same times.
std::uint64_t signature_of(const Machine& machine, std::span<const Observation> observations) {
  const Performance& figures = machine.performance;
  std::uint64_t hash = hash_of(std::llround(figures.far.nodes), std::llround(figures.eager.bytes));
  for (const Observation& observation : observations) {
    const Choice& choice = observation.choice;
    hash = hash_of(hash, choice.algorithm, choice.protocol, choice.channels, choice.in_switch);
  }
  return hash;
}

/// Tries each variation in turn on the best machine so far, with short descents.
/// Returns the shifts that go with the machine that it leaves.
Shifts search_variations(Machine& machine, std::span<const Parameter* const> free,
                         std::span<const Variation> variations, Observer& observer,
                         std::vector<Observation>& sample) {
  constexpr int kSteps = 10;
  Minimum best =
      Objective(machine.performance, free, sample).descend(Shifts(free.size()), kLoose, 30);
  std::set tried{signature_of(machine, sample)};
  bool changed = true;
  for (int round = 0; round < kRoundsOfVariations && std::exchange(changed, false); ++round) {
    for (const Variation& vary : variations) {
      Machine other = machine;
      vary(other);
      std::vector<Observation> seen = sample;
      try {
        if (other.stock != machine.stock) seen = observer.observe_again(other, sample);
      } catch (const BadInput&) {
        continue;  // that library lacks a choice which some row forced
      }
      if (!tried.insert(signature_of(other, seen)).second) continue;
      const Objective objective(other.performance, free, seen);
      // The best shifts may have bent to make up for what this variation puts right.
      const Minimum trial =
          std::min({objective.descend(best.shifts, kLoose, kSteps),
                    objective.descend(Shifts(free.size()), kLoose, 2 * kSteps)},
                   [](const Minimum& a, const Minimum& b) { return a.value < b.value; });
      if (trial.value > best.value * (1 - kLeastShareImproved) - kLeastImprovement) continue;
      // Settled further, so that the next trial does not win by its extra steps alone.
      best = objective.descend(trial.shifts, kLoose, 2 * kSteps);
      machine = std::move(other);
      sample = std::move(seen);
      changed = true;
    }
  }
  return best.shifts;
}

/// Rows that agree more closely than kSharp allows for show an outlier sooner. This is three times
/// their median error, which for normal noise is two standard deviations.
double outlier_scale(const Performance& performance, std::span<const Observation> observations) {
  std::vector<double> errors;
  errors.reserve(observations.size());
  for (const Observation& each : observations)
    errors.push_back(std::abs(std::log(each.demand.time(performance) / each.row.time)));
  return errors.empty() ? kSharp : std::clamp(3 * low_median(errors), kSharpest, kSharp);
}

/// A shift that lies exactly on its bound has no slope from the bound's penalty. Each step would
/// cross the bound and be refused, so a descent that is to go on starts a hair outside.
Shifts past_bounds(const Objective& objective, Shifts shifts) {
  for (std::size_t i = 0; i < shifts.size(); ++i) {
    for (const double outside : {shifts[i] - 1e-9, shifts[i] + 1e-9}) {
      if (objective.bounded(i, outside) != outside) shifts[i] = outside;
    }
  }
  return shifts;
}

}  // namespace

Fit fit(Machine& machine, std::span<const Parameter* const> free,
        std::span<const Variation> variations, Observer& observer,
        std::vector<Observation> observations) {
  if (free.empty()) return {};
  std::vector<Observation> sample = sample_of(observations);
  const Shifts near = search_variations(machine, free, variations, observer, sample);
  observations = observer.observe_again(machine, std::move(observations));
  const Objective objective(machine.performance, free, observations);
  Minimum best =
      objective.descend(search_basins({machine.performance, free, sample}, near), kSharp, 60);
  const double scale = outlier_scale(objective.performance_at(best.shifts), observations);
  if (scale < kSharp) best = objective.descend(past_bounds(objective, best.shifts), scale, 60);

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
