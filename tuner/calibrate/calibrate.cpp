#include "tuner/calibrate/calibrate.hpp"

#include <algorithm>
#include <cmath>

#include "tuner/calibrate/fit.hpp"
#include "tuner/calibrate/link_rates.hpp"
#include "tuner/calibrate/uncertainty.hpp"
#include "tuner/data/outliers.hpp"
#include "tuner/stock/library.hpp"

namespace lockstep::tuner {
namespace {

/// A collective shows a link's rate only times a protocol's efficiency, so of the rates that all
/// protocols share only the GPU link's may move, and little.
std::vector<const Parameter*> free_parameters(std::span<const std::string> taken,
                                              std::span<const std::string> held) {
  for (const std::string& name : held) {
    if (name == kStockSetup || name == kStockVersion ||
        std::ranges::count(parameters(), name, &Parameter::name) > 0)
      continue;
    throw BadInput(
        "cannot hold '{}': expected stock, stock.library, or a key of [performance], such as "
        "simple.lane_gb_per_s",
        name);
  }
  std::vector<const Parameter*> free;
  for (const Parameter& parameter : parameters()) {
    if (parameter.fitted && parameter.quantity != Quantity::count &&
        std::ranges::count(taken, parameter.name) + std::ranges::count(held, parameter.name) == 0)
      free.push_back(&parameter);
  }
  return free;
}

void note_flagged(std::span<const Flagged> flagged, std::vector<std::string>& notes) {
  constexpr std::size_t kMostNamed = 20;
  for (const Flagged& row : flagged.first(std::min(flagged.size(), kMostNamed))) {
    notes.push_back(row.message() + "; left out");
  }
  if (flagged.size() <= kMostNamed) return;
  notes.push_back(
      fmt::format("{} more rows are left out. If these logs had forced choices, say which with "
                  "`lockstep import --algo --proto`: otherwise they count as repeats of one sweep",
                  flagged.size() - kMostNamed));
}

std::vector<Measurement> thinned(std::vector<Measurement> points, std::vector<std::string>& notes) {
  if (points.size() <= kMaxFittedPoints) return points;
  notes.push_back(fmt::format("using {} of {} distinct points, evenly spaced", kMaxFittedPoints,
                              points.size()));
  std::vector<Measurement> some;
  some.reserve(kMaxFittedPoints);
  for (std::size_t i = 0; i < kMaxFittedPoints; ++i) {
    some.push_back(points[i * (points.size() - 1) / (kMaxFittedPoints - 1)]);
  }
  return some;
}

CalibratedRange range_of(std::span<const Observation> observations) {
  const auto [small, large] = std::ranges::minmax_element(
      observations, {}, [](const Observation& o) { return o.row.bytes.count; });
  const auto [few, many] = std::ranges::minmax_element(
      observations, {}, [](const Observation& o) { return o.row.ranks; });
  const auto [narrow, wide] = std::ranges::minmax_element(
      observations, {}, [](const Observation& o) { return o.row.nodes; });
  return {small->row.bytes, large->row.bytes,  few->row.ranks,
          many->row.ranks,  narrow->row.nodes, wide->row.nodes};
}

/// `bench` and `sim` state the whole choice of each row, and the logs of other libraries do not.
bool are_stock(const Machine& machine, std::span<const Measurement> rows) {
  return !stock_libraries_for(machine.capabilities.arch).empty() &&
         std::ranges::any_of(rows, [](const Measurement& row) {
           return !row.algorithm || !row.protocol ||
                  (row.channels == 0 && row.origin == Origin::measured);
         });
}

/// The fit has found the launch under a graph. The eager one goes back to what it was.
void split_launch(Performance& performance, Time eager) {
  const Time replayed = performance.launch;
  performance.launch = std::max(eager, replayed);
  constexpr double kLeastShare = 1e-3;
  performance.graph_launch =
      performance.launch > Time{} ? std::max(replayed / performance.launch, kLeastShare) : 1;
}

std::vector<Estimate> all_estimates(const Machine& start, const Machine& machine,
                                    std::span<const Estimate> fitted,
                                    std::span<const Parameter* const> free,
                                    std::span<const std::string> taken) {
  std::vector<Estimate> all;
  for (const Parameter& parameter : parameters()) {
    const auto found = std::ranges::find(fitted, &parameter, &Estimate::parameter);
    Estimate estimate = found != fitted.end() ? *found : Estimate{&parameter};
    estimate.before = parameter.get(start.performance);
    estimate.after = parameter.get(machine.performance);
    if (std::ranges::count(free, &parameter) == 0)
      estimate.evidence = estimate.after == estimate.before ? Evidence::held : Evidence::chosen;
    if (std::ranges::count(taken, parameter.name) > 0) estimate.evidence = Evidence::copies;
    all.push_back(estimate);
  }
  return all;
}

Residual residual_of(const Machine& machine, const Observation& observation, bool left_out) {
  const auto [correction, range, unfitted] =
      outlook_for(machine, observation.point(), machine.accuracy.stock);
  const Time modelled = observation.demand.time(machine.performance);
  if (left_out) return {observation.row, modelled * correction, true, observation.choice, range};
  return {observation.row,
          modelled,
          false,
          observation.choice,
          {range.low * correction, range.high * correction}};
}

}  // namespace

Calibration calibrate(const Machine& start, const Dataset& data,
                      const CalibrationOptions& options) {
  Calibration result{start};
  Machine& machine = result.machine;
  machine.performance.metered.reset();  // measurements replace estimates
  const std::vector<std::string> taken = take_link_rates(machine, data.transfers);
  if (!taken.empty())
    result.notes.push_back(fmt::format("timed copies give {}", fmt::join(taken, ", ")));
  const std::vector<const Parameter*> free = free_parameters(taken, options.held);

  FilteredRows filtered = filter_outliers(data.rows, &machine, /*keep_foreign=*/true);
  note_flagged(filtered.flagged, result.notes);
  const std::vector<Measurement> points =
      thinned(merge_repeats(std::move(filtered.kept)), result.notes);
  const auto is_left_out = [&](const Measurement& row) {
    return options.leave_out && options.leave_out(row);
  };
  const bool stock = options.stock || are_stock(machine, points);
  if (stock) machine.stock.library = stock_library(machine).name;
  if (options.graph) machine.performance.launch *= machine.performance.graph_launch;
  Observer observer(stock);
  const std::vector<Observation> usable = observer.observe(machine, points, result.notes);
  std::vector<Observation> observations = usable;
  std::erase_if(observations, [&](const Observation& o) { return is_left_out(o.row); });
  if (observations.empty() && taken.empty()) {
    throw BadInput("no row is left to fit{}{}", result.notes.empty() ? "" : ":\n  ",
                   fmt::join(result.notes, "\n  "));
  }

  Fit fitted;
  if (!observations.empty()) {
    weigh(observations, stock && std::ranges::count(options.held, kStockSetup) == 0);
    fitted = fit(machine, free, variations_of(machine, stock, observations, options.held), observer,
                 observations);
    machine.calibrated = range_of(observations);
  }
  machine.assumed = false;

  // Which path is critical depends a little on the parameters, so the fitted machine is asked anew.
  observer = Observer(stock);
  if (!observations.empty()) {
    machine.accuracy = {.stock = stock};
    record_residuals(machine, observer.observe_again(machine, observations));
    result.advice = record_fit_uncertainty(machine, fitted, observer, observations.back().row);
  }
  for (const Observation& observation : observer.observe_again(machine, usable))
    result.residuals.push_back(residual_of(machine, observation, is_left_out(observation.row)));
  if (options.graph) split_launch(machine.performance, start.performance.launch);
  result.estimates = all_estimates(start, machine, fitted.estimates, free, taken);
  return result;
}

ErrorSummary summarise(std::span<const Residual> residuals) {
  if (residuals.empty()) return {};
  std::vector<double> errors;
  std::vector<double> sizes;
  for (const Residual& residual : residuals) {
    errors.push_back(residual.error());
    sizes.push_back(std::abs(residual.error()));
  }
  std::ranges::sort(errors);
  std::ranges::sort(sizes);
  const std::size_t count = sizes.size();
  const auto middle = [&](const std::vector<double>& sorted) {
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
  };
  return {count, middle(errors), middle(sizes), sizes[(count * 9 + 9) / 10 - 1], sizes.back()};
}

}  // namespace lockstep::tuner
