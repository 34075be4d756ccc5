// The parts of a report that have message size or time on their axes.
#include <cmath>
#include <map>
#include <tuple>

#include "report/chart.hpp"
#include "report/markup.hpp"
#include "tuner/data/statistics.hpp"

namespace lockstep::report {
namespace {

// These keep a page small enough to open, whatever the dataset.
constexpr std::size_t kMostJobsDrawn = 60;
constexpr std::size_t kMostCurvePoints = 150;
constexpr std::size_t kMostCloudPoints = 3000;

bool drawable(const tuner::Measurement& row) { return row.bytes > 0_B && row.time > Time{0}; }

/// The time of each choice at each size: the median of repeats, at the best channel count.
using TimesBySize = std::map<std::uint64_t, std::map<std::string, Time>>;

TimesBySize times_by_size(std::span<const tuner::Measurement> rows) {
  std::map<std::tuple<std::uint64_t, std::string, int>, std::vector<Time>> repeats;
  for (const tuner::Measurement& row : rows) {
    repeats[{row.bytes.count, tuner::choice_name(row), row.channels}].push_back(row.time);
  }
  TimesBySize times;
  for (const auto& [key, all] : repeats) {
    const Time time = tuner::low_median(all);
    Time& best = times[std::get<0>(key)].try_emplace(std::get<1>(key), time).first->second;
    best = std::min(best, time);
  }
  const std::size_t stride = (times.size() + kMostCurvePoints - 1) / kMostCurvePoints;
  std::size_t position = 0;
  std::erase_if(times, [&](const auto&) { return position++ % stride != 0; });
  return times;
}

/// Among the choices that have a name.
std::vector<WinnerBand> winner_bands(const TimesBySize& times) {
  std::vector<WinnerBand> bands;
  for (auto [bytes, choices] : times) {
    choices.erase("default");
    if (choices.empty()) continue;
    const std::string& winner = std::ranges::min_element(choices, {}, [](const auto& entry) {
                                  return entry.second;
                                })->first;
    if (bands.empty() || bands.back().choice != winner) bands.push_back({{bytes}, {}, winner});
    bands.back().to = {bytes};
  }
  return bands;
}

/// The runs of sizes with the same first choice. Each goes on to the start of the next.
auto stretches_of(const TimesBySize& times) {
  std::vector<std::pair<std::string, std::vector<Series::Point>>> stretches;
  for (const auto& [bytes, choices] : times) {
    const auto& [choice, time] = *choices.begin();
    const Series::Point point{static_cast<double>(bytes), time.count()};
    if (!stretches.empty()) stretches.back().second.push_back(point);
    if (stretches.empty() || stretches.back().first != choice)
      stretches.emplace_back(choice, std::vector{point});
  }
  return stretches;
}

/// The outline of the ranges that `rows` have at the sizes that are drawn: along their low ends,
/// and back along their high ones. With a `choice`, of its rows alone.
std::vector<Series::Point> range_outline(std::span<const tuner::Measurement> rows,
                                         const TimesBySize& drawn, std::string_view choice) {
  std::map<std::uint64_t, std::pair<Time, Time>> ranges;
  for (const tuner::Measurement& row : rows) {
    if (row.range && drawn.contains(row.bytes.count) &&
        (choice.empty() || tuner::choice_name(row) == choice)) {
      const auto known = ranges.try_emplace(row.bytes.count, *row.range).first;
      known->second = std::min(known->second, *row.range);
    }
  }
  std::vector<Series::Point> outline(2 * ranges.size());
  for (std::size_t i = 0; const auto& [bytes, range] : ranges) {
    outline[i] = {static_cast<double>(bytes), range.first.count()};
    outline[outline.size() - ++i] = {static_cast<double>(bytes), range.second.count()};
  }
  return outline;
}

std::vector<Series> as_bandwidth(std::vector<Series> traces, double factor) {
  for (Series& trace : traces) {
    for (Series::Point& point : trace.points) point.y = point.x / point.y / 1e3 * factor;
  }
  return traces;
}

}  // namespace

void Report::curves(const std::vector<Layer>& layers) {
  std::map<std::tuple<Collective, int, int>, std::vector<std::vector<tuner::Measurement>>> jobs;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const tuner::Measurement& row : layers[i].rows) {
      if (!drawable(row)) continue;
      const auto key = std::tuple(row.collective, row.nodes, row.ranks);
      jobs.try_emplace(key, layers.size()).first->second[i].push_back(row);
    }
  }
  std::size_t drawn = 0;
  for (const auto& [key, rows] : jobs) {
    if (drawn++ == kMostJobsDrawn) {
      return paragraph(fmt::format("{} more jobs are not drawn.", jobs.size() - kMostJobsDrawn));
    }
    std::vector<Layer> present;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (!rows[i].empty()) present.push_back({layers[i].name, rows[i], layers[i].stroke});
    }
    job_curves(present);
  }
}

