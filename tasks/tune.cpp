// The task `tune`: a threshold table from measurements.
#include "tuner/tune/tune.hpp"

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "model/machine/machine_file.hpp"
#include "report/report.hpp"
#include "tasks/data_options.hpp"
#include "tasks/dataset_output.hpp"
#include "tasks/shape_options.hpp"
#include "tasks/task.hpp"
#include "tuner/data/import.hpp"
#include "tuner/data/outliers.hpp"
#include "tuner/tune/tune_report.hpp"

namespace lockstep::tasks {
namespace {

struct TuneFlags {
  std::vector<std::string> data;
  std::vector<std::string> names;
  std::optional<int> ranks_per_node;
  std::string machine;
  std::vector<int> nodes;
  std::optional<double> noise_percent;
  bool stock = false;
  std::string output;
  std::string report;
  Format format = Format::table;
};

Cell percent_cell(const std::optional<tuner::RatioSummary>& ratio,
                  double tuner::RatioSummary::* part) {
  return ratio ? Cell(((*ratio).*part - 1) * 100) : Cell();
}

void print_tuning(Session& session, const tuner::Tuning& tuning, tuner::Origin origin,
                  Format format) {
  using tuner::RatioSummary;
  const std::unique_ptr<Rows> rows =
      session.rows(format, {{"collective", "collective", 13},
                            {"nodes", "nodes", 5},
                            {"ranks", "ranks", 6},
                            {"origin", "origin", 9},
                            {"bands", "bands", 5},
                            {"loss_percent", "loss%", 6},
                            {"worst_loss_percent", "worst%", 6},
                            {"cross_validated_loss_percent", "cv-sizes%", 9},
                            {"unseen_nodes_loss_percent", "cv-nodes%", 9},
                            {"gain_percent", "gain%", 6},
                            {"best_gain_percent", "peak%", 6},
                            {"predicted_gain_percent", "unmeasured%", 11},
                            {"predicted_gain_low_percent", "low%", 6},
                            {"predicted_gain_high_percent", "high%", 6}});
  rows->remark(
      "loss against the best measured choice; cv: cross-validated loss; gain over the default, and "
      "its prediction where the default is unmeasured, with an 80% range");
  for (const tuner::TunedJob& tuned : tuning.jobs) {
    const std::optional<RatioSummary>& predicted = tuned.predicted_gain;
    const std::optional<RatioSummary>& gain = tuned.measured ? tuned.gain : predicted;
    rows->print({std::string(name_of(tuned.job.collective)), std::int64_t{tuned.job.nodes},
                 std::int64_t{tuned.job.ranks},
                 std::string(tuned.measured ? name_of(origin) : "predicted"),
                 std::ssize(tuned.rule.bands), percent_cell(tuned.loss, &RatioSummary::mean),
                 percent_cell(tuned.loss, &RatioSummary::worst),
                 percent_cell(tuned.loss_at_unseen_sizes, &RatioSummary::mean),
                 percent_cell(tuned.loss_at_unseen_nodes, &RatioSummary::mean),
                 percent_cell(gain, &RatioSummary::mean), percent_cell(gain, &RatioSummary::worst),
                 percent_cell(predicted, &RatioSummary::mean),
                 predicted ? Cell((predicted->mean / predicted->margin - 1) * 100) : Cell(),
                 predicted ? Cell((predicted->mean * predicted->margin - 1) * 100) : Cell()});
  }
  for (const std::string& line : tuner::large_residuals(tuning)) rows->remark(line);
}

/// The loader finds a bare name on its own path.
std::string plugin_path(const Session& session) {
  constexpr const char* kName = "liblockstep-tuner.so";
  std::error_code unknown;
  const std::filesystem::path path = session.given.library_folder / kName;
  return std::filesystem::exists(path, unknown) ? path.string() : kName;
}

Exit run_tune(Session& session, const TuneFlags& flags) {
  std::vector<std::string> inputs = flags.data;
  inputs.push_back(flags.machine);
  check_outputs({flags.output, flags.report}, inputs);
  const bool stock_format = !flags.output.empty() && names_stock_table(flags.output);
  tuner::TuneOptions options{.nodes = flags.nodes, .stock_only = flags.stock || stock_format};
  if (flags.noise_percent) options.noise = *flags.noise_percent / 100;
  std::optional<Machine> machine;
  if (!flags.machine.empty())
    options.machine = &machine.emplace(machine_named(session, flags.machine));

  tuner::Dataset dataset =
      load_data(session, flags.data, {.ranks_per_node = flags.ranks_per_node}, flags.names);
  const tuner::FilteredRows filtered =
      outliers_in(session, dataset, options.machine, /*keep_foreign=*/true);
  for (const tuner::Flagged& row : filtered.flagged) {
    session.warn(dataset.notes.emplace_back(row.message() + "; left out"));
  }

  options.on_progress = session.showing("fitting");
  const tuner::Tuning tuning = tuner::tune(filtered.kept, options);
  session.warn(tuning.notes);
  tuner::Table table = tuning.table();
  const auto simulated =
      std::ranges::count(filtered.kept, tuner::Origin::simulated, &tuner::Measurement::origin);
  table.source = fmt::format("lockstep tune: {} rows{}{}", filtered.kept.size(),
                             simulated > 0 ? fmt::format(" ({} simulated)", simulated) : "",
                             machine ? ", and the cost model of " + machine->name : "");
  session.products.table = std::make_shared<const tuner::Table>(table);
  if (!flags.output.empty()) save_table(table, flags.output);
  if (session.wants_report(flags.report)) {
    const std::string file = !flags.output.empty() ? flags.output
                             : flags.stock         ? "table.csv"
                                                   : "table.toml";
    session.publish(
        tuner::tune_report(tuning, table.source, filtered.kept, dataset.notes, options.machine,
                           tuner::job_script_lines(file, plugin_path(session))),
        flags.report);
  }

  const bool measured = simulated < std::ssize(filtered.kept);
  print_tuning(session, tuning, measured ? tuner::Origin::measured : tuner::Origin::simulated,
               flags.format);
  return Exit::fine;
}

Work declare_tune(CLI::App& app) {
  const auto flags = std::make_shared<TuneFlags>();
  app.add_option("DATA", flags->data, "Datasets, benchmark logs, or manifests of them")->required();
  add_names_option(app, flags->names);
  app.add_option("--ranks-per-node", flags->ranks_per_node,
                 "The most ranks that a node ran, for logs that lack or understate their nodes")
      ->check(CLI::Range(1, kMaxRanks));
  add_machine_option(app, flags->machine);
  app.add_option("--nodes", flags->nodes, "Node counts to predict rules for")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, kMaxRanks));
  app.add_option_function<double>(
         "--noise", [flags](double percent) { flags->noise_percent = percent; },
         "A row's standard deviation in percent (default: what the data show)")
      ->check(CLI::Range(0.0, 100.0));
  app.add_option("-o,--output", flags->output, "The table: .toml, or .csv for RCCL and NCCL");
  app.add_flag("--stock", flags->stock,
               "Keep to the choices that RCCL and NCCL have, as .csv does");
  app.add_option("--report", flags->report, "Write an HTML page to this file");
  add_format_option(app, flags->format);
  return [flags](Session& session) { return run_tune(session, *flags); };
}

}  // namespace

constinit const Task kTuneTask{"tune", "Fit a threshold table to measurements",
                               "lockstep tune sweep.csv --machine mi355x --nodes 4,8 -o table.csv",
                               declare_tune};

}  // namespace lockstep::tasks
