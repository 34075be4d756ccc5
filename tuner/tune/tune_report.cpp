#include "tuner/tune/tune_report.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/plural.hpp"
#include "base/tokens.hpp"
#include "tuner/tune/estimate.hpp"

namespace lockstep::tuner {
namespace {

constexpr double kLargeResidual = 1.2;

std::string signed_percent(double ratio) { return fmt::format("{:+.1f}%", (ratio - 1) * 100); }

std::string ratio_text(const std::optional<RatioSummary>& ratio) {
  if (!ratio) return "";
  std::string text = fmt::format("{} ({} at {})", signed_percent(ratio->mean),
                                 signed_percent(ratio->worst), readable(ratio->worst_at));
  if (ratio->margin == 1) return text;
  return fmt::format("{}; 80% range {} to {}", text, signed_percent(ratio->mean / ratio->margin),
                     signed_percent(ratio->mean * ratio->margin));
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

/// The gain, or why there is none to tell.
void add_answer(report::Report& report, const Tuning& tuning) {
  using Tone = report::Report::Tone;
  constexpr double kLeastGain = 1.005;
  std::vector<const TunedJob*> jobs;
  for (const TunedJob& tuned : tuning.jobs) {
    if (tuned.gain) jobs.push_back(&tuned);
  }
  if (jobs.empty()) {
    return report.answer(
        fmt::format("A table for {}; its gain is not known", counted(tuning.jobs.size(), "job")),
        {"No row is of the library's default choice. Add a run that forces nothing to measure the "
         "gain, or give --machine to predict it in the table below."},
        Tone::plain);
  }
  std::ranges::sort(jobs, std::greater(), [](const TunedJob* tuned) { return tuned->gain->mean; });
  std::vector<std::string> lines;
  double log_sum = 0;
  for (const TunedJob* tuned : jobs) {
    log_sum += std::log(tuned->gain->mean);
    lines.push_back(fmt::format("{}: {} over the measured sizes, and {} at {}",
                                job_name(tuned->job), signed_percent(tuned->gain->mean),
                                signed_percent(tuned->gain->worst),
                                readable(tuned->gain->worst_at)));
  }
  if (jobs.size() < tuning.jobs.size()) {
    lines.push_back(fmt::format("The default was not measured for the other {}.",
                                counted(tuning.jobs.size() - jobs.size(), "job")));
  }
  const double mean = std::exp(log_sum / static_cast<double>(jobs.size()));
  report.answer(
      mean < kLeastGain
          ? "The table gains nothing over the default on average"
          : fmt::format("The table gains {:.1f}% in bandwidth over the default", (mean - 1) * 100),
      lines, mean < kLeastGain ? Tone::plain : Tone::good);
}

/// Each band with its exact bounds, which the drawing has no room for.
std::vector<std::string> band_lines(const Tuning& tuning) {
  std::vector<std::string> lines;
  for (const TunedJob& tuned : tuning.jobs) {
    Bytes from = tuned.rule.min_bytes;
    for (const Band& band : tuned.rule.bands) {
      lines.push_back(
          fmt::format("{}, {} bytes {}: {}{}{}", job_name(tuned.job), from,
                      band.ceiling.bytes ? fmt::format("to {}", *band.ceiling.bytes) : "and up",
                      band.forces_nothing() ? "default" : describe(band.choices),
                      band.channels > 0 ? ", " + counted(band.channels, "channel") : "",
                      band.predicted ? " (predicted)" : ""));
      from = band.ceiling.bytes.value_or(from) + 1_B;
    }
  }
  return lines;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || mentions("/._-+", std::string(1, static_cast<char>(c)));
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

std::vector<std::string> job_script_lines(const std::string& table, const std::string& plugin) {
  const std::string path = shell_word(std::filesystem::absolute(table).lexically_normal());
  if (is_toml_table(table)) return {"export LOCKSTEP_TABLE=" + path};
  return {"export NCCL_TUNER_PLUGIN=" + shell_word(plugin),
          "export NCCL_TUNER_CONFIG_FILE=" + path};
}

report::WinnerStrip strip_of(const Rule& rule) {
  report::WinnerStrip strip{rule.name};
  Bytes from = std::max(rule.min_bytes, 128_B);
  for (const Band& band : rule.bands) {
    const Bytes to = band.ceiling.bytes.value_or(std::max(32_GiB, from * 2));
    const std::string choice = band.choices == ChoiceSet{} ? "default" : describe(band.choices);
    if (from <= to) strip.bands.push_back({from, to, choice, band.predicted, band.channels});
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
                           const Machine* machine, const std::vector<std::string>& script) {
  report::Report report("Tuning", source);
  add_answer(report, tuning);
  report.code("Paste into the job script; every node must see these files", script);
  std::vector<report::WinnerStrip> strips;
  std::vector<std::vector<std::string>> summary;
  for (const TunedJob& tuned : tuning.jobs) {
    strips.push_back(strip_of(tuned.rule));
    if (!tuned.measured && !tuned.predicted_gain) continue;
    summary.push_back({job_name(tuned.job), ratio_text(tuned.gain),
                       ratio_text(tuned.predicted_gain), ratio_text(tuned.loss),
                       ratio_text(tuned.loss_at_unseen_sizes),
                       ratio_text(tuned.loss_at_unseen_nodes)});
  }
  report.winners("The table's choice by size", strips);
  report.paragraph("Each figure is a geometric mean over the sizes, then the largest at one size.");
  report.table({"Job", "Gain over the default", "Predicted gain where the default was not measured",
                "Loss to the best choice", "Loss at sizes left out", "Loss with the job left out"},
               summary);
  report.notes("The bands, with their exact bounds", band_lines(tuning));
  report.notes("Notes on the data", notes);
  report.notes("Notes on the fit", tuning.notes);
  report.notes("Far from the model", large_residuals(tuning));
  if (machine != nullptr) plot_residuals(report, rows, *machine);
  report.curves({{"", rows}});
  return report;
}

}  // namespace lockstep::tuner
