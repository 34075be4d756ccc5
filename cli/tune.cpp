// lockstep tune: a threshold table from measurements.
#include "tuner/tune/tune.hpp"

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "cli/command.hpp"
#include "cli/data_options.hpp"
#include "cli/dataset_output.hpp"
#include "cli/shape_options.hpp"
#include "model/machine/machine_file.hpp"
#include "report/report.hpp"
#include "tuner/data/import.hpp"
#include "tuner/data/outliers.hpp"
#include "tuner/tune/tune_report.hpp"

namespace lockstep::cli {
namespace {

struct TuneFlags {
  std::vector<std::string> data;
  std::vector<std::string> names;
  std::optional<int> ranks_per_node;
  std::string machine;
  std::vector<int> nodes;
  std::optional<double> noise_percent;
  std::string output;
  std::string report;
  Format format = Format::table;
};

/// Whether the output's name asks for the RCCL/NCCL format.
bool wants_stock_format(const TuneFlags& flags) {
  const std::string extension = canonical(std::filesystem::path(flags.output).extension().string());
  if (extension == ".csv" || extension == ".conf" || extension == ".toml")
    return extension != ".toml";
  throw BadInput("-o {}: the name must end in .toml, or in .csv for the RCCL/NCCL tuner format",
                 flags.output);
}

Cell percent_cell(const std::optional<tuner::RatioSummary>& ratio,
                  double tuner::RatioSummary::* part) {
  return ratio ? Cell(((*ratio).*part - 1) * 100) : Cell();
}

void print_tuning(const tuner::Tuning& tuning, tuner::Origin origin, Format format) {
  using tuner::RatioSummary;
  RowPrinter printer(format, {{"collective", "collective", 13},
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
                              {"predicted_gain_percent", "unmeasured%", 11}});
  printer.remark(
      "loss against the best measured choice; cv: cross-validated loss; gain over the default, and "
      "its prediction where the default is unmeasured");
  for (const tuner::TunedJob& tuned : tuning.jobs) {
    const std::optional<RatioSummary>& gain = tuned.measured ? tuned.gain : tuned.predicted_gain;
    printer.print(
        {std::string(name_of(tuned.job.collective)), std::int64_t{tuned.job.nodes},
         std::int64_t{tuned.job.ranks}, std::string(tuned.measured ? name_of(origin) : "predicted"),
         std::ssize(tuned.rule.bands), percent_cell(tuned.loss, &RatioSummary::mean),
         percent_cell(tuned.loss, &RatioSummary::worst),
         percent_cell(tuned.loss_at_unseen_sizes, &RatioSummary::mean),
         percent_cell(tuned.loss_at_unseen_nodes, &RatioSummary::mean),
         percent_cell(gain, &RatioSummary::mean), percent_cell(gain, &RatioSummary::worst),
         percent_cell(tuned.predicted_gain, &RatioSummary::mean)});
  }
  for (const std::string& line : tuner::large_residuals(tuning)) printer.remark(line);
}

/// The plugin is installed beside the program. The loader finds a bare name on its own path.
std::string plugin_path() {
  constexpr const char* kName = "liblockstep-tuner.so";
  std::error_code unknown;
  const std::filesystem::path prefix =
      std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path().parent_path();
  const std::filesystem::path path = prefix / "lib" / kName;
  return std::filesystem::exists(path, unknown) ? path.string() : kName;
}

Exit run_tune(const TuneFlags& flags) {
  std::vector<std::string> inputs = flags.data;
  inputs.push_back(flags.machine);
  check_outputs({flags.output, flags.report}, inputs);
  tuner::TuneOptions options{.nodes = flags.nodes, .stock_only = wants_stock_format(flags)};
  if (flags.noise_percent) options.noise = *flags.noise_percent / 100;
  std::optional<Machine> machine;
  if (!flags.machine.empty()) options.machine = &machine.emplace(machine_named(flags.machine));

  tuner::Dataset dataset =
      load_data(flags.data, {.ranks_per_node = flags.ranks_per_node}, flags.names);
  const tuner::FilteredRows filtered = outliers_in(dataset, options.machine, /*keep_foreign=*/true);
  for (const tuner::Flagged& row : filtered.flagged) {
    warn({&dataset.notes.emplace_back(row.message() + "; left out"), 1});
  }

  Progress progress;
  options.on_progress = [&](double fraction) { progress.show("fitting", fraction); };
  const tuner::Tuning tuning = tuner::tune(filtered.kept, options);
  progress.clear();
  warn(tuning.notes);
  tuner::Table table = tuning.table();
  const auto simulated =
      std::ranges::count(filtered.kept, tuner::Origin::simulated, &tuner::Measurement::origin);
  table.source = fmt::format("lockstep tune: {} rows{}{}", filtered.kept.size(),
                             simulated > 0 ? fmt::format(" ({} simulated)", simulated) : "",
                             machine ? ", and the cost model of " + machine->name : "");
  write_file(flags.output, options.stock_only ? tuner::table_csv(table) : tuner::table_toml(table));
  if (!flags.report.empty())
    tuner::tune_report(tuning, table.source, filtered.kept, dataset.notes, options.machine,
                       tuner::job_script_lines(flags.output, plugin_path()))
        .save(flags.report);

  const bool measured = simulated < std::ssize(filtered.kept);
  print_tuning(tuning, measured ? tuner::Origin::measured : tuner::Origin::simulated, flags.format);
  return Exit::fine;
}

Action declare_tune(CLI::App& app) {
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
  app.add_option("-o,--output", flags->output, "The table: .toml, or .csv for RCCL and NCCL")
      ->required();
  app.add_option("--report", flags->report, "Write an HTML page to this file");
  add_format_option(app, flags->format);
  return [flags] { return run_tune(*flags); };
}

const Command kTune("tune", "Fit a threshold table to measurements",
                    "lockstep tune sweep.csv --machine mi355x --nodes 4,8 -o table.csv",
                    declare_tune);

}  // namespace
}  // namespace lockstep::cli
