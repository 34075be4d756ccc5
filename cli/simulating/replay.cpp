#include <memory>

#include "base/plural.hpp"
#include "base/progress.hpp"
#include "cli/command.hpp"
#include "cli/data_options.hpp"
#include "cli/dataset_output.hpp"
#include "cli/simulating/sim_options.hpp"
#include "model/cost/step_timing.hpp"
#include "model/workload/load.hpp"
#include "sweep/simulated_call.hpp"

namespace lockstep::cli {
namespace {

struct ReplayFlags : SimOptions {
  std::string workload;
};

const std::vector<Column> kReplayColumns{{"line", "line", 5},
                                         {"operation", "operation", 13},
                                         {"bytes", "size", 11},
                                         {"group", "group", 8},
                                         {"ranks", "ranks", 6},
                                         {"stream", "stream", 8},
                                         {"calls", "calls", 6},
                                         {"choice", "choice", 19},
                                         {"alone_us", "alone(us)", 11},
                                         {"time_us", "time(us)", 11},
                                         {"exposed_us", "exposed(us)", 11},
                                         {"limit", "limit", 18},
                                         {"origin", ""}};

/// A row for each line that calls a collective, one for computation and one for the whole step.
std::vector<std::vector<Cell>> replay_rows(const Workload& workload, int ranks,
                                           const sim::Replay& replay) {
  const Cell none;
  const Cell origin = std::string(name_of(tuner::Origin::simulated));
  std::vector<std::vector<Cell>> rows;
  for (const sim::LineReport& line : replay.lines) {
    const WorkloadOperation& operation = *line.operation;
    tuner::Measurement chosen;
    chosen.set_choice(line.choice);
    rows.push_back({std::int64_t{operation.line}, std::string(name_of(*operation.collective)),
                    static_cast<std::int64_t>(operation.bytes.count),
                    workload.groups[operation.group].name, std::int64_t{line.ranks},
                    operation.stream, std::int64_t{line.calls}, tuner::choice_name(chosen),
                    line.alone.count(), line.running.count(), line.exposed.count(),
                    line.limit ? Cell{line.limit->busiest} : none, origin});
  }
  rows.push_back({none, "compute", none, none, none, none, none, none, none,
                  replay.computation.count(), none, none, origin});
  rows.push_back({none, "step", none, none, std::int64_t{ranks}, none, none, none, none,
                  replay.step.count(), replay.exposed.count(), replay.bottleneck, origin});
  return rows;
}

std::string in_ms(Time time) { return fmt::format("{:.3f} ms", time.count() / 1e3); }

void save_replay_report(const ReplayFlags& flags, const std::string& job, const Workload& workload,
                        const sim::Replay& replay) {
  report::Report report("Simulated step of " + flags.workload, job);
  report.figures({{"Step", in_ms(replay.step)},
                  {"Computation", in_ms(replay.computation)},
                  {"Communication", in_ms(replay.communication)},
                  {"Exposed communication", in_ms(replay.exposed)}});
  report.paragraph("Bottleneck: " + replay.bottleneck);
  report.notes("Assumptions", workload.notes);
  std::vector<report::Share> exposed;
  exposed.reserve(replay.lines.size());
  for (const sim::LineReport& line : replay.lines) {
    exposed.push_back({fmt::format("line {}: {} {}", line.operation->line,
                                   *line.operation->collective, readable(line.operation->bytes)),
                       line.exposed / replay.step, in_ms(line.exposed)});
  }
  report.shares("Exposed communication, as a share of the step", exposed);
  add_utilisation(report, "Link utilisation", replay.links);
  report.save(flags.report);
}

void run_replay(const ReplayFlags& flags) {
  check_outputs({flags.report, flags.trace},
                {flags.workload, flags.shape.machine, flags.choice.table});
  const tuner::Job whole{flags.topology(flags.shape), settings_for(flags.choice), flags.choice};
  const Topology& topology = whole.topology();
  const Workload workload =
      load_workload(flags.workload, topology.ranks(), static_cast<int>(topology.members(0).size()));
  warn(workload.notes);

  Progress progress;
  Trace trace;
  sim::RunOptions options = flags.simulation();
  if (!flags.trace.empty()) options.trace = &trace;
  options.progress = [&](std::string_view stage, double fraction) {
    progress.show(stage, fraction);
  };
  const sim::Replay replay = sweep::replay(whole, workload, options);
  progress.clear();

  const std::string job =
      fmt::format("{} on {} x {}, simulated; times are rank {}'s, which ends last",
                  counted(topology.ranks(), "rank"), topology.nodes(), topology.machine().name,
                  replay.last_rank);
  RowPrinter printer(flags.format, kReplayColumns);
  printer.remark(job);
  for (const std::vector<Cell>& row : replay_rows(workload, topology.ranks(), replay))
    printer.print(row);
  printer.remark(fmt::format("step {}, communication {}, of which exposed {}; bottleneck: {}",
                             in_ms(replay.step), in_ms(replay.communication), in_ms(replay.exposed),
                             replay.bottleneck));
  printer.remark(traffic_summary(replay.links));
  printer.remark(step_cost_source(whole.topology().machine()));
  if (!replay.settled) printer.remark(fmt::format("some calls are {}", kUnsettled));
  if (!flags.trace.empty()) save_trace(flags.trace, trace);
  if (!flags.report.empty()) save_replay_report(flags, job, workload, replay);
}

Action declare_replay(CLI::App& app) {
  const auto flags = std::make_shared<ReplayFlags>();
  app.add_option("WORKLOAD", flags->workload,
                 "A workload file, a call dump, or an NCCL_DEBUG=INFO log with COLL lines")
      ->required();
  flags->add_to(app);
  for (const char* stated_by_workload : {"--dtype", "--root"})
    app.remove_option(app.get_option(stated_by_workload));
  return [flags] {
    run_interruptibly([&] { run_replay(*flags); });
    return Exit::fine;
  };
}

const Command kReplay("replay",
                      "Simulate a training step: computation and collectives on several streams",
                      "lockstep replay datasets/workloads/fsdp.workload --machine mi300x --nodes 8",
                      declare_replay);

}  // namespace
}  // namespace lockstep::cli
