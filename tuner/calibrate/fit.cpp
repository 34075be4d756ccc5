// A trust-region descent, whose steps NLopt finds, inside a search over basins. The model takes the
// longest of several bounds, so a parameter that bounds nothing has no slope: only a leap finds out
// whether it should.
#include "tuner/calibrate/fit.hpp"

#include <algorithm>
#include <cmath>
#include <nlopt.hpp>
#include <utility>

#include "base/hash.hpp"
#include "tuner/calibrate/objective.hpp"

namespace lockstep::tuner {
namespace {

constexpr Focus kLoose{.blur = 0.08, .noise = 0.2};
constexpr Focus kSharp{.blur = 0.005, .noise = 0.05};
constexpr int kLeaps = 24;
constexpr double kLongestLeap = 1.5;
/// The search ends early once this many leaps in a row have come back to the best basin.
constexpr int kLeapsToAgree = 6;
/// A parameter that nothing depends on is put back if it has moved by less than this.
constexpr double kSolverDrift = 0.02;
/// The search over basins looks at no more observations than this.
constexpr std::size_t kSearchedPoints = 300;

/// The lowest point of the parabola within a box about its origin.
Vector lowest_point(Parabola parabola, const Vector& lower, const Vector& upper) {
  nlopt::opt solver(nlopt::LD_LBFGS, static_cast<unsigned>(lower.size()));
  solver.set_min_objective(
      [](const Vector& step, Vector& gradient, void* context) {
        const auto& [slope, curvature] = *static_cast<const Parabola*>(context);
        double value = 0;
        for (std::size_t i = 0; i < step.size(); ++i) {
          const double bend = dot(curvature[i], step);
          value += step[i] * (slope[i] + bend / 2);
          if (!gradient.empty()) gradient[i] = slope[i] + bend;
        }
        return value;
      },
      &parabola);
  solver.set_lower_bounds(lower);
  solver.set_upper_bounds(upper);
  solver.set_ftol_rel(1e-4);
  solver.set_maxeval(200);
  solver.set_vector_storage(10);
  Vector step(lower.size());
  try {
    double value = 0;
    solver.optimize(step, value);
  } catch (const std::runtime_error&) {
    return step;  // rounding ended the line search, at the best point so far
  }
  return step;
}

struct Basin {
  Vector shifts;
  double value;
};

Basin descend(const Objective& objective, const Vector& from, Focus focus, int steps) {
  Basin best{from, objective.value(from, focus)};
  double reach = 0.5;
  for (int taken = 0; taken < steps; ++taken) {
    const Parabola parabola = objective.parabola(best.shifts, focus);
    const double before = best.value;
    while (best.value >= before && reach > 1e-3) {
      Vector lower;
      Vector upper;
      for (std::size_t i = 0; i < from.size(); ++i) {
        lower.push_back(std::clamp(objective.lowest()[i] - best.shifts[i], -reach, 0.0));
        upper.push_back(std::clamp(objective.highest()[i] - best.shifts[i], 0.0, reach));
      }
      Vector next = lowest_point(parabola, lower, upper);
      std::ranges::transform(next, best.shifts, next.begin(), std::plus{});
      const double value = objective.value(next, focus);
      reach = value < before ? std::min(2 * reach, 1.0) : reach / 4;
      if (value < before) best = {std::move(next), value};
    }
    if (before - best.value <= 1e-3 * before) break;
  }
  return best;
}

/// Scatters one protocol's shifts about their starting values, and every fourth time all of them.
Vector leap(const Objective& objective, Vector shifts, int number) {
  const auto turn = static_cast<std::size_t>(number) % (every<Protocol>().size() + 1);
  for (std::size_t i = 0; i < shifts.size(); ++i) {
    const std::optional<Protocol> protocol = objective.free()[i]->protocol;
    if (!protocol || (turn < every<Protocol>().size() && *protocol != every<Protocol>()[turn]))
      continue;
    const double uniform = static_cast<double>(hash_of(number, i) % 2001) / 1000 - 1;
    shifts[i] = std::clamp(kLongestLeap * uniform, objective.lowest()[i], objective.highest()[i]);
  }
  return shifts;
}

Vector search_basins(const Objective& objective) {
  const auto settle = [&](const Vector& from) {
    return descend(objective, descend(objective, from, kLoose, 6).shifts, kSharp, 10);
  };
  const Vector origin(objective.free().size());
  Basin best = descend(objective, origin, kSharp, 20);
  for (int number = -1, agreeing = 0; number < kLeaps && agreeing < kLeapsToAgree; ++number) {
    Basin other = settle(number < 0 ? origin : leap(objective, best.shifts, number));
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

/// The diagonal of a positive definite matrix's inverse, by Gauss-Jordan elimination in place.
Vector variances(Matrix m) {
  for (std::size_t k = 0; k < m.size(); ++k) {
    const double pivot = std::exchange(m[k][k], 1);
    for (double& entry : m[k]) entry /= pivot;
    for (std::size_t i = 0; i < m.size(); ++i) {
      if (i == k) continue;
      const double factor = std::exchange(m[i][k], 0);
      for (std::size_t j = 0; j < m.size(); ++j) m[i][j] -= factor * m[k][j];
    }
  }
  Vector diagonal(m.size());
  for (std::size_t k = 0; k < m.size(); ++k) diagonal[k] = m[k][k];
  return diagonal;
}

}  // namespace

std::vector<Estimate> fit(Performance& performance, std::span<const Parameter* const> free,
                          std::span<const Observation> observations) {
  const std::vector<Observation> sample = sample_of(observations);
  const Objective objective(performance, free, observations);
  Basin best = descend(objective, search_basins({performance, free, sample}), kSharp, 40);

  const Matrix curvature = objective.parabola(best.shifts, kSharp).curvature;
  const Vector before = variances(objective.prior());
  const Vector after = variances(curvature);
  std::vector<Estimate> estimates;
  for (std::size_t i = 0; i < free.size(); ++i) {
    Evidence evidence = after[i] > before[i] / 9 ? Evidence::weak : Evidence::fitted;
    if (curvature[i][i] < objective.prior()[i][i] * 1.001) evidence = Evidence::none;
    if (evidence == Evidence::none && std::abs(best.shifts[i]) < kSolverDrift) best.shifts[i] = 0;
    estimates.push_back(
        {.parameter = free[i], .evidence = evidence, .uncertainty = std::sqrt(after[i])});
  }
  performance = objective.performance_at(best.shifts);
  return estimates;
}

}  // namespace lockstep::tuner
