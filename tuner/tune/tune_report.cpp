#include "tuner/tune/tune_report.hpp"

#include <algorithm>
#include <cmath>

#include "tuner/tune/estimate.hpp"

namespace lockstep::tuner {
namespace {

constexpr double kLargeResidual = 1.2;

std::string signed_percent(double ratio) { return fmt::format("{:+.1f}%", (ratio - 1) * 100); }

std::string ratio_text(const std::optional<RatioSummary>& ratio) {
  if (!ratio) return "";
  return fmt::format("{} ({} at {})", signed_percent(ratio->mean), signed_percent(ratio->worst),
                     readable(ratio->worst_at));
}

void plot_residuals(report::Report& report, std::span<const Measurement> rows,
                    const Machine& machine) {
  std::map<JobShape, JobModel> models;
  std::vector<Measurement> priced;
  std::vector<Time> predicted;
  for (const Measurement& row : rows) {
    const JobShape job{row.collective, row.nodes, row.ranks};
    const JobModel& model = models.try_emplace(job, &machine, job).first->second;
    if (const std::optional<double> time = model.log_time(Arm::of(row), row.bytes)) {
      priced.push_back(row);
      predicted.emplace_back(std::exp(*time));
    }
  }
  report.measured_against_predicted(priced, predicted);
}

}  // namespace

report::WinnerStrip strip_of(const Rule& rule) {
  report::WinnerStrip strip{rule.name};
  Bytes from = std::max(rule.min_bytes, 128_B);
  for (const Band& band : rule.bands) {
    const Bytes to = band.ceiling.bytes.value_or(std::max(32_GiB, from * 2));
    const std::string choice = band.choices == ChoiceSet{} ? "default" : describe(band.choices);
    if (from <= to) strip.bands.push_back({from, to, choice, band.predicted});
    from = std::max(from, to + 1_B);
  }
  return strip;
}

std::vector<std::string> large_residuals(const Tuning& tuning) {
  std::vector<std::string> lines;
  for (const TunedJob& tuned : tuning.jobs) {
    for (const auto& [choices, ratio] : tuned.residuals) {
      if (std::max(ratio.worst, 1 / ratio.worst) < kLargeResidual) continue;
      lines.push_back(fmt::format("residual: {}: {} takes {} against the model",
                                  job_name(tuned.job), describe(choices), ratio_text(ratio)));
    }
  }
  return lines;
}

report::Report tune_report(const Tuning& tuning, const std::string& source,
                           std::span<const Measurement> rows, const std::vector<std::string>& notes,
                           const Machine* machine) {
  report::Report report("Tuning", source);
  std::vector<report::WinnerStrip> strips;
  std::vector<std::vector<std::string>> summary;
  for (const TunedJob& tuned : tuning.jobs) {
    strips.push_back(strip_of(tuned.rule));
    if (!tuned.measured) continue;
    summary.push_back({job_name(tuned.job), ratio_text(tuned.gain), ratio_text(tuned.loss),
                       ratio_text(tuned.loss_at_unseen_sizes),
                       ratio_text(tuned.loss_at_unseen_nodes)});
  }
  report.winners("The table's choice by size", strips);
  report.paragraph(
      "Each figure is a geometric mean over the measured sizes, then the largest at one size.");
  report.table({"Job", "Gain over the default", "Loss to the best choice", "Loss at sizes left out",
                "Loss with the job left out"},
               summary);
  report.notes("Notes on the data", notes);
  report.notes("Notes on the fit", tuning.notes);
  report.notes("Far from the model", large_residuals(tuning));
  if (machine != nullptr) plot_residuals(report, rows, *machine);
  report.curves({{"", rows}});
  return report;
}

}  // namespace lockstep::tuner
