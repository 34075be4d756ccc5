#include "cli/data_options.hpp"

#include <filesystem>
#include <set>

#include "base/files.hpp"
#include "base/progress.hpp"
#include "base/tokens.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "model/workload/workload.hpp"
#include "report/timeline.hpp"
#include "traces/trace_dataset.hpp"
#include "tuner/tables/table.hpp"

namespace lockstep::cli {
namespace {

bool holds_measurements(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const std::string start = read_start(path, 1_MiB);
  if (start.starts_with("<") || start.starts_with(report::kPerfettoStart)) return false;  // ours
  if (traces::is_trace(path)) return true;
  return !tuner::resembles_table_csv(start) && (tuner::resembles_data(start) || is_nccl_log(start));
}

}  // namespace

void add_names_option(CLI::App& app, std::vector<std::string>& patterns) {
  app.add_option("--names", patterns,
                 "Facts that the data files' names hold, such as '{nodes}n' or '{algo}-{proto}'. "
                 "Repeat it for several")
      ->allow_extra_args(false)
      ->type_name("PATTERN");
}

tuner::Dataset load_data(std::span<const std::string> paths, const tuner::Corrections& corrections,
                         std::span<const std::string> name_patterns) {
  Progress progress;
  tuner::Dataset dataset =
      traces::load_measurements(paths, corrections, name_patterns,
                                [&](double fraction) { progress.show("reading", fraction); });
  progress.clear();
  warn(dataset.notes);
  return dataset;
}

tuner::FilteredRows outliers_in(const tuner::Dataset& dataset, const Machine* machine,
                                bool keep_foreign) {
  tuner::FilteredRows filtered;
  with_stopwatch("checking the rows",
                 [&] { filtered = tuner::filter_outliers(dataset.rows, machine, keep_foreign); });
  return filtered;
}

void check_outputs(const std::vector<std::string>& outputs,
                   const std::vector<std::string>& inputs) {
  std::set<std::filesystem::path> named;
  for (const std::string& output : outputs) {
    if (output.empty()) continue;
    require_writable(output);
    if (std::filesystem::is_other(output)) continue;
    for (const std::string& input : inputs) {
      std::error_code absent;
      if (!std::filesystem::equivalent(input, output, absent)) continue;
      throw BadInput("{} is an input, and an output would replace it", input);
    }
    if (holds_measurements(output)) {
      throw BadInput(
          "{} holds measurements, and an output would replace it: give the output a name of its "
          "own, or remove the file first",
          output);
    }
    if (!named.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(output)))
             .second) {
      throw BadInput("{} is named for two outputs", output);
    }
  }
}

}  // namespace lockstep::cli
