#include "tuner/calibrate/uncertainty.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tuner/calibrate/objective.hpp"
#include "tuner/data/statistics.hpp"

namespace lockstep::tuner {
namespace {

/// A residual is kept within this factor of the median of itself and the sizes on either side, so
/// that a lone spike is not handed on to other jobs.
constexpr double kLargestSpike = 1.15;
constexpr double kLeastScatter = 0.02;
/// The normal distribution has 80% within this many standard deviations.
constexpr double kDeviationsOf80 = 1.2816;
constexpr std::array kTypicalSizes{1_KiB, 64_KiB, 4_MiB, 256_MiB};

auto sweep_key(const Measurement& row) {
  return std::tuple(row.nodes, row.ranks, row.collective, choice_name(row));
}

/// A call that nobody need have measured, and how its time depends on the parameters.
struct Probe {
  Observation observation;
  std::vector<double> slopes;
};

using Covariance = std::vector<double>;

std::vector<double> times(const Covariance& covariance, const std::vector<double>& slopes) {
  std::vector<double> product(slopes.size());
  for (auto row = covariance.begin(); double& entry : product) {
    entry = std::inner_product(slopes.begin(), slopes.end(), row, 0.0);
    row += std::ssize(slopes);
  }
  return product;
}

double variance_of(const Probe& probe, const Covariance& covariance) {
  const std::vector<double> product = times(covariance, probe.slopes);
  return std::max(std::inner_product(product.begin(), product.end(), probe.slopes.begin(), 0.0),
                  0.0);
}

/// The covariance once the probe has been measured, give or take `scatter`.
Covariance knowing(const Probe& probe, Covariance covariance, double scatter) {
  const std::vector<double> product = times(covariance, probe.slopes);
  const double total = variance_of(probe, covariance) + scatter * scatter;
  for (std::size_t i = 0; i < covariance.size(); ++i)
    covariance[i] -= product[i / product.size()] * product[i % product.size()] / total;
  return covariance;
}

/// Sweeps of the default choice and of each forced ring and tree, on one node, on two, on as many
/// as were measured and on twice as many.
std::vector<Probe> typical_calls(const Machine& machine, const Fit& fitted, Observer& observer,
                                 const Measurement& largest) {
  const int each = largest.ranks / largest.nodes;
  std::vector<Measurement> rows;
  for (const int nodes : std::set{1, 2, largest.nodes, 2 * largest.nodes}) {
    Measurement row{.time = Time{1}, .ranks = nodes * each, .nodes = nodes};
    const auto add_sweep = [&] {
      for (const Bytes bytes : kTypicalSizes) rows.emplace_back(row).bytes = bytes;
    };
    add_sweep();
    if (nodes > std::max(largest.nodes, 2)) continue;
    for (const Algorithm algorithm : {Algorithm::ring, Algorithm::tree}) {
      for (const Protocol protocol : every<Protocol>()) {
        row.set_choice({algorithm, protocol});
        add_sweep();
      }
    }
  }
  std::vector<std::string> cannot_run;
  const std::vector<Observation> observations = observer.observe(machine, rows, cannot_run);
  std::vector<const Parameter*> free(fitted.estimates.size());
  std::ranges::transform(fitted.estimates, free.begin(), &Estimate::parameter);
  const auto slopes =
      Objective(machine.performance, free, observations).slopes(Shifts(free.size()));
  std::vector<Probe> probes;
  probes.reserve(slopes.size());
  for (std::size_t i = 0; i < slopes.size(); ++i) probes.push_back({observations[i], slopes[i]});
  return probes;
}

void set_fit_spreads(Accuracy& accuracy, std::span<const Probe> probes,
                     const Covariance& covariance) {
  std::map<std::pair<bool, Protocol>, std::vector<double>> variances;
  for (const Probe& probe : probes) {
    const Observation& call = probe.observation;
    variances[{call.row.nodes == 1, call.choice.protocol}].push_back(
        variance_of(probe, covariance));
  }
  for (const auto& [kind, all] : variances) {
    const auto [one_node, protocol] = kind;
    (one_node ? accuracy.fit_on_one_node : accuracy.fit_on_network)[protocol] =
        std::sqrt(low_median(all));
  }
}

/// The geometric mean of high over low, for the probes of the default choice. Whoever measured
/// several nodes wants to predict several, so one node then does not count. The probes reach twice
/// the nodes that were measured.
double mean_width(const Machine& machine, std::span<const Probe> probes) {
  double sum = 0;
  int count = 0;
  for (const Probe& probe : probes) {
    const Measurement& row = probe.observation.row;
    if (row.algorithm || (row.nodes == 1 && probes.back().observation.row.nodes > 2)) continue;
    const Range range =
        outlook_for(machine, probe.observation.point(), machine.accuracy.stock).range;
    sum += std::log(range.high / range.low);
    ++count;
  }
  return std::exp(sum / std::max(count, 1));
}

/// The machine as it would be if `sweep` were measured, and were as far off as the rest.
Machine after_measuring(Machine machine, std::span<const Probe> sweep,
                        std::span<const Probe> probes, Covariance covariance) {
  Accuracy& accuracy = machine.accuracy;
  CalibratedRange& range = machine.calibrated.value();
  std::vector<ResidualPoint> residuals = *accuracy.residuals;
  for (const Probe& probe : sweep) {
    const CallPoint call = probe.observation.point();
    covariance = knowing(probe, std::move(covariance), accuracy.scatter);
    residuals.push_back({call, std::exp(accuracy.scatter)});
    range.min_bytes = least(range.min_bytes, call.bytes);
    range.max_bytes = std::max(range.max_bytes, call.bytes);
    range.min_nodes = std::min(range.min_nodes, call.nodes);
    range.max_nodes = std::max(range.max_nodes, call.nodes);
  }
  accuracy.residuals = std::make_shared<const std::vector<ResidualPoint>>(std::move(residuals));
  set_fit_spreads(accuracy, probes, covariance);
  return machine;
}

}  // namespace

void record_residuals(Machine& machine, std::span<const Observation> observations) {
  std::vector<double> ratios;
  std::vector<double> errors;
  std::map<std::pair<decltype(sweep_key({})), Bytes>, int> rows_at;
  for (const Observation& observation : observations) {
    ratios.push_back(observation.row.time / observation.demand.time(machine.performance));
    errors.push_back(std::abs(std::log(ratios.back())));
    ++rows_at[{sweep_key(observation.row), observation.row.bytes}];
  }
  std::ranges::sort(errors);
  machine.accuracy.scatter =
      std::max(errors[errors.size() * 4 / 5] / kDeviationsOf80, kLeastScatter);

  std::vector<ResidualPoint> points;
  for (std::size_t i = 0; i < observations.size(); ++i) {
    const Measurement& row = observations[i].row;
    // A correction does not know the channels, so a sweep over them has none to give.
    if (row.channels > 0 && rows_at[{sweep_key(row), row.bytes}] > 1) continue;
    const auto beside = [&](std::size_t other) {
      return other < ratios.size() && sweep_key(observations[other].row) == sweep_key(row)
                 ? ratios[other]
                 : ratios[i];
    };
    const double usual = low_median<double>({beside(i - 1), ratios[i], beside(i + 1)});
    points.push_back({observations[i].point(),
                      std::clamp(ratios[i], usual / kLargestSpike, usual * kLargestSpike)});
  }
  machine.accuracy.residuals =
      std::make_shared<const std::vector<ResidualPoint>>(std::move(points));
}

std::optional<Advice> record_fit_uncertainty(Machine& machine, const Fit& fitted,
                                             Observer& observer, const Measurement& largest) {
  const std::vector<Probe> probes = typical_calls(machine, fitted, observer, largest);
  set_fit_spreads(machine.accuracy, probes, fitted.covariance);
  const double now = mean_width(machine, probes);
  std::optional<Advice> best;
  for (auto first = probes.begin(); first != probes.end();) {
    const Measurement& row = first->observation.row;
    const auto last = std::find_if(first, probes.end(), [&](const Probe& probe) {
      return sweep_key(probe.observation.row) != sweep_key(row);
    });
    const double then =
        mean_width(after_measuring(machine, {first, last}, probes, fitted.covariance), probes);
    if (then < (best ? best->width_then : now))
      best = Advice{row, probes.back().observation.row.nodes, now, then};
    first = last;
  }
  return best;
}

}  // namespace lockstep::tuner
