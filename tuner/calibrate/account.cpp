#include "tuner/calibrate/account.hpp"

#include <algorithm>
#include <cmath>

#include "base/plural.hpp"
#include "model/machine/range_text.hpp"
#include "tuner/data/statistics.hpp"

namespace lockstep::tuner {
namespace {

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

ErrorSummary errors_of(const Calibration& calibration, bool left_out) {
  std::vector<Residual> some = calibration.residuals;
  std::erase_if(some, [&](const Residual& residual) { return residual.left_out != left_out; });
  return summarise(some);
}

std::string evidence_for(const Estimate& estimate) {
  switch (estimate.evidence) {
    case Evidence::none: return "no data";
    case Evidence::copies: return "timed copies";
    case Evidence::chosen: return "chosen";
    case Evidence::held: return "held";
    default:
      return fmt::format("+-{:.0f}%{}", 100 * estimate.uncertainty,
                         estimate.evidence == Evidence::weak ? ", undetermined" : "");
  }
}

std::vector<std::vector<std::string>> parameter_rows(const Calibration& calibration) {
  std::vector<std::vector<std::string>> rows;
  for (const Estimate& estimate : calibration.estimates) {
    const std::string before = fmt::format("{:.4g}", estimate.before);
    const std::string after = fmt::format("{:.4g}", estimate.after);
    if (estimate.evidence == Evidence::none &&
        std::abs(estimate.after - estimate.before) <= estimate.before / 100)
      continue;
    rows.push_back({estimate.parameter->name, before, after, evidence_for(estimate)});
  }
  return rows;
}

/// The parameters with that evidence. "*.KEY" stands for KEY of every protocol, and "P.*" for all
/// of one protocol's.
std::vector<std::string> names_with(const Calibration& calibration, Evidence evidence) {
  const auto holds_for_all = [&](const auto& in_group) {
    return std::ranges::all_of(calibration.estimates, [&](const Estimate& other) {
      return !in_group(*other.parameter) || other.evidence == evidence;
    });
  };
  std::vector<std::string> names;
  for (const Estimate& estimate : calibration.estimates) {
    if (estimate.evidence != evidence) continue;
    std::string name = estimate.parameter->name;
    if (const std::optional<Protocol> protocol = estimate.parameter->protocol) {
      const std::string key = name.substr(name.find('.'));
      if (holds_for_all([&](const Parameter& p) { return p.protocol == protocol; })) {
        name = fmt::format("{}.*", *protocol);
      } else if (holds_for_all([&](const Parameter& p) { return p.name.ends_with(key); })) {
        name = "*" + key;
      }
    }
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return names;
}

std::string stock_line(const StockSetup& setup) {
  return fmt::format("the rows are read as those of {}{}{}{}{}", setup.library,
                     setup.amd_cpu ? ", on AMD CPUs" : "",
                     setup.network_ll128 ? "" : ", without LL128 between nodes",
                     setup.nics > 0 ? ", with up to " + counted(setup.nics, "NIC") : "",
                     setup.nic_rate > Rate{} ? fmt::format(", which rates a NIC at {:.3g} GB/s",
                                                           setup.nic_rate.gb_per_s())
                                             : "");
}

/// Nothing if no row was left out.
std::optional<std::string> coverage_line(const Calibration& calibration) {
  std::vector<double> widths;
  double inside = 0;
  for (const Residual& residual : calibration.residuals) {
    if (!residual.left_out) continue;
    widths.push_back(residual.range.high / residual.range.low);
    inside += residual.in_range() ? 1 : 0;
  }
  if (widths.empty()) return std::nullopt;
  return fmt::format("{} of those lie in their 80% range, whose median width is {:.2f} times",
                     percent(inside / static_cast<double>(widths.size())), low_median(widths));
}

std::string advice_line(const Advice& advice) {
  return fmt::format(
      "to narrow the ranges most, measure next: {}, {} choice. Their mean width up to {} would go "
      "from {:.2f} to {:.2f} times",
      job_name(advice.sweep), choice_name(advice.sweep), counted(advice.most_nodes, "node"),
      advice.width_now, advice.width_then);
}

}  // namespace

std::vector<std::span<const Residual>> sweeps_of(const Calibration& calibration) {
  const auto sweep = [](const Residual& residual) {
    return std::tuple(job_name(residual.row), choice_name(residual.row), residual.row.channels,
                      residual.left_out);
  };
  std::vector<std::span<const Residual>> sweeps;
  for (auto first = calibration.residuals.begin(); first != calibration.residuals.end();) {
    const auto last = std::find_if(first, calibration.residuals.end(), [&](const Residual& other) {
      return sweep(other) != sweep(*first);
    });
    sweeps.emplace_back(first, last);
    first = last;
  }
  return sweeps;
}

std::vector<std::string> parameter_lines(const Calibration& calibration) {
  constexpr std::string_view kLine = "{:<30} {:>9} {:>9}  {}";
  std::vector<std::string> lines{fmt::format(kLine, "parameter", "before", "after", "evidence")};
  for (const std::vector<std::string>& row : parameter_rows(calibration)) {
    lines.push_back(fmt::format(kLine, row[0], row[1], row[2], row[3]));
  }
  return lines;
}

std::vector<std::string> conclusions(const Calibration& calibration) {
  std::vector<std::string> lines;
  for (const auto& [evidence, why] : {std::pair{Evidence::none, "no row depends on them"},
                                      {Evidence::weak, "others can stand in for them"}}) {
    const std::vector<std::string> names = names_with(calibration, evidence);
    if (!names.empty())
      lines.push_back(fmt::format("undetermined, as {}: {}", why, fmt::join(names, " ")));
  }
  if (const std::optional<CalibratedRange>& range = calibration.machine.calibrated) {
    lines.push_back("calibrated range: " + range_text(*range));
  }
  if (calibration.machine.accuracy.stock && !calibration.residuals.empty())
    lines.push_back(stock_line(calibration.machine.stock));
  if (const Machine& machine = calibration.machine;
      machine.stock.nics > 0 && machine.stock.nics < std::ssize(machine.nics)) {
    lines.push_back(
        fmt::format("predictions of Lockstep use all {} NICs: if a node has fewer, start from a "
                    "machine that says so",
                    machine.nics.size()));
  }
  for (const bool left_out : {false, true}) {
    const ErrorSummary errors = errors_of(calibration, left_out);
    if (errors.points == 0) continue;
    lines.push_back(fmt::format("{}: {}, median error {}, 90th percentile {}, worst {}",
                                left_out ? "left out" : "fitted", counted(errors.points, "point"),
                                percent(errors.median), percent(errors.p90),
                                percent(errors.worst)));
  }
  if (const std::optional<std::string> line = coverage_line(calibration)) lines.push_back(*line);
  if (calibration.advice) lines.push_back(advice_line(*calibration.advice));
  return lines;
}

report::Report report_on(const Calibration& calibration) {
  report::Report report("Calibration of " + calibration.machine.name, calibration.machine.source);
  std::vector<report::Report::Figure> figures;
  for (const bool left_out : {false, true}) {
    const ErrorSummary errors = errors_of(calibration, left_out);
    if (errors.points == 0) continue;
    const std::string which = counted(errors.points, left_out ? "left-out point" : "fitted point");
    figures.push_back({"median error of " + which, percent(errors.median)});
    figures.push_back({"90th percentile of " + which, percent(errors.p90)});
  }
  report.figures(figures);
  report.notes("What the data settle, and what they leave open", conclusions(calibration));
  report.notes("Notes on the data", calibration.notes);

  std::vector<Measurement> measured;
  std::vector<Measurement> predicted;
  std::vector<Time> times;
  for (const Residual& residual : calibration.residuals) {
    measured.push_back(residual.row);
    predicted.push_back(residual.row);
    predicted.back().time = residual.predicted;
    predicted.back().range = {residual.predicted * residual.range.low,
                              residual.predicted * residual.range.high};
    predicted.back().origin = Origin::simulated;
    times.push_back(residual.predicted);
  }
  if (!measured.empty()) {
    report.measured_against_predicted(measured, times);
    report.curves({{"measured", measured, report::Layer::Stroke::dots}, {"predicted", predicted}});
  }
  report.heading("Parameters");
  report.table({"parameter", "before", "after", "evidence"}, parameter_rows(calibration));
  return report;
}

}  // namespace lockstep::tuner
