#include <memory>

#include "base/plural.hpp"
#include "base/time_text.hpp"
#include "model/workload/load.hpp"
#include "tasks/simulating/replay_output.hpp"
#include "tasks/task.hpp"
#include "traces/trace_workload.hpp"

namespace lockstep::tasks {
namespace {

struct ReplayFlags : ReplayOptions {
  std::vector<std::string> files;
  std::string traced_on;
};

std::vector<Column> replay_columns(bool with_measured) {
  return {{"line", "line", 5},
          {"operation", "operation", 13},
          {"bytes", "size", 11},
          {"group", "group", 8},
          {"ranks", "ranks", 6},
          {"stream", "stream", 8},
          {"calls", "calls", 6},
          {"choice", "choice", 19},
          {"alone_us", "alone", 10},
          {"time_us", "time", 10},
          {"exposed_us", "exposed", 10},
          {"limit", "limit", 18},
          {"origin", ""},
          {"measured_us", with_measured ? "measured" : "", 10},
          {"error_percent", with_measured ? "error(%)" : "", 8, 1},
          {"job", ""},
          {"machine", ""},
          {"nodes", ""},
          {"computation_us", ""},
          {"idle_us", ""},
          {"bubble_us", ""},
          {"straggling_us", ""},
          {"straggler", ""},
          {"communication_us", ""},
          {"link", ""},
          {"least_us", ""},
          {"most_us", ""},
          {"time_low_us", "low", 10},
          {"time_high_us", "high", 10}};
}

/// A row for each line that makes calls, one for computation and one for the whole step.
std::vector<NamedCells> replay_rows(Format format, const Workload& workload,
                                    const sweep::ReplayedStep& step, std::size_t number) {
  const sim::JobReplay& job = step.replay.jobs[number];
  const auto time = [&](Time value) { return time_cell(format, value); };
  std::vector<NamedCells> rows;
  const auto add = [&](std::string_view operation, Time predicted, std::optional<Range> range,
                       Time measured, NamedCells cells) {
    cells.insert({{"operation", std::string(operation)}, {"time_us", time(predicted)}});
    if (range) {
      cells.insert({{"time_low_us", time(predicted * range->low)},
                    {"time_high_us", time(predicted * range->high)}});
    }
    if (measured > Time{}) {
      cells.insert(
          {{"measured_us", time(measured)}, {"error_percent", 100 * (predicted / measured - 1)}});
    }
    rows.push_back(std::move(cells));
  };
  for (const sim::LineReport& line : job.lines) {
    const WorkloadOperation& call = *line.operation;
    tuner::Measurement chosen;
    chosen.set_choice(line.choice);
    add(call.verb(), line.running, line.range, line.measured,
        {{"line", std::int64_t{call.line}},
         {"bytes", static_cast<std::int64_t>(call.bytes.count)},
         {"group", workload.groups[call.group].name},
         {"ranks", std::int64_t{line.ranks}},
         {"stream", call.stream},
         {"calls", std::int64_t{line.calls}},
         {"choice", tuner::choice_name(chosen)},
         {"alone_us", time(line.alone)},
         {"exposed_us", time(line.exposed)},
         {"limit", line.limit.empty() ? Cell{} : line.limit}});
  }
  add("compute", job.computation, std::nullopt, {}, {});
  const sim::Breakdown& parts = job.breakdown;
  add("step", job.step, step.ranges[number], workload.measured,
      {{"ranks", std::int64_t{job.ranks}},
       {"exposed_us", time(job.exposed)},
       {"limit", format == Format::table ? Cell{} : job.bottleneck},
       {"computation_us", time(parts.computation)},
       {"idle_us", time(parts.idle)},
       {"bubble_us", time(parts.bubble)},
       {"straggling_us", time(parts.straggling)},
       {"straggler", parts.straggler ? Cell{std::int64_t{index(*parts.straggler)}} : Cell{}},
       {"communication_us", time(parts.communication)},
       {"link", parts.link.empty() ? Cell{} : parts.link},
       {"least_us", time(step.spreads[number].least)},
       {"most_us", time(step.spreads[number].most)}});
  return rows;
}

/// The files, as a workload for any job.
class ReplayInput {
 public:
  ReplayInput(Session& session, const ReplayFlags& flags) : session_(session), flags_(flags) {
    const auto is_trace = [&](const std::string& name) {
      return !session.given.workloads.find(name) && traces::is_trace(name);
    };
    const auto others = std::ranges::count_if(flags.files, std::not_fn(is_trace));
    if (others > 0 && others < std::ssize(flags.files)) {
      throw BadInput("{} is no PyTorch or Chakra trace, and other files are",
                     *std::ranges::find_if_not(flags.files, is_trace));
    }
    if (!flags.traced_on.empty()) traced_on_ = machine_named(session, flags.traced_on);
    if (others == 0) profile_ = traces::load_profile(flags.files, session.showing("reading"));
  }

