// Each arm at each size has a *doubt*: half the square of the standard errors by which it trails
// the best there, which is the log-likelihood against its being the best. The bands are the
// sequence of arms with the least doubt, where each change of arm adds kDoubtPerChange.
#include "tuner/tune/bands.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lockstep::tuner {
namespace {

/// One size alone must be 3.5 standard errors ahead to earn a change, and 4.9 to earn two.
constexpr double kDoubtPerChange = 6;
/// The default is mostly one of the other arms under another name. It must beat them by this much.
constexpr double kDefaultHandicap = 0.1;
/// And a guess must beat a measurement by this much.
constexpr double kGuessHandicap = 0.1;
constexpr double kRuledOut = 1e18;

std::optional<LogTime> rival_time(const SizeGrid& grid, const GridPoint& point, std::size_t arm) {
  std::optional<LogTime> time = point.times[arm];
  if (time && grid.arms[arm] == Arm{}) time->value += kDefaultHandicap;
  if (time && time->guessed) time->value += kGuessHandicap;
  return time;
}

std::vector<double> doubts_at(const SizeGrid& grid, const GridPoint& point) {
  LogTime best{kRuledOut};
  for (std::size_t arm = 0; arm < grid.arms.size(); ++arm) {
    const std::optional<LogTime> time = rival_time(grid, point, arm);
    if (time && time->value < best.value) best = *time;
  }
  std::vector<double> doubts(grid.arms.size(), kRuledOut);
  for (std::size_t arm = 0; arm < grid.arms.size(); ++arm) {
    const std::optional<LogTime> time = rival_time(grid, point, arm);
    if (!time) continue;
    const double errors = (time->value - best.value) / std::hypot(time->error, best.error);
    doubts[arm] = errors * errors / 2;
  }
  return doubts;
}

std::size_t least_doubtful(const std::vector<double>& totals) {
  return std::ranges::min_element(totals) - totals.begin();
}

/// The arm at each point, by Viterbi's algorithm.
std::vector<std::size_t> winning_arms(const SizeGrid& grid) {
  std::vector<std::vector<double>> totals;  // the least doubt of the points so far, by last arm
  for (const GridPoint& point : grid.points) {
    std::vector<double> doubts = doubts_at(grid, point);
    if (!totals.empty()) {
      const double by_changing = std::ranges::min(totals.back()) + kDoubtPerChange;
      for (std::size_t arm = 0; arm < doubts.size(); ++arm) {
        doubts[arm] += std::min(totals.back()[arm], by_changing);
      }
    }
    totals.push_back(std::move(doubts));
  }
  std::vector<std::size_t> arms(totals.size());
  std::size_t arm = least_doubtful(totals.back());
  for (std::size_t i = totals.size(); i-- > 0;) {
    if (totals[i][arm] > std::ranges::min(totals[i]) + kDoubtPerChange)
      arm = least_doubtful(totals[i]);
    arms[i] = arm;
  }
  return arms;
}

/// To five binary digits, which is finer than any sweep and still reads as "88 KiB".
Bytes tidy_size(Bytes size) {
  return round_down(size, std::max(Bytes{std::bit_floor(size.count) / 16}, 1_B));
}

/// The last size for `before`: where its time, drawn straight between the points, meets `after`'s.
Bytes crossover(const SizeGrid& grid, std::size_t point, std::size_t before, std::size_t after) {
  const GridPoint& low = grid.points[point];
  const GridPoint& high = grid.points[point + 1];
  const auto lead = [&](const GridPoint& at) {
    const std::optional<LogTime> ours = rival_time(grid, at, before);
    const std::optional<LogTime> theirs = rival_time(grid, at, after);
    return ours && theirs ? std::exp(theirs->value) - std::exp(ours->value) : 0;
  };
  const auto from = static_cast<double>(low.bytes.count);
  const auto to = static_cast<double>(high.bytes.count);
  const double size = lead(low) > 0 && lead(high) < 0
                          ? std::lerp(from, to, lead(low) / (lead(low) - lead(high)))
                          : std::sqrt(from * to);
  return std::clamp(tidy_size({static_cast<std::uint64_t>(size)}), low.bytes, high.bytes - 1_B);
}

/// A predicted point between measured ones that have its arm is as good as measured.
std::vector<bool> predicted_points(const SizeGrid& grid, const std::vector<std::size_t>& arms) {
  std::vector<bool> predicted(arms.size(), true);
  const std::size_t none = arms.size();
  std::size_t measured = none;  // the last such point since the arm changed
  for (std::size_t i = 0; i < arms.size(); ++i) {
    if (i > 0 && arms[i] != arms[i - 1]) measured = none;
    if (grid.points[i].predicted || grid.points[i].times[arms[i]].value_or(LogTime{}).guessed)
      continue;
    for (std::size_t between = std::min(measured, i); between <= i; ++between)
      predicted[between] = false;
    measured = i;
  }
  return predicted;
}

}  // namespace

Rule fit_rule(JobShape job, const SizeGrid& grid) {
  Rule rule{.name = job_name(job)};
  rule.conditions[Fact::collective] = Condition::only(job.collective);
  rule.conditions[Fact::nodes] = Condition::exactly(job.nodes);
  rule.conditions[Fact::ranks] = Condition::exactly(job.ranks);
  if (grid.points.empty()) return rule;

  const std::vector<std::size_t> arms = winning_arms(grid);
  const std::vector<bool> predicted = predicted_points(grid, arms);
  for (std::size_t i = 0; i < arms.size(); ++i) {
    const bool last = i + 1 == arms.size();
    if (!last && arms[i] == arms[i + 1] && predicted[i] == predicted[i + 1]) continue;
    const Arm& arm = grid.arms[arms[i]];
    Band band{.choices = arm.choices, .channels = arm.channels, .predicted = predicted[i]};
    if (!last) band.ceiling.bytes = crossover(grid, i, arms[i], arms[i + 1]);
    rule.bands.push_back(band);
  }
  if (!grid.open_ended) {
    // Half a doubling past the ends, as between the sizes of a sweep.
    rule.min_bytes = tidy_size(grid.points.front().bytes * 3 / 4);
    rule.bands.back().ceiling.bytes = least(grid.points.back().bytes * 3 / 2, kMaxBytes);
  }
  return rule;
}

Arm arm_for(const Rule& rule, Bytes bytes) {
  const auto band = std::ranges::find_if(
      rule.bands, [&](const Band& b) { return bytes <= b.ceiling.bytes.value_or(kUnbounded); });
  if (bytes < rule.min_bytes || band == rule.bands.end()) return {};
  return {band->choices, band->channels};
}

}  // namespace lockstep::tuner
