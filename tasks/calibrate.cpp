#include "tuner/calibrate/calibrate.hpp"

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "model/machine/machine_file.hpp"
#include "tasks/data_options.hpp"
#include "tasks/dataset_output.hpp"
#include "tasks/shape_options.hpp"
#include "tasks/task.hpp"
#include "tuner/calibrate/account.hpp"
#include "tuner/data/import.hpp"
#include "tuner/tables/choice_set.hpp"

namespace lockstep::tasks {
namespace {

struct CalibrateOptions {
  std::vector<std::string> files;
  std::string machine;
  tuner::Corrections corrections;
  std::vector<std::string> names;
  std::string output;
  std::string report;
  std::vector<int> left_out_nodes;
  std::vector<std::string> left_out_choices;
  std::vector<std::string> held;
  bool stock = false;
  bool graph = false;
  bool each_size = false;
  Format format = Format::table;

  bool leaves_out(const tuner::Measurement& row) const {
    const bool by_nodes = std::ranges::count(left_out_nodes, row.nodes) > 0;
    const bool by_choice =
        std::ranges::count(left_out_choices, canonical(choice_name(row)), canonical) > 0;
    return left_out_nodes.empty() || left_out_choices.empty() ? by_nodes || by_choice
                                                              : by_nodes && by_choice;
  }
};

/// The columns that say which sweep a row is of, followed by `more`.
std::vector<Column> sweep_columns(std::initializer_list<Column> more) {
  std::vector<Column> columns{
      {"collective", "collective", 13}, {"ranks", "ranks", 6},       {"nodes", "nodes", 6},
      {"choice", "choice", 19},         {"channels", "channels", 8}, {"use", "use", 8}};
  columns.insert(columns.end(), more);
  return columns;
}

std::vector<Cell> sweep_cells(const tuner::Residual& residual, std::initializer_list<Cell> more) {
  const tuner::Measurement& row = residual.row;
  std::vector<Cell> cells{std::string(name_of(row.collective)),
                          std::int64_t{row.ranks},
                          std::int64_t{row.nodes},
                          choice_name(row),
                          row.channels > 0 ? Cell{std::int64_t{row.channels}} : Cell{},
                          std::string(residual.left_out ? "left out" : "fitted")};
  cells.insert(cells.end(), more);
  return cells;
}

void print_calibration(Session& session, const tuner::Calibration& calibration,
                       const CalibrateOptions& options) {
  const std::unique_ptr<Rows> rows = session.rows(
      options.format, options.each_size ? sweep_columns({{"bytes", "size", 12},
                                                         {"time_us", "measured us", 12},
                                                         {"predicted_us", "predicted us", 12},
                                                         {"error_percent", "error %", 8, 1},
                                                         {"time_low_us", "low us", 10},
                                                         {"time_high_us", "high us", 10},
                                                         {"ran", "taken to run", 18}})
                                        : sweep_columns({{"points", "points", 6},
                                                         {"bias_percent", "bias %", 8, 1},
                                                         {"median_percent", "median %", 8, 1},
                                                         {"p90_percent", "p90 %", 8, 1},
                                                         {"worst_percent", "worst %", 8, 1}}));
  if (options.each_size) {
    for (const tuner::Residual& point : calibration.residuals) {
      rows->print(sweep_cells(
          point,
          {static_cast<std::int64_t>(point.row.bytes.count), point.row.time.count(),
           point.predicted.count(), 100 * point.error(), point.predicted.count() * point.range.low,
           point.predicted.count() * point.range.high,
           fmt::format("{} x{}", tuner::describe(point.choice), point.choice.channels)}));
    }
  } else {
    for (const std::span<const tuner::Residual> sweep : tuner::sweeps_of(calibration)) {
      const auto [points, bias, median, p90, worst] = tuner::summarise(sweep);
      rows->print(sweep_cells(sweep.front(), {static_cast<std::int64_t>(points), 100 * bias,
                                              100 * median, 100 * p90, 100 * worst}));
    }
  }
  for (const std::string& line : tuner::parameter_lines(calibration)) rows->remark(line);
  for (const std::string& line : tuner::conclusions(calibration)) rows->remark(line);
}

Exit run_calibrate(Session& session, const CalibrateOptions& options) {
  // The output may replace the machine that it starts from.
  check_outputs({options.output, options.report}, options.files);
  check_outputs({options.report}, {options.machine});
  const Machine start = machine_named(session, options.machine);
  const tuner::Dataset dataset =
      load_data(session, options.files, options.corrections, options.names);
  const auto leaves_out = [&](const tuner::Measurement& row) { return options.leaves_out(row); };
  if (options.left_out_nodes.size() + options.left_out_choices.size() > 0 &&
      std::ranges::none_of(dataset.rows, leaves_out)) {
    throw BadInput("--leave-out-nodes and --leave-out-choice match no row");
  }
  tuner::Calibration calibration;
  session.timed("fitting", [&] {
    calibration =
        tuner::calibrate(start, dataset, {leaves_out, options.held, options.stock, options.graph});
  });
  session.warn(calibration.notes);

  Machine& machine = calibration.machine;
  std::vector<std::string> names;
  names.reserve(options.files.size());
  for (const std::string& file : options.files)
    names.push_back(std::filesystem::path(file).filename());
  std::ranges::sort(names);
  machine.name = options.output.empty() ? start.name + "-calibrated"
                                        : std::filesystem::path(options.output).stem().string();
  machine.source =
      fmt::format("Calibrated on {}, starting from {}.", fmt::join(names, ", "), start.name);
  session.products.machine = std::make_shared<const Machine>(machine);
  if (!options.output.empty()) write_file(options.output, machine_toml(machine));
  print_calibration(session, calibration, options);
  if (session.wants_report(options.report))
    session.publish(tuner::report_on(calibration), options.report);
  return Exit::fine;
}

Work declare_calibrate(CLI::App& app) {
  const auto options = std::make_shared<CalibrateOptions>();
  app.add_option("DATA", options->files,
                 "Datasets, benchmark logs, probe results, or manifests of them")
      ->required();
  add_machine_option(app, options->machine);
  app.get_option("--machine")->required();
  app.add_option_function<std::string>(
      "--collective",
      [&given = options->corrections](const std::string& name) {
        given.collective = parse<Collective>(name);
      },
      "What ran, for logs that do not say");
  app.add_option("--ranks-per-node", options->corrections.ranks_per_node,
                 "The most ranks that a node ran, for logs that lack or understate their nodes")
      ->check(CLI::Range(1, kMaxRanks));
  add_names_option(app, options->names);
  app.add_option("-o,--output", options->output, "The machine file to write");
  app.add_option("--leave-out-nodes", options->left_out_nodes,
                 "Predict the jobs of these node counts, and do not fit them")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--leave-out-choice", options->left_out_choices,
                 "Likewise for choices such as tree/ll or default; with both flags, for rows that "
                 "match both")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--hold", options->held,
                 "Parameters that the fit must not move, such as launch_us, or stock")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--stock", options->stock,
               "The rows are RCCL's or NCCL's, even though they all state their channels");
  app.add_flag("--graph", options->graph,
               "Graphs replayed the rows' calls, as with nccl-tests' -G");
  app.add_flag("--each-size", options->each_size, "Print a residual for each size, not each sweep");
  app.add_option("--report", options->report, "An HTML page of measured against predicted");
  add_format_option(app, options->format);
  return [options](Session& session) { return run_calibrate(session, *options); };
}

}  // namespace

constinit const Task kCalibrateTask{
    "calibrate", "Fit a machine's latencies and rates to measurements",
    "lockstep calibrate logs/*.log --machine mi355x -o cluster.toml", declare_calibrate};

}  // namespace lockstep::tasks
