#include "tuner/calibrate/observations.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "model/algorithms/planner.hpp"
#include "tuner/select/job.hpp"
#include "tuner/stock/library.hpp"

namespace lockstep::tuner {
namespace {

/// A row that says how it ran is better evidence than one that leaves it to be guessed.
constexpr double kGuessedWeight = 0.5;
/// Sends and receives say nothing of the library's tuning model, and can be slow for reasons that
/// the cost model lacks. They must not decide how the rings and trees beside them are read.
constexpr double kMessagesWeight = 0.25;
/// The most that the rows of one job shape weigh together.
constexpr double kWeightOfShape = 100;

auto point_key(const Measurement& row) {
  return std::tuple(row.nodes, row.ranks, row.collective, row.algorithm, row.foreign_algorithm,
                    row.variant, row.protocol, row.channels, row.bytes.count);
}

/// What the library chooses when it is held to all that the row states.
Choice choice_behind(const Topology& job, const Measurement& row, Call call, bool stock) {
  if (!stock && row.choice()) return *row.choice();
  JobOptions forced{.algorithms = row.foreign_algorithm, .stock = stock};
  if (row.algorithm)
    forced.algorithms =
        row.variant != Variant::none ? name_of(row.variant) : name_of(*row.algorithm);
  if (row.protocol) forced.protocols = name_of(*row.protocol);
  if (row.channels > 0) forced.channels = row.channels;
  try {
    // Of a ring of sends, the slowest is the one that leaves the node.
    const Rank last = job.members(0).back();
    if (is_point_to_point(call.collective))
      call = benchmark_call(row.collective, row.bytes, call.type, job.ranks(), last);
    return Selector(job, forced.applied_to({})).select(call, last);
  } catch (const BadInput&) {
    if (!row.choice()) throw;
    return *row.choice();  // one of Lockstep's rows, among the other library's
  }
}

}  // namespace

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

void Observer::place(const Machine& machine, const Measurement& row,
                     std::optional<Topology>& job) const {
  if (job && job->ranks() == row.ranks && job->nodes() == row.nodes) return;
  std::vector<int> layout(row.nodes, row.ranks / row.nodes);
  for (int node = 0; node < row.ranks % row.nodes; ++node) ++layout[node];
  const Topology shape(machine, place_in_order(machine, layout));
  job = stock_ ? as_stock(shape, {.stock = true}) : shape;
}

Observation Observer::observation_of(const Topology& job, const Measurement& row) {
  const Call call =
      benchmark_call(row.collective, row.bytes, DataType::uint8, job.ranks(), Rank{0});
  const Choice choice = choice_behind(job, row, call, stock_);
  const std::optional<StockSlicing>& slicing = job.capabilities().stock;
  const std::size_t nics = job.machine().nics.size();
  std::vector<Known>& known = known_[{row.nodes, row.ranks, row.collective, row.bytes}];
  for (const Known& earlier : known) {
    if (earlier.choice == choice && earlier.slicing == slicing && earlier.nics == nics)
      return {row, choice, earlier.demand};
  }
  if (const std::optional<std::string> why = obstacle(job, call, choice))
    throw BadInput("{}", *why);
  known.push_back({choice, slicing, nics, Demand(job, call, choice)});
  return {row, choice, known.back().demand};
}

/// A benchmark's root starts its next call while the last is still on its way, so the log gives
/// the rate of calls rather than the time of one. The two agree only where bandwidth decides both.
bool Observer::hides_latency(const Topology& job, const Observation& observation) {
  Measurement twice = observation.row;
  if (!has_root(twice.collective) || twice.origin == Origin::simulated) return false;
  twice.bytes = least(twice.bytes * 2, kMaxBytes);
  const Performance& performance = job.machine().performance;
  return observation_of(job, twice).demand.time(performance) <
         1.9 * observation.demand.time(performance);
}

std::vector<Observation> Observer::observe(const Machine& machine,
                                           std::span<const Measurement> rows,
                                           std::vector<std::string>& notes) {
  std::vector<Observation> observations;
  std::map<std::string, std::vector<const Measurement*>> unused;
  std::optional<Topology> job;
  for (const Measurement& row : rows) {
    try {
      if (row.ranks == 1) throw BadInput("one rank sends nothing");
      place(machine, row, job);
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

std::vector<Observation> Observer::observe_again(const Machine& machine,
                                                 std::vector<Observation> observations) {
  std::optional<Topology> job;
  for (Observation& observation : observations) {
    place(machine, observation.row, job);
    const double weight = observation.weight;
    observation = observation_of(*job, observation.row);
    observation.weight = weight;
  }
  return observations;
}

void weigh(std::span<Observation> observations, bool seeks_setup) {
  const auto shape = [](const Measurement& row) { return std::pair(row.nodes, row.ranks); };
  std::set<std::pair<int, int>> has_forced_rows;
  bool only_messages = true;
  for (const Observation& observation : observations) {
    only_messages &= !is_stock(observation.row.collective);
    if (observation.row.choice()) has_forced_rows.insert(shape(observation.row));
  }
  std::map<std::pair<int, int>, double> totals;
  for (Observation& observation : observations) {
    const Measurement& row = observation.row;
    const bool guessed = !row.algorithm && has_forced_rows.contains(shape(row));
    observation.weight = guessed ? kGuessedWeight : 1;
    if (seeks_setup && !is_stock(row.collective) && !only_messages)
      observation.weight *= kMessagesWeight;
    totals[shape(row)] += observation.weight;
  }
  for (Observation& observation : observations) {
    const Measurement& row = observation.row;
    observation.weight *= std::min(kWeightOfShape / totals[shape(row)], 1.0) * std::sqrt(row.nodes);
  }
}

}  // namespace lockstep::tuner
