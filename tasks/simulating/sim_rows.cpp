#include "tasks/simulating/sim_rows.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/plural.hpp"
#include "model/cost/step_timing.hpp"
#include "model/machine/range_text.hpp"
#include "tuner/data/statistics.hpp"
#include "tuner/stock/library.hpp"

namespace lockstep::tasks {
namespace {

constexpr std::array kCountedLinks{ResourceKind::gpu_link, ResourceKind::pcie, ResourceKind::nic,
                                   ResourceKind::uplink, ResourceKind::core};

std::vector<Column> sim_columns(bool with_measured, bool with_waves) {
  std::vector<Column> columns;
  if (with_measured) columns = {{"measured_us", "measured", 11}, {"error_percent", "error%", 7, 1}};
  if (with_waves) {
    columns.insert(columns.end(),
                   {{"no_waves_us", "no waves", 11}, {"wave_speedup", "speedup", 7}});
  }
  columns.insert(columns.end(), {{"busiest_percent", "busy%", 6, 1},
                                 {"busiest_link", "busiest link", 18},
                                 {"method", "method", 6},
                                 {"calibrated", ""}});
  for (const ResourceKind kind : kCountedLinks)
    columns.push_back({fmt::format("{}_bytes", kind), ""});
  columns.push_back({"settled", ""});
  columns.push_back({"step_costs", ""});
  columns.push_back({"time_low_us", "low(us)", 10});
  columns.push_back({"time_high_us", "high(us)", 10});
  return columns;
}

std::vector<report::Report::Figure> headline_figures(const std::vector<tuner::Measurement>& rows,
                                                     const std::vector<double>& errors) {
  const auto where = [](const tuner::Measurement& row) {
    return fmt::format("at {} on {} of {}", readable(row.bytes), counted(row.nodes, "node"),
                       row.gpu);
  };
  const auto bandwidth = [](const tuner::Measurement& row) {
    return row.time > Time{} ? row.bus_bandwidth().gb_per_s() : 0;
  };
  const tuner::Measurement& widest = *std::ranges::max_element(rows, {}, bandwidth);
  const tuner::Measurement& quickest =
      *std::ranges::min_element(rows, {}, &tuner::Measurement::time);
  std::vector<report::Report::Figure> figures{
      {"highest bus bandwidth, " + where(widest), fmt::format("{:.1f} GB/s", bandwidth(widest))},
      {"shortest time, " + where(quickest), fmt::format("{:.1f} µs", quickest.time.count())}};
  if (!errors.empty()) {
    figures.push_back({"median error over " + counted(errors.size(), "measured row"),
                       fmt::format("{:.1f}%", 100 * tuner::low_median(errors))});
  }
  return figures;
}

/// Newer benchmarks round each rank's block down to whole packs, and not just to whole elements.
bool is_same_size(const tuner::Measurement& simulated, Bytes measured) {
  const Collective collective = simulated.collective;
  const bool whole = collective == Collective::allreduce || collective == Collective::broadcast ||
                     collective == Collective::reduce || collective == Collective::sendrecv;
  const Bytes in_packs = round_down(simulated.bytes, kPack * simulated.ranks);
  return measured == simulated.bytes || (!whole && measured > 0_B && measured == in_packs);
}

std::string whose_times(const Machine& machine, const tuner::JobOptions& options) {
  const bool corrected = machine.accuracy.residuals && machine.accuracy.stock == options.stock;
  return fmt::format("times are those of {}{}; low to high should hold 80% of measurements",
                     options.stock ? tuner::stock_library(machine).name : "Lockstep",
                     corrected ? ", corrected by the residuals of like calls" : "");
}

}  // namespace

SimPrinter::SimPrinter(Session& session, const SimOptions& options, Collective collective,
                       std::optional<tuner::Dataset> measured)
    : session_(session),
      options_(options),
      collective_(collective),
      measured_(std::move(measured)),
      printer_(session, options.format,
               sim_columns(measured_.has_value(), collective == Collective::putsignal)) {}

/// The median of the repeats of the same job and choice, out of place if it was timed that way.
std::optional<tuner::Measurement> SimPrinter::measurement_for(const tuner::Measurement& row) const {
  std::map<bool, std::vector<Time>> times;
  for (const tuner::Measurement& other : measured_->rows) {
    if (other.collective == row.collective && is_same_size(row, other.bytes) &&
        other.ranks == row.ranks && other.nodes == row.nodes &&
        (!other.algorithm || other.algorithm == row.algorithm) &&
        (other.foreign_algorithm.empty() || other.foreign_algorithm == row.foreign_algorithm) &&
        (!other.protocol || other.protocol == row.protocol)) {
      times[other.in_place.value_or(false)].push_back(other.time);
    }
  }
  if (times.empty()) return std::nullopt;
  return tuner::Measurement{.collective = row.collective,
                            .bytes = row.bytes,
                            .time = tuner::low_median(times.begin()->second),
                            .ranks = row.ranks,
                            .nodes = row.nodes};
}

void SimPrinter::print(const Topology& topology, const sweep::SimulatedCall& row, bool ends_shape) {
  const Machine& machine = topology.machine();
  tuner::Measurement predicted{.collective = collective_,
                               .bytes = row.bytes,
                               .time = row.time,
                               .ranks = topology.ranks(),
                               .nodes = topology.nodes(),
                               .type = options_.choice.type,
                               .in_place = row.in_place,
                               .gpu = machine.name,
                               .origin = tuner::Origin::simulated};
  if (reduces(collective_)) predicted.op = options_.choice.op;
  predicted.set_choice(row.choice);
  const auto [low, high] =
      predicted.range.emplace(row.time * row.range.low, row.time * row.range.high);

  std::vector<Cell> cells(measured_ ? 2 : 0);
  if (const auto match = measured_ ? measurement_for(predicted) : std::nullopt) {
    cells = {match->time.count(), 100 * (row.time / match->time - 1)};
    matches_.push_back(*match);
    errors_.push_back(std::abs((row.time / match->time) - 1));
  }
  if (collective_ == Collective::putsignal) {
    cells.insert(cells.end(), {row.without_waves.count(), row.without_waves / row.time});
  }
  const bool calibrated = row.choice.algorithm != Algorithm::ce && machine.calibrated &&
                          machine.calibrated->covers(row.bytes, topology.ranks(), topology.nodes());
  if (!calibrated) uncalibrated_.push_back(row.bytes);
  cells.push_back(row.links.empty() ? Cell{} : 100 * row.links[0].peak_utilisation);
  cells.push_back(row.links.empty() ? Cell{} : row.links[0].busiest);
  cells.emplace_back(std::string(name_of(row.method)));
  cells.emplace_back(std::int64_t{calibrated ? 1 : 0});
  for (const ResourceKind kind : kCountedLinks) {
    const auto use = std::ranges::find(row.links, kind, &sim::LinkUse::kind);
    cells.emplace_back(static_cast<std::int64_t>(use == row.links.end() ? 0 : use->bytes.count));
  }
  cells.emplace_back(std::int64_t{row.settled ? 1 : 0});
  cells.emplace_back(std::string(machine.performance.metered ? "metered" : "fitted"));
  cells.insert(cells.end(), {low.count(), high.count()});
  printer_.print(predicted, cells);
  if (!row.settled) ++unsettled_;
  unfitted_ |= row.unfitted;
  if (row.overlapped) largest_overlapped_ = row.bytes;
  rows_.push_back(std::move(predicted));
  if (ends_shape) conclude_shape(topology, row);
}

void SimPrinter::remark_once(std::string remark) {
  if (std::ranges::count(remarks_, remark) == 0)
    printer_.remark(remarks_.emplace_back(std::move(remark)));
}

void SimPrinter::conclude_shape(const Topology& topology, const sweep::SimulatedCall& last) {
  const Machine& machine = topology.machine();
  const std::string where =
      fmt::format("{} at {}", tuner::job_name(rows_.back()), readable(last.bytes));
  printer_.remark(fmt::format("{}: {}", where, traffic_summary(last.links)));
  remark_once(step_cost_source(machine));
  remark_once(whose_times(machine, options_.choice));
  if (std::exchange(unfitted_, false)) {
    remark_once(fmt::format("some ranges are wide, since {} was fitted to no such {}{}",
                            machine.name, collective_,
                            has_root(collective_) ? ": a fit leaves out the small ones" : ""));
  }
  if (const std::optional<Bytes> largest = std::exchange(largest_overlapped_, std::nullopt)) {
    remark_once(
        fmt::format("up to {}, a time is the mean of calls in a row, which overlap as in a "
                    "benchmark: `explain` gives that of one",
                    readable(*largest)));
  }
  utilisations_.emplace_back(fmt::format("Link utilisation: {}, {}", machine.name, where),
                             last.links);
  if (const int rows = std::exchange(unsettled_, 0); rows > 0) {
    remarks_.push_back(fmt::format("{}: {}", counted(rows, "row"), kUnsettled));
    printer_.remark(remarks_.back());
  }
  if (uncalibrated_.empty()) return;
  if (last.choice.algorithm == Algorithm::ce) {
    remarks_.push_back(fmt::format("the copy engines of {} are not calibrated", machine.name));
  } else if (const std::optional<CalibratedRange>& range = machine.calibrated) {
    remarks_.push_back(fmt::format(
        "{} of these rows {} outside the range that {} is calibrated for: {}", uncalibrated_.size(),
        uncalibrated_.size() == 1 ? "is" : "are", machine.name, range_text(*range)));
  } else {
    remarks_.push_back(
        fmt::format("{} has no calibrated range: its times follow from link-level figures alone",
                    machine.name));
  }
  printer_.remark(remarks_.back());
  uncalibrated_.clear();
}

void SimPrinter::finish() const {
  if (measured_ && matches_.empty()) {
    session_.warn(
        "no measured row has the collective, size, ranks, nodes and choice of a simulated one");
  }
  if (!session_.wants_report(options_.report)) return;
  report::Report report(fmt::format("Simulated {}", collective_),
                        options_.faults.empty()
                            ? "No faults"
                            : fmt::format("Faults: {}", fmt::join(options_.faults, ", ")));
  report.figures(headline_figures(rows_, errors_));
  report.notes("What these times rest on", remarks_);
  std::map<std::string, std::vector<tuner::Measurement>> by_machine;
  for (const tuner::Measurement& row : rows_) by_machine[row.gpu].push_back(row);
  std::vector<report::Layer> layers;
  layers.reserve(by_machine.size() + 1);
  for (const auto& [name, rows] : by_machine) layers.push_back({"simulated " + name, rows});
  if (!matches_.empty()) layers.push_back({"measured", matches_, report::Layer::Stroke::dots});
  report.curves(layers);
  for (const auto& [title, links] : utilisations_) add_utilisation(report, title, links);
  session_.publish(report, options_.report);
}

}  // namespace lockstep::tasks
