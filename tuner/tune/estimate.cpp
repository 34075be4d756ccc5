#include "tuner/tune/estimate.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "model/algorithms/planner.hpp"
#include "tuner/select/select.hpp"
#include "tuner/stock/library.hpp"

namespace lockstep::tuner {
namespace {

constexpr Bytes kSmallestPredicted = 256_B;
constexpr Bytes kLargestPredicted = 16_GiB;
constexpr double kEstimateError = 0.005;
/// Between sizes within this factor of each other, a straight line does better than the model.
constexpr int kWidestStraightGap = 4;
constexpr double kNever = std::numeric_limits<double>::infinity();

double log_size(Bytes bytes) { return std::log(static_cast<double>(bytes.count)); }

double share_between(double low, double high, double value) { return (value - low) / (high - low); }

std::vector<Bytes> model_sizes() {
  std::vector<Bytes> sizes;
  for (Bytes size = kSmallestPredicted; size <= kLargestPredicted; size = size * 2)
    sizes.push_back(size);
  return sizes;
}

/// Beyond its measured sizes and without a model, an arm gets the longest time that it could take:
/// a smaller message takes no longer, and a larger one no longer for each byte.
LogTime time_at(const Arm& arm, const ArmTimes& times, const JobModel& model, Bytes bytes) {
  const auto above = times.lower_bound(bytes);
  if (above != times.end() && above->first == bytes) return above->second;
  const auto nearest = above == times.end() ? std::prev(above) : above;
  const double error = nearest->second.error;
  const bool beyond = above == times.begin() || above == times.end();
  if (beyond || above->first > std::prev(above)->first * kWidestStraightGap) {
    const std::optional<double> modelled = model.log_time(arm, bytes);
    const std::optional<double> residual = model.residual(arm, times, bytes);
    if (modelled && residual) return {*modelled + *residual, error};
  }
  if (above == times.begin()) return above->second;
  if (above == times.end()) {
    return {nearest->second.value + log_size(bytes) - log_size(nearest->first), error};
  }
  return {log_time_between(*std::prev(above), *above, bytes), error};
}

std::set<Bytes> measured_sizes(const JobTimes& job) {
  std::set<Bytes> sizes;
  for (const auto& [arm, times] : job) {
    if (arm == Arm{}) continue;
    for (const auto& [bytes, time] : times) sizes.insert(bytes);
  }
  return sizes;
}

/// Whether the arm's sizes stop short of `bytes` where the job's do not.
bool stops_short(const ArmTimes& times, const std::set<Bytes>& job_sizes, Bytes bytes) {
  const Bytes nearest = std::clamp(bytes, *job_sizes.begin(), *job_sizes.rbegin());
  return nearest < times.begin()->first || nearest > times.rbegin()->first;
}

/// Whether the size needs the model: it lies well beyond the measured ones, or in a wide gap.
bool is_far_from(const std::set<Bytes>& measured, Bytes size) {
  const auto next = measured.upper_bound(size * 2 / 3);
  if (next == measured.end()) return !measured.empty();
  return *next >= size * 3 / 2 &&
         (next == measured.begin() || *next > *std::prev(next) * kWidestStraightGap);
}

bool is_tree(const Arm& arm) {
  return arm.choices.algorithms == ChoiceSet::of({.algorithm = Algorithm::tree}).algorithms;
}

/// A tree moves the whole message at each step, and the other algorithms one rank's share of it. So
/// these are the sizes at which two jobs take like steps.
Bytes like_size(const Arm& arm, Bytes bytes, JobShape from, JobShape to) {
  return is_tree(arm) ? bytes : std::max(bytes * to.ranks / from.ranks, 1_B);
}

/// How far `job` lies from one job towards another. A tree's time moves only with its depth.
double share_of_the_way(const Arm& arm, JobShape from, JobShape to, JobShape job) {
  const auto depth = [](JobShape shape) { return std::ceil(std::log2(shape.nodes)); };
  if (is_tree(arm) && depth(from) < depth(to))
    return share_between(depth(from), depth(to), depth(job));
  return share_between(std::log(from.nodes), std::log(to.nodes), std::log(job.nodes));
}

/// What the two nearest jobs' residuals agree on, so that one job's quirk stays its own.
double shared_residual(const Arm& arm, Bytes bytes, JobShape job,
                       const std::vector<const MeasuredJob*>& nearest_first) {
  std::vector<double> residuals;
  for (const MeasuredJob* other : nearest_first) {
    const auto times = other->times.find(arm);
    if (times == other->times.end() || residuals.size() == 2) continue;
    const Bytes size = like_size(arm, bytes, job, other->model.job());
    // Taken at the like size itself, it cancels ripples of the model that no measurement shows.
    if (const std::optional<double> modelled = other->model.log_time(arm, size)) {
      residuals.push_back(time_at(arm, times->second, other->model, size).value - *modelled);
    }
  }
  if (residuals.empty()) return 0;
  const auto [low, high] = std::ranges::minmax(residuals);
  return std::clamp(0.0, low, high);
}

/// The model cannot price the default, or another library's algorithm. Each keeps the lead over the
/// best priced arm that it had in the nearest job.
void carry_unpriced_arms(const SizeGrid& grid, GridPoint& point, const MeasuredJob& nearest) {
  double best_here = kNever;
  double best_there = kNever;
  std::map<std::size_t, double> unpriced;
  for (std::size_t i = 0; i < grid.arms.size(); ++i) {
    const Arm& arm = grid.arms[i];
    const auto times = nearest.times.find(arm);
    if (times == nearest.times.end()) continue;
    const double there = time_at(arm, times->second, nearest.model, point.bytes).value;
    if (const std::optional<LogTime>& here = point.times[i]) {
      best_here = std::min(best_here, here->value);
      best_there = std::min(best_there, there);
    } else if (!nearest.model.log_time(arm, point.bytes)) {
      unpriced[i] = there;
    }
  }
  if (best_here == kNever) return;
  for (const auto& [i, there] : unpriced)
    point.times[i] = {best_here + there - best_there, kEstimateError};
}

SizeGrid interpolated_grid(JobShape job, const std::vector<Arm>& arms, const MeasuredJob& fewer,
                           const MeasuredJob& more) {
  SizeGrid grid;
  std::ranges::copy_if(arms, std::back_inserter(grid.arms), [&](const Arm& arm) {
    return fewer.times.contains(arm) && more.times.contains(arm);
  });
  if (grid.arms.empty()) return grid;
  for (const Bytes bytes : measured_sizes(more.times)) {
    GridPoint& point = grid.points.emplace_back(GridPoint{bytes, true});
    for (const Arm& arm : grid.arms) {
      const auto time_in = [&](const MeasuredJob& other) {
        return time_at(arm, other.times.at(arm), other.model,
                       like_size(arm, bytes, job, other.model.job()));
      };
      const LogTime a = time_in(fewer);
      const LogTime b = time_in(more);
      const double share = share_of_the_way(arm, fewer.model.job(), more.model.job(), job);
      point.times.emplace_back(
          LogTime{std::lerp(a.value, b.value, share), std::max(a.error, b.error)});
    }
  }
  return grid;
}

}  // namespace

Topology topology_for(const Machine& machine, JobShape job) {
  std::vector<int> layout(job.nodes, job.ranks / job.nodes);
  for (int node = 0; node < job.ranks % job.nodes; ++node) ++layout[node];
  return {machine, place_in_order(machine, layout)};
}

JobModel::JobModel(const Machine* machine, JobShape job) : job_(job) {
  if (machine == nullptr) return;
  // The model fills gaps between logs, so it takes the logs' step costs, as --stock does.
  const Settings stock{.stock = true};
  topology_ = topology_for(stock.applied_to(*machine), job);
  if (!stock_libraries_for(machine->capabilities.arch).empty())
    stock_topology_ = as_stock(*topology_, stock);
}

std::optional<StockDefault> JobModel::stock_default(Bytes bytes) const {
  if (!stock_topology_) return std::nullopt;
  Call call = benchmark_call(job_.collective, std::max(bytes, Bytes{1} * job_.ranks),
                             DataType::uint8, job_.ranks, Rank{0});
  const Selector selector(*stock_topology_, {.stock = true});
  const Choice choice = selector.select(call, Rank{0});
  return StockDefault{ChoiceSet::of(choice),
                      std::log(predict(*stock_topology_, call, choice).time.count()),
                      selector.outlook(job_.collective, bytes, choice).range};
}

std::optional<double> JobModel::log_time(const Arm& arm, Bytes bytes) const {
  if (!topology_ || arm == Arm{}) return std::nullopt;
  const auto [entry, is_new] = remembered_.try_emplace({arm, bytes});
  std::optional<double>& best = entry->second;
  if (!is_new) return best;
  const Bytes at_least_one_each = std::max(bytes, Bytes{1} * job_.ranks);
  const Call call =
      benchmark_call(job_.collective, at_least_one_each, DataType::uint8, job_.ranks, Rank{0});
  for (Choice choice : choices_for(job_.collective)) {
    choice.channels = arm.channels;
    if (!arm.choices.contains(choice) || obstacle(*topology_, call, choice)) continue;
    const double time = std::log(predict(*topology_, call, choice).time.count());
    best = std::min(best.value_or(time), time);
  }
  return best;
}

std::optional<double> JobModel::residual(const Arm& arm, const ArmTimes& times, Bytes bytes) const {
  auto above = times.lower_bound(bytes);
  const auto below = above == times.begin() ? above : std::prev(above);
  if (above == times.end()) above = below;
  const std::optional<double> low = log_time(arm, below->first);
  const std::optional<double> high = log_time(arm, above->first);
  if (!low || !high) return std::nullopt;
  const double share = above == below ? 0
                                      : share_between(log_size(below->first),
                                                      log_size(above->first), log_size(bytes));
  return std::lerp(below->second.value - *low, above->second.value - *high, share);
}

SizeGrid measured_grid(const JobTimes& times, const JobModel& model,
                       const std::vector<Arm>& untried) {
  const std::set<Bytes> measured = measured_sizes(times);
  std::set<Bytes> sizes = measured;
  for (const Bytes size : model_sizes()) {
    if (model.known() && is_far_from(measured, size)) sizes.insert(size);
  }

  SizeGrid grid{.open_ended = model.known()};
  for (const auto& [arm, arm_times] : times) grid.arms.push_back(arm);
  grid.arms.insert(grid.arms.end(), untried.begin(), untried.end());
  for (const Bytes bytes : sizes) {
    GridPoint& point = grid.points.emplace_back(GridPoint{bytes, !measured.contains(bytes)});
    for (const auto& [arm, arm_times] : times) {
      LogTime time = time_at(arm, arm_times, model, bytes);
      time.guessed = stops_short(arm_times, measured, bytes);
      point.times.emplace_back(time);
    }
    for (const Arm& arm : untried) {
      const std::optional<double> time =
          point.predicted ? model.log_time(arm, bytes) : std::nullopt;
      point.times.push_back(time ? std::optional(LogTime{*time, kEstimateError}) : std::nullopt);
    }
  }
  return grid;
}

SizeGrid predicted_grid(const JobModel& model, const std::vector<Arm>& arms,
                        std::vector<const MeasuredJob*> like) {
  const JobShape job = model.job();
  std::ranges::sort(like, {}, [&](const MeasuredJob* other) {
    const int nodes = other->model.job().nodes;
    return std::pair(std::abs(std::log(nodes) - std::log(job.nodes)), nodes);
  });
  if (!model.known()) {
    const auto has_fewer = [&](const MeasuredJob* other) {
      return other->model.job().nodes < job.nodes;
    };
    const auto fewer = std::ranges::find_if(like, has_fewer);
    const auto more = std::ranges::find_if_not(like, has_fewer);
    return fewer == like.end() || more == like.end()
               ? SizeGrid{}
               : interpolated_grid(job, arms, **fewer, **more);
  }

  const JobTimes nearest = like.empty() ? JobTimes{} : like.front()->times;
  const std::set<Bytes> nearest_sizes = measured_sizes(nearest);
  SizeGrid grid{.arms = arms, .open_ended = true};
  for (const Bytes bytes : model_sizes()) {
    GridPoint point{bytes, true};
    for (const Arm& arm : arms) {
      std::optional<LogTime>& time = point.times.emplace_back();
      if (const std::optional<double> modelled = model.log_time(arm, bytes)) {
        time = {*modelled + shared_residual(arm, bytes, job, like), kEstimateError,
                nearest.contains(arm) && stops_short(nearest.at(arm), nearest_sizes, bytes)};
      }
    }
    if (!like.empty()) carry_unpriced_arms(grid, point, *like.front());
    if (std::ranges::any_of(point.times, &std::optional<LogTime>::has_value))
      grid.points.push_back(point);
  }
  return grid;
}

}  // namespace lockstep::tuner
