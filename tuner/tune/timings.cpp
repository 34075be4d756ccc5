#include "tuner/tune/timings.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tuner/data/outliers.hpp"

namespace lockstep::tuner {
namespace {

/// No difference counts as sharper than this, however well the repeats agree.
constexpr double kLeastError = 0.003;
/// For data that are too few to show their noise.
constexpr double kAssumedNoise = 0.01;
/// A curve's real steps and bends make it ragged too, so this estimate has a limit.
constexpr double kMostRaggedness = 0.03;
/// Small messages are noisier than large ones, so statistics come from the nearby sizes.
constexpr std::size_t kNearbySizes = 4;

/// The log times of one arm at one size.
struct Placements {
  std::vector<double> out_of_place;
  std::vector<double> in_place;
  std::vector<double> unstated;

  std::size_t count() const { return out_of_place.size() + in_place.size() + unstated.size(); }

  /// In order, with the gap between the two placements closed.
  std::vector<double> pooled(double gap) const {
    std::vector<double> all = unstated;
    for (const double time : out_of_place) all.push_back(time - gap / 2);
    for (const double time : in_place) all.push_back(time + gap / 2);
    std::ranges::sort(all);
    return all;
  }
};

using PlacementsBySize = std::map<Bytes, std::map<Arm, Placements>>;

double middle_of(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

/// The median of the samples at the sizes near `at`, if they are at least `enough`.
std::optional<double> nearby_middle(const std::vector<std::vector<double>>& samples, std::size_t at,
                                    std::size_t enough) {
  std::vector<double> nearby;
  const std::size_t end = std::min(at + kNearbySizes + 1, samples.size());
  for (std::size_t i = at - std::min(at, kNearbySizes); i < end; ++i) {
    nearby.insert(nearby.end(), samples[i].begin(), samples[i].end());
  }
  return nearby.size() < enough ? std::nullopt : std::optional(middle_of(nearby));
}

/// Scaled so that the median over many small samples is the standard deviation.
double spread_of(const std::vector<double>& repeats) {
  const auto n = static_cast<double>(repeats.size());
  const double mean = std::reduce(repeats.begin(), repeats.end()) / n;
  double squares = 0;
  for (const double time : repeats) squares += (time - mean) * (time - mean);
  return std::sqrt(squares / (n - 1)) / (1 - 1 / (3 * (n - 1)));
}

/// The noise that shows in how far each time lies from the line through its neighbours.
double raggedness(const JobTimes& job) {
  constexpr std::size_t kEnough = 20;
  constexpr double kMedianPerDeviation = 0.84;  // of such a distance, for sizes that double
  std::vector<double> distances;
  for (const auto& [arm, times] : job) {
    const std::vector<ArmTimes::value_type> points(times.begin(), times.end());
    for (std::size_t i = 1; i + 1 < points.size(); ++i) {
      const double line = log_time_between(points[i - 1], points[i + 1], points[i].first);
      distances.push_back(std::abs(points[i].second.value - line));
    }
  }
  if (distances.size() < kEnough) return kAssumedNoise;
  return std::min(middle_of(distances) / kMedianPerDeviation, kMostRaggedness);
}

/// How much longer out-of-place rows take, by size. One arm may have been run only in place.
std::vector<std::vector<double>> placement_gaps(const PlacementsBySize& sizes) {
  std::vector<std::vector<double>> gaps;
  for (const auto& [bytes, arms] : sizes) {
    gaps.emplace_back();
    for (const auto& [arm, repeats] : arms) {
      if (repeats.out_of_place.empty() || repeats.in_place.empty()) continue;
      gaps.back().push_back(middle_of(repeats.out_of_place) - middle_of(repeats.in_place));
    }
  }
  return gaps;
}

JobTimes job_times(const PlacementsBySize& sizes, std::optional<double> noise) {
  constexpr double kIdentical = 1e-9;
  constexpr std::size_t kEnough = 5;
  const std::vector<std::vector<double>> gaps = placement_gaps(sizes);
  std::vector<std::vector<double>> spreads;
  JobTimes job;
  for (const auto& [bytes, arms] : sizes) {
    const double gap = nearby_middle(gaps, spreads.size(), 1).value_or(0);
    spreads.emplace_back();
    for (const auto& [arm, repeats] : arms) {
      const std::vector<double> times = repeats.pooled(gap);
      job[arm][bytes].value = middle_of(times);
      // A row that was copied says nothing about noise.
      if (times.back() - times.front() > kIdentical) spreads.back().push_back(spread_of(times));
    }
  }

  const double ragged = raggedness(job);
  std::size_t at = 0;
  for (const auto& [bytes, arms] : sizes) {
    const double deviation =
        noise ? *noise : nearby_middle(spreads, at++, kEnough).value_or(ragged);
    for (const auto& [arm, repeats] : arms) {
      job[arm][bytes].error = std::max(deviation / std::sqrt(repeats.count()), kLeastError);
    }
  }
  return job;
}

}  // namespace

std::string job_name(JobShape job) {
  return job_name(
      Measurement{.collective = job.collective, .ranks = job.ranks, .nodes = job.nodes});
}

Arm Arm::of(const Measurement& row) {
  Arm arm{.channels = row.channels};
  if (row.algorithm) {
    arm.choices.algorithms =
        ChoiceSet::of({.algorithm = *row.algorithm, .variant = row.variant}).algorithms;
  }
  if (!row.foreign_algorithm.empty()) {
    const bool stock = find_named<StockAlgorithm>(row.foreign_algorithm).has_value();
    arm.choices.algorithms = stock ? parse_algorithms(row.foreign_algorithm) : 0;
  }
  if (row.protocol) arm.choices.protocols = member(*row.protocol);
  return arm;
}

std::map<JobShape, JobTimes> gather_times(std::span<const Measurement> rows,
                                          std::optional<double> noise) {
  std::map<JobShape, PlacementsBySize> repeats_by_job;
  const std::vector<int> channels = forced_channels(rows);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Measurement& row = rows[i];
    const Arm arm{Arm::of(row).choices, channels[i]};
    Placements& repeats = repeats_by_job[{row.collective, row.nodes, row.ranks}][row.bytes][arm];
    (!row.in_place   ? repeats.unstated
     : *row.in_place ? repeats.in_place
                     : repeats.out_of_place)
        .push_back(std::log(row.time.count()));
  }
  std::map<JobShape, JobTimes> jobs;
  for (const auto& [job, sizes] : repeats_by_job) jobs[job] = job_times(sizes, noise);
  return jobs;
}

double log_time_between(const ArmTimes::value_type& below, const ArmTimes::value_type& above,
                        Bytes bytes) {
  const double share = static_cast<double>((bytes - below.first).count) /
                       static_cast<double>((above.first - below.first).count);
  return std::log(std::lerp(std::exp(below.second.value), std::exp(above.second.value), share));
}

}  // namespace lockstep::tuner
