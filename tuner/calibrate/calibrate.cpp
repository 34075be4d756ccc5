#include "tuner/calibrate/calibrate.hpp"

#include <algorithm>
#include <cmath>

#include "tuner/calibrate/fit.hpp"
#include "tuner/calibrate/link_rates.hpp"
#include "tuner/data/outliers.hpp"

namespace lockstep::tuner {
namespace {

/// A collective shows a link's rate only times a protocol's efficiency, so of the rates that all
/// protocols share only the GPU link's may move, and little.
std::vector<const Parameter*> free_parameters(std::span<const std::string> taken,
                                              std::span<const std::string> held) {
  for (const std::string& name : held) {
    if (std::ranges::count(parameters(), name, &Parameter::name) > 0) continue;
    throw BadInput(
        "cannot hold '{}': expected a key of [performance], such as simple.lane_gb_per_s", name);
  }
  std::vector<const Parameter*> free;
  for (const Parameter& parameter : parameters()) {
    const bool fitted = parameter.protocol || parameter.name == "launch_us" ||
                        parameter.name == "gpu_link_gb_per_s";
    if (fitted &&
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

  FilteredRows filtered = filter_outliers(data.rows, &machine);
  note_flagged(filtered.flagged, result.notes);
  const std::vector<Measurement> points =
      thinned(merge_repeats(std::move(filtered.kept)), result.notes);
  const auto is_left_out = [&](const Measurement& row) {
    return options.leave_out && options.leave_out(row);
  };
  std::vector<Observation> observations = observe(machine, points, result.notes);
  std::erase_if(observations, [&](const Observation& o) { return is_left_out(o.row); });
  if (observations.empty() && taken.empty()) {
    throw BadInput("no row is left to fit{}{}", result.notes.empty() ? "" : ":\n  ",
                   fmt::join(result.notes, "\n  "));
  }

  std::vector<Estimate> estimates;
  if (!observations.empty()) {
    weigh(observations);
    estimates = fit(machine.performance, free, observations);
    machine.calibrated = range_of(observations);
  }
  machine.assumed = false;
  for (const Parameter& parameter : parameters()) {
    const auto found = std::ranges::find(estimates, &parameter, &Estimate::parameter);
    Estimate estimate = found != estimates.end() ? *found : Estimate{&parameter};
    if (std::ranges::count(free, &parameter) == 0) estimate.evidence = Evidence::held;
    estimate.before = parameter.get(start.performance);
    estimate.after = parameter.get(machine.performance);
    if (std::ranges::count(taken, parameter.name) > 0) estimate.evidence = Evidence::copies;
    result.estimates.push_back(estimate);
  }

  // Which path is critical depends a little on the parameters, so the fitted machine is asked anew.
  std::vector<std::string> repeated_notes;
  for (const Observation& observation : observe(machine, points, repeated_notes)) {
    result.residuals.push_back({observation.row, observation.predicted(machine.performance),
                                is_left_out(observation.row)});
  }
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
