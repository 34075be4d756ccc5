#include "tuner/calibrate/search.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/hash.hpp"

namespace lockstep::tuner {
namespace {

/// In place of kSharp, it leaves fewer local minima.
constexpr double kLoose = 0.2;
constexpr int kShortDescent = 10;
constexpr int kLeaps = 8;
constexpr double kLongestLeap = 1.5;
/// The leaps end early once this many in a row have come back to the best basin.
constexpr int kLeapsToAgree = 4;
/// The search looks at no more observations than this.
constexpr std::size_t kSearchedPoints = 240;
constexpr int kRoundsOfThresholds = 2;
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

Minimum search_basins(const Objective& objective, const Shifts& near) {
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
  return best;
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

double with_handicap(double value) {
  return (value + kLeastImprovement) / (1 - kLeastShareImproved);
}

class HypothesisSearch {
 public:
  HypothesisSearch(Hypothesis start, std::span<const Parameter* const> free, Observer& observer)
      : start_(std::move(start)), free_(free), observer_(observer), origin_(free.size()) {}

  Hypothesis run(const Variations& variations) && {
    std::set<std::uint64_t> tried;
    for (const Variation& setup : variations.setups) {
      std::optional<Hypothesis> other = untried(start_, setup, tried);
      if (!other) continue;
      other->minimum = descend(*other, origin_, 2 * kShortDescent);
      rivals_.push_back(std::move(*other));
    }
    // The leader may only have been luckier in its descent.
    keep_best(8, 2);
    const Shifts leading = rivals_.front().minimum.shifts;
    for (Hypothesis& rival : rivals_) {
      rival.minimum = lower(descend(rival, rival.minimum.shifts, kShortDescent),
                            descend(rival, leading, kShortDescent));
    }
    keep_best(3, 1.3);
    for (Hypothesis& rival : rivals_) try_thresholds(rival, variations.thresholds);
    keep_best(3, 1.2);
    for (Hypothesis& rival : rivals_) {
      rival.minimum =
          search_basins({rival.machine.performance, free_, rival.sample}, rival.minimum.shifts);
    }
    keep_best(1, 1);
    return std::move(rivals_.front());
  }

 private:
  static Minimum lower(const Minimum& a, const Minimum& b) { return b.value < a.value ? b : a; }

  Minimum descend(const Hypothesis& of, const Shifts& from, int steps) const {
    return Objective(of.machine.performance, free_, of.sample).descend(from, kLoose, steps);
  }

  /// Empty if it predicts as one that was `tried`, or its library lacks a choice that a row forced.
  std::optional<Hypothesis> untried(const Hypothesis& from, const Variation& vary,
                                    std::set<std::uint64_t>& tried) {
    Hypothesis other = from;
    vary(other.machine);
    try {
      if (other.machine.stock != from.machine.stock)
        other.sample = observer_.observe_again(other.machine, from.sample);
    } catch (const BadInput&) {
      return std::nullopt;
    }
    if (!tried.insert(signature_of(other.machine, other.sample)).second) return std::nullopt;
    return other;
  }

  /// Keeps at most that many, in order, and none whose value is over `factor` times the best.
  void keep_best(std::size_t most, double factor) {
    const auto score = [&](const Hypothesis& rival) {
      const double value = rival.minimum.value;
      return rival.machine.stock == start_.machine.stock ? value : with_handicap(value);
    };
    std::multimap<double, Hypothesis> by_score;  // equal ones keep their order
    for (Hypothesis& rival : std::exchange(rivals_, {})) {
      const double value = score(rival);
      by_score.emplace(value, std::move(rival));
    }
    const double limit = factor * by_score.begin()->first;
    for (auto& [value, rival] : by_score) {
      if (value <= limit && rivals_.size() < most) rivals_.push_back(std::move(rival));
    }
  }

  void try_thresholds(Hypothesis& best, std::span<const Variation> thresholds) {
    std::set tried{signature_of(best.machine, best.sample)};
    bool changed = true;
    for (int round = 0; round < kRoundsOfThresholds && std::exchange(changed, false); ++round) {
      for (const Variation& vary : thresholds) {
        std::optional<Hypothesis> other = untried(best, vary, tried);
        if (!other) continue;
        // The best shifts may have bent to make up for what this variation puts right.
        other->minimum = lower(descend(*other, best.minimum.shifts, kShortDescent),
                               descend(*other, origin_, 2 * kShortDescent));
        if (with_handicap(other->minimum.value) > best.minimum.value) continue;
        best = std::move(*other);
        // Settled further, so that the next trial does not win by its extra steps alone.
        best.minimum = descend(best, best.minimum.shifts, 2 * kShortDescent);
        changed = true;
      }
    }
  }

  Hypothesis start_;
  std::span<const Parameter* const> free_;
  Observer& observer_;
  Shifts origin_;
  std::vector<Hypothesis> rivals_;
};

}  // namespace

Hypothesis search(const Machine& start, std::span<const Parameter* const> free,
                  const Variations& variations, Observer& observer,
                  std::span<const Observation> observations) {
  return HypothesisSearch({start, sample_of(observations)}, free, observer).run(variations);
}

}  // namespace lockstep::tuner
