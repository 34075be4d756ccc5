#include "tasks/data_options.hpp"

#include <filesystem>
#include <set>

#include "base/files.hpp"
#include "base/progress.hpp"
#include "base/tokens.hpp"
#include "model/workload/workload.hpp"
#include "report/timeline.hpp"
#include "tasks/session.hpp"
#include "tasks/task.hpp"
#include "traces/trace_dataset.hpp"
#include "tuner/tables/table.hpp"

namespace lockstep::tasks {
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

tuner::Dataset load_data(Session& session, std::span<const std::string> paths,
                         const tuner::Corrections& corrections,
                         std::span<const std::string> name_patterns) {
  std::vector<std::string> files;
  std::ranges::copy_if(paths, std::back_inserter(files),
                       [&](const std::string& path) { return !session.given.datasets.find(path); });
  tuner::Dataset dataset;
  if (!files.empty()) {
    dataset =
        traces::load_measurements(files, corrections, name_patterns, session.showing("reading"));
  }
  for (const std::string& name : paths) {
    const std::shared_ptr<const tuner::Dataset> loaded = session.given.datasets.find(name);
    if (!loaded) continue;
    std::ranges::copy(loaded->rows, std::back_inserter(dataset.rows));
    std::ranges::copy(loaded->transfers, std::back_inserter(dataset.transfers));
    std::ranges::copy(loaded->notes, std::back_inserter(dataset.notes));
  }
  session.warn(dataset.notes);
  return dataset;
}

tuner::FilteredRows outliers_in(Session& session, const tuner::Dataset& dataset,
                                const Machine* machine, bool keep_foreign) {
  tuner::FilteredRows filtered;
  session.timed("checking the rows",
                [&] { filtered = tuner::filter_outliers(dataset.rows, machine, keep_foreign); });
  return filtered;
}

bool names_stock_table(const std::string& path) {
  const std::string extension = canonical(std::filesystem::path(path).extension().string());
  if (extension == ".csv" || extension == ".conf" || extension == ".toml")
    return extension != ".toml";
  throw BadInput("-o {}: the name must end in .toml, or in .csv for the RCCL/NCCL tuner format",
                 path);
}

void save_table(const tuner::Table& table, const std::string& path) {
  write_file(path, names_stock_table(path) ? tuner::table_csv(table) : tuner::table_toml(table));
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

}  // namespace lockstep::tasks