  /// Unless the flags give the nodes, the job has as many ranks as the files are for.
  std::pair<Topology, Workload> on(const ShapeOptions& shape) const {
    Topology topology = shape.topology(session_);
    const auto fit_to = [&](int ranks) {
      if (ranks > 0 && flags_.node_counts.empty() && shape.layout.empty())
        topology = filled_with(topology.machine(), ranks, shape.ranks_per_node);
    };
    if (profile_) {
      fit_to(profile_->world);
      return {topology,
              traces::workload_of(*profile_, topology.machine(), topology.ranks(), traced_on_)};
    }
    std::vector<Workload> jobs;
    for (const std::string& name : flags_.files) {
      const std::shared_ptr<const Workload> loaded = session_.given.workloads.find(name);
      jobs.push_back(loaded ? *loaded
                            : load_workload(name, topology.ranks(),
                                            static_cast<int>(topology.members(0).size())));
    }
    Workload workload = jobs.size() == 1 ? std::move(jobs.front()) : side_by_side(jobs);
    fit_to(workload.least_ranks());
    return {topology, std::move(workload)};
  }

 private:
  Session& session_;
  const ReplayFlags& flags_;
  std::optional<traces::Profile> profile_;
  std::optional<Machine> traced_on_;
};

Exit run_replay(Session& session, const ReplayFlags& flags) {
  const std::vector<ShapeOptions> shapes = flags.shapes();
  flags.check_outputs_of(session, shapes.size(), flags.files);
  const tuner::Settings settings = settings_for(session, flags.choice);
  const ReplayInput input(session, flags);
  std::vector<Column> columns;
  std::unique_ptr<Rows> rows;
  for (const ShapeOptions& shape : shapes) {
    auto [in_order, read] = input.on(shape);
    const auto kept = std::make_shared<const Workload>(std::move(read));
    const Workload& workload = *kept;
    session.warn_once(workload.notes);
    const tuner::Job whole{flags.topology(in_order), settings, flags.choice};
    const Topology& topology = whole.topology();
    Trace timeline;
    sim::RunOptions options = flags.simulation_showing(session);
    if (flags.needs_timeline(session)) options.trace = &timeline;
    const sweep::ReplayedStep step = sweep::replay(whole, workload, options, flags.seeds_to_try());
    flags.check_schedule_ran(session, step);

    if (!rows) {
      columns = replay_columns(std::ranges::any_of(
          workload.operations,
          [](const WorkloadOperation& what) { return what.measured > Time{}; }));
      rows = session.rows(flags.format, columns);
    }
    const std::string cluster = fmt::format(
        "{} on {} x {}, simulated{}", counted(topology.ranks(), "rank"), topology.nodes(),
        topology.machine().name,
        workload.steps > 1 ? fmt::format(", the mean of {} steps", workload.steps) : "");
    for (std::size_t number = 0; number < workload.jobs.size(); ++number) {
      const sim::JobReplay& job = step.replay.jobs[number];
      rows->remark(
          fmt::format("{}; rank {} ends last",
                      job.name.empty() ? cluster : fmt::format("job {} of {}", job.name, cluster),
                      job.last_rank));
      for (NamedCells& row : replay_rows(flags.format, workload, step, number)) {
        row.insert({{"origin", std::string(name_of(tuner::Origin::simulated))},
                    {"job", job.name.empty() ? Cell{} : job.name},
                    {"machine", topology.machine().name},
                    {"nodes", std::int64_t{topology.nodes()}}});
        print_named(*rows, columns, row);
        if (row.at("operation") == Cell{"step"}) session.products.answers.push_back(row);
      }
      for (const std::string& line : step_summary(step, number)) rows->remark(line);
    }
    remark_on_cluster(*rows, step, topology.machine());
    flags.hand_over(session, kept, timeline);
    if (!session.wants_report(flags.report)) continue;
    report::Report page("Simulated step of " + workload.origin, cluster);
    add_step(page, workload, step, timeline);
    session.publish(page, flags.report);
  }
  return Exit::fine;
}

Work declare_replay(CLI::App& app) {
  const auto flags = std::make_shared<ReplayFlags>();
  app.add_option(
         "WORKLOAD", flags->files,
         "Workload files, one for each job; a call dump or an NCCL_DEBUG=INFO log; or the "
         "PyTorch or Chakra traces of one job, which may be gzipped, in an archive or a folder")
      ->required();
  flags->add_replay_flags(app);
  app.add_option("--traced-on", flags->traced_on,
                 "The machine that a trace comes from, to scale its kernels' times to --machine")
      ->type_name("MACHINE");
  return [flags](Session& session) { return run_replay(session, *flags); };
}

}  // namespace

constinit const Task kReplayTask{
    "replay", "Simulate a training step from a workload, a log or a profiler's trace",
    "lockstep replay datasets/workloads/fsdp.workload --machine mi300x --nodes 8", declare_replay,
    OnCtrlC::winds_down};

}  // namespace lockstep::tasks