void Report::job_curves(const std::vector<Layer>& layers) {
  std::vector<Series> traces;
  std::vector<Series> keys;
  std::vector<WinnerStrip> strips;
  for (const Layer& layer : layers) {
    const TimesBySize times = times_by_size(layer.rows);
    std::map<std::string, std::vector<Series::Point>> by_choice;
    std::size_t points_in_all = 0;
    for (const auto& [bytes, choices] : times) {
      for (const auto& [choice, time] : choices) {
        by_choice[choice].push_back({static_cast<double>(bytes), time.count()});
        ++points_in_all;
      }
    }
    // Where the choice changes with the size, one line changes its colour with it.
    const bool selected = by_choice.size() > 1 && points_in_all == times.size();
    const auto shade = [&](std::string_view choice) {
      std::vector<Series::Point> outline = range_outline(layer.rows, times, choice);
      if (!outline.empty())
        traces.insert(traces.begin(),
                      {"80% range", "plain", layer.stroke, std::move(outline), true});
    };
    if (selected) {
      shade("");
    } else {
      for (const auto& [choice, points] : by_choice) shade(choice);
    }
    if (selected && layer.stroke != Layer::Stroke::dots) {
      for (auto& [choice, points] : stretches_of(times))
        traces.push_back({choice, colour(choice), layer.stroke, std::move(points)});
    } else {
      for (const auto& [choice, points] : by_choice)
        traces.push_back({choice, colour(choice), layer.stroke, points});
    }
    if (layers.size() > 1) keys.push_back({layer.name, "plain", layer.stroke});
    if (by_choice.size() > 1) strips.push_back({layer.name, winner_bands(times)});
  }
  traces.insert(traces.end(), keys.begin(), keys.end());

  const tuner::Measurement& job = layers[0].rows[0];
  heading(job_name(job));
  body_ += chart("Time, by size in bytes", Scale::bytes, Scale::microseconds, traces);
  body_ += job.ranks == 1 ? chart("Algorithm bandwidth, GB/s", Scale::bytes, Scale::gb_per_s,
                                  as_bandwidth(traces, 1))
                          : chart("Bus bandwidth, GB/s", Scale::bytes, Scale::gb_per_s,
                                  as_bandwidth(traces, bus_factor(job.collective, job.ranks)));
  winners("Winner by size", strips);
}

void Report::measured_against_predicted(std::span<const tuner::Measurement> rows,
                                        std::span<const Time> predicted) {
  std::map<std::string, Series> by_choice;
  std::vector<double> errors;
  const std::size_t stride = (rows.size() / kMostCloudPoints) + 1;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!drawable(rows[i]) || !(predicted[i] > Time{0} && predicted[i] < Time{HUGE_VAL})) continue;
    errors.push_back(std::abs((predicted[i] / rows[i].time) - 1));
    if (i % stride != 0) continue;
    by_choice[tuner::choice_name(rows[i])].points.push_back(
        {rows[i].time.count(), predicted[i].count()});
  }
  if (errors.empty()) return;
  std::vector<Series> traces;
  traces.reserve(by_choice.size());
  for (const auto& [choice, trace] : by_choice) {
    traces.push_back({choice, colour(choice), Layer::Stroke::dots, trace.points});
  }
  body_ += chart("Predicted time (up) against measured (across)", Scale::microseconds,
                 Scale::microseconds, traces);

  std::vector<Share> shares;
  for (const int percent : {2, 5, 10, 25, 50, 100}) {
    const auto within = std::ranges::count_if(errors, [&](double e) { return e * 100 <= percent; });
    shares.push_back({fmt::format("within {}%", percent),
                      static_cast<double>(within) / static_cast<double>(errors.size()),
                      fmt::format("{} rows", within)});
  }
  body_ += card("Error of the prediction", share_table(shares), false);
}

}  // namespace lockstep::report
