#include "cli/simulating/replay_output.hpp"

#include "base/files.hpp"
#include "base/time_text.hpp"
#include "cli/command.hpp"
#include "cli/data_options.hpp"
#include "model/cost/step_timing.hpp"

namespace lockstep::cli {
namespace {

/// Those that take any time to speak of.
std::vector<report::Share> step_parts(const sim::JobReplay& job) {
  const sim::Breakdown& parts = job.breakdown;
  std::string cause;
  if (parts.call != nullptr) {
    cause = fmt::format(", most of it {}, bound by {}", parts.call->call_name(),
                        parts.link.empty() ? "latency and lanes" : parts.link);
  }
  std::vector<report::Share> shares;
  const auto add = [&](const std::string& name, Time time, const std::string& detail = "") {
    constexpr double kLeastShown = 5e-4;
    if (time > kLeastShown * job.step)
      shares.push_back({name, time / job.step, readable(time) + detail});
  };
  add("computation", parts.computation);
  add("host and idle gaps", parts.idle);
  add("pipeline bubble", parts.bubble);
  add(fmt::format("waiting for rank {}", parts.straggler.value_or(Rank{})), parts.straggling);
  add("exposed communication", parts.communication, cause);
  return shares;
}

std::string spread_text(const sweep::ReplayedStep& step, std::size_t job) {
  if (step.seeds == 1) return "ECMP's paths are drawn from the seed: --seeds N shows the spread";
  const auto [least, most] = step.spreads[job];
  return fmt::format(
      "over {} draws of ECMP's paths, the step takes {} to {}{}", step.seeds, readable(least),
      readable(most),
      most > 1.05 * least ? ": NCCL_IB_QPS_PER_CONNECTION spreads connections over more" : "");
}

}  // namespace

void ReplayOptions::add_replay_flags(CLI::App& app) {
  SimOptions::add_to(app);
  for (const char* stated_by_workload : {"--dtype", "--root"})
    app.remove_option(app.get_option(stated_by_workload));
  app.add_option("--seeds", seeds,
                 "Draws of ECMP paths to show the spread of: by default 5, up to 512 ranks")
      ->check(CLI::Range(1, sweep::kMaxSeeds));
  app.add_option("--workload", saved_workload, "Write the workload that is played to this file")
      ->type_name("FILE");
}

void ReplayOptions::check_outputs_of(std::size_t steps, std::vector<std::string> inputs,
                                     const std::string& other_output) const {
  if (steps != 1 && (needs_timeline() || !saved_workload.empty()))
    throw BadInput("--report, --trace and --workload take one job on one machine");
  inputs.insert(inputs.end(), machines.begin(), machines.end());
  inputs.push_back(choice.table);
  check_outputs({report, trace, saved_workload, other_output}, inputs);
}

sim::RunOptions ReplayOptions::simulation_showing(Progress& progress) const {
  sim::RunOptions options = simulation();
  options.progress = [&progress](std::string_view stage, double fraction) {
    progress.show(stage, fraction);
  };
  return options;
}

std::optional<int> ReplayOptions::seeds_to_try() const { return seed && !seeds ? 1 : seeds; }

void ReplayOptions::save_files(const Workload& workload, const Trace& timeline) const {
  if (!trace.empty()) save_trace(trace, timeline);
  if (!saved_workload.empty()) write_file(saved_workload, workload_text(workload));
}

void print_named(RowPrinter& printer, std::span<const Column> columns, const NamedCells& cells) {
  std::vector<Cell> row;
  for (const Column& column : columns)
    row.push_back(cells.contains(column.key) ? cells.at(column.key) : Cell{});
  printer.print(row);
}

Cell time_cell(Format format, Time time, Time unit) {
  return format == Format::table ? Cell{readable(time)} : Cell{time / unit};
}

std::vector<std::string> step_summary(const sweep::ReplayedStep& step, std::size_t job) {
  const sim::JobReplay& replay = step.replay.jobs[job];
  std::vector<std::string> lines{fmt::format("{}step {}; bottleneck: {}",
                                             replay.name.empty() ? "" : replay.name + ": ",
                                             readable(replay.step), replay.bottleneck)};
  for (const auto& [name, fraction, detail] : step_parts(replay))
    lines.push_back(fmt::format("{:>6.1f}% {}: {}", 100 * fraction, name, detail));
  if (step.depends_on_seed) lines.push_back(spread_text(step, job));
  return lines;
}

void remark_on_cluster(const RowPrinter& printer, const sweep::ReplayedStep& step,
                       const Machine& machine) {
  printer.remark(traffic_summary(step.replay.links));
  printer.remark(step_cost_source(machine));
  if (!step.replay.settled) printer.remark(fmt::format("some calls are {}", kUnsettled));
}

void add_step(report::Report& report, const Workload& workload, const sweep::ReplayedStep& step,
              const Trace& timeline) {
  for (std::size_t number = 0; const sim::JobReplay& job : step.replay.jobs) {
    if (!job.name.empty()) report.heading(job.name);
    std::vector<std::string> details{"Bottleneck: " + job.bottleneck};
    if (workload.measured > Time{}) details.push_back("Measured: " + readable(workload.measured));
    if (step.depends_on_seed) details.push_back(spread_text(step, number));
    ++number;
    report.answer("Step: " + readable(job.step), details, report::Report::Tone::plain);
    report.shares("Where the step goes", step_parts(job));
    std::vector<std::vector<std::string>> rows;
    for (const sim::LineReport& line : job.lines) {
      const WorkloadOperation& call = *line.operation;
      rows.push_back({call.call_name(), approximate_size(call.bytes),
                      workload.groups[call.group].name, std::to_string(line.ranks),
                      std::to_string(line.calls),
                      line.measured > Time{} ? readable(line.measured) : "", readable(line.alone),
                      readable(line.running), readable(line.exposed), line.limit});
    }
    report.table({"call", "size", "group", "ranks", "calls", "measured", "alone", "in the step",
                  "exposed or waiting", "limit"},
                 rows);
  }
  report.timeline("Timeline, of ranks that differ first", timeline);
  add_utilisation(report, "Link utilisation", step.replay.links);
  report.notes("Assumptions", workload.notes);
}

}  // namespace lockstep::cli
