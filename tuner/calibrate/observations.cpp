#include "tuner/calibrate/observations.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "model/algorithms/planner.hpp"

namespace lockstep::tuner {
namespace {

/// A row that says how it ran is better evidence than one that leaves it to be guessed.
constexpr double kGuessedWeight = 0.2;
/// The most that the rows of one job shape weigh together.
constexpr double kWeightOfShape = 100;

auto point_key(const Measurement& row) {
  return std::tuple(row.nodes, row.ranks, row.collective, row.algorithm, row.variant, row.protocol,
                    row.channels, row.bytes.count);
}

Topology job_of(const Machine& machine, const Measurement& row) {
  std::vector<int> layout(row.nodes, row.ranks / row.nodes);
  for (int node = 0; node < row.ranks % row.nodes; ++node) ++layout[node];
  return {machine, place_in_order(machine, layout)};
}

/// The choices that may have made this row. RCCL and NCCL use a ring or a tree if the collective
/// has one, and direct sends otherwise.
std::vector<Choice> choices_behind(const Measurement& row) {
  std::vector<Choice> choices = choices_for(row.collective);
  const auto is_stock = [](Choice choice) {
    return choice.algorithm == Algorithm::ring || choice.algorithm == Algorithm::tree;
  };
  const bool has_stock = std::ranges::any_of(choices, is_stock);
  std::erase_if(choices, [&](Choice choice) {
    const bool algorithm_fits = row.algorithm ? choice.algorithm == *row.algorithm
                                : has_stock   ? is_stock(choice)
                                              : choice.algorithm == Algorithm::direct;
    return !algorithm_fits || choice.protocol != row.protocol.value_or(choice.protocol) ||
           (row.variant != Variant::none && choice.variant != row.variant);
  });
  for (Choice& choice : choices) choice.channels = row.channels;
  return choices;
}

/// Throws BadInput if the row cannot have run on `job`.
Observation observation_of(const Topology& job, const Measurement& row) {
  const Call call =
      benchmark_call(row.collective, row.bytes, DataType::uint8, job.ranks(), Rank{0});
  Observation observation{row};
  std::string why = fmt::format("there is no {} {}", choice_name(row), row.collective);
  for (const Choice choice : choices_behind(row)) {
    if (std::optional<std::string> found = obstacle(job, call, choice)) {
      why = std::move(*found);
    } else {
      observation.choices.push_back({choice.protocol, Demand(job, call, choice)});
    }
  }
  if (observation.choices.empty()) throw BadInput("{}", why);
  return observation;
}

/// A benchmark's root starts its next call while the last is still on its choice, so the log gives
/// the rate of calls rather than the time of one. The two agree only where bandwidth decides both.
bool hides_latency(const Topology& job, const Observation& observation) {
  Measurement twice = observation.row;
  if (!has_root(twice.collective) || twice.origin == Origin::simulated) return false;
  twice.bytes = least(twice.bytes * 2, kMaxBytes);
  const Performance& performance = job.machine().performance;
  return observation_of(job, twice).predicted(performance) <
         1.9 * observation.predicted(performance);
}

}  // namespace

Time Observation::predicted(const Performance& performance) const {
  Time fastest = Time::max();
  for (const PossibleChoice& choice : choices)
    fastest = std::min(fastest, choice.demand.time(performance));
  return fastest;
}

std::vector<Measurement> merge_repeats(std::vector<Measurement> rows) {
  std::ranges::sort(rows, {}, [](const Measurement& row) {
    return std::tuple(point_key(row), row.time, row.origin);
  });
  std::vector<Measurement> points;
  for (auto first = rows.begin(); first != rows.end();) {
    const auto last = std::find_if(first, rows.end(), [&](const Measurement& row) {
      return point_key(row) != point_key(*first);
    });
    // Interference only adds time, so of two middle rows the quicker is the one to trust.
    points.emplace_back(first[(last - first - 1) / 2]).in_place.reset();
    first = last;
  }
  return points;
}

std::vector<Observation> observe(const Machine& machine, std::span<const Measurement> rows,
                                 std::vector<std::string>& notes) {
  std::vector<Observation> observations;
  std::map<std::string, std::vector<const Measurement*>> unused;
  std::optional<Topology> job;
  for (const Measurement& row : rows) {
    try {
      if (row.ranks == 1) throw BadInput("one rank sends nothing");
      if (!job || job->ranks() != row.ranks || job->nodes() != row.nodes)
        job = job_of(machine, row);
      Observation observation = observation_of(*job, row);
      if (hides_latency(*job, observation)) {
        throw BadInput("a benchmark overlaps its calls, which hides their latency");
      }
      observations.push_back(std::move(observation));
    } catch (const BadInput& error) {
      unused[fmt::format("{}: {}", job_name(row), error.what())].push_back(&row);
    }
  }
  for (const auto& [why, points] : unused) {
    notes.push_back(fmt::format("{}: {} points left out of {}", points.front()->source.where(),
                                points.size(), why));
  }
  return observations;
}

void weigh(std::span<Observation> observations) {
  const auto shape = [](const Measurement& row) { return std::pair(row.nodes, row.ranks); };
  std::set<std::pair<int, int>> has_forced_rows;
  for (const Observation& observation : observations) {
    if (observation.choices.size() == 1) has_forced_rows.insert(shape(observation.row));
  }
  std::map<std::pair<int, int>, double> totals;
  for (Observation& observation : observations) {
    const Measurement& row = observation.row;
    const bool guessed = !row.algorithm && has_forced_rows.contains(shape(row));
    observation.weight = guessed ? kGuessedWeight : 1;
    totals[shape(row)] += observation.weight;
  }
  for (Observation& observation : observations) {
    const Measurement& row = observation.row;
    observation.weight *= std::min(kWeightOfShape / totals[shape(row)], 1.0) * std::sqrt(row.nodes);
  }
}

}  // namespace lockstep::tuner
