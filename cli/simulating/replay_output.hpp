// What `replay` and `step` share: more flags, and how they show a replayed step.
#pragma once

#include <map>

#include "base/progress.hpp"
#include "cli/simulating/sim_options.hpp"
#include "sweep/replayed_step.hpp"

namespace lockstep::cli {

struct ReplayOptions : SimOptions {
  std::optional<int> seeds;
  std::string saved_workload;

  void add_replay_flags(CLI::App& app);

  /// Throws BadInput unless the outputs can be written, and there is one `step` for them to be of.
  void check_outputs_of(std::size_t steps, std::vector<std::string> inputs,
                        const std::string& other_output = "") const;
  /// As simulation(), with a progress display.
  sim::RunOptions simulation_showing(Progress& progress) const;
  /// That of --seeds, or else 1 with --seed.
  std::optional<int> seeds_to_try() const;
  bool needs_timeline() const { return !trace.empty() || !report.empty(); }
  /// Writes those of --trace and --workload.
  void save_files(const Workload& workload, const Trace& timeline) const;
};

/// A row by its columns' keys.
using NamedCells = std::map<std::string_view, Cell>;
void print_named(RowPrinter& printer, std::span<const Column> columns, const NamedCells& cells);

/// With a unit in a table, and otherwise a number of `unit`.
Cell time_cell(Format format, Time time, Time unit = Time{1});

/// What the step comes to, what it is made of and how it varies, in a few lines.
std::vector<std::string> step_summary(const sweep::ReplayedStep& step, std::size_t job);
/// The lines that follow those of all jobs.
void remark_on_cluster(const RowPrinter& printer, const sweep::ReplayedStep& step,
                       const Machine& machine);

/// Each job's parts and calls, the timeline, and the links.
void add_step(report::Report& report, const Workload& workload, const sweep::ReplayedStep& step,
              const Trace& timeline);

}  // namespace lockstep::cli
