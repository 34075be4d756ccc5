#include "tasks/simulating/replay_output.hpp"

#include "base/files.hpp"
#include "base/plural.hpp"
#include "base/time_text.hpp"
#include "model/cost/step_timing.hpp"
#include "tasks/data_options.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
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

std::string ends_of(Time time, Range range) {
  return fmt::format("{} to {}", readable(time * range.low), readable(time * range.high));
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
  add_schedule_options(app, choice);
  choice.schedule_where_it_fits = true;
  app.get_option("--schedule")->description("An MSCCL XML schedule, for the calls that it fits");
  app.get_option("--schedule")->excludes("--stock");
  app.get_option("--in-place")->needs("--schedule");
  for (const char* stated_by_workload : {"--dtype", "--root"})
    app.remove_option(app.get_option(stated_by_workload));
  app.add_option("--seeds", seeds,
                 "Draws of ECMP paths to show the spread of: by default 5, up to 512 ranks")
      ->check(CLI::Range(1, sweep::kMaxSeeds));
  app.add_option("--workload", saved_workload, "Write the workload that is played to this file")
      ->type_name("FILE");
}

void ReplayOptions::check_outputs_of(const Session& session, std::size_t steps,
                                     std::vector<std::string> inputs,
                                     const std::string& other_output) const {
  if (steps != 1 && (needs_timeline(session) || !saved_workload.empty()))
    throw BadInput("--report, --trace and --workload take one job on one machine");
  inputs.insert(inputs.end(), machines.begin(), machines.end());
  inputs.push_back(choice.table);
  inputs.push_back(choice.schedule);
  check_outputs({report, trace, saved_workload, other_output}, inputs);
}

sim::RunOptions ReplayOptions::simulation_showing(Session& session) const {
  sim::RunOptions options = simulation();
  options.progress = [&session](std::string_view stage, double fraction) {
    session.progress(stage, fraction);
  };
  return options;
}

std::optional<int> ReplayOptions::seeds_to_try() const { return seed && !seeds ? 1 : seeds; }

void ReplayOptions::hand_over(Session& session, std::shared_ptr<const Workload> workload,
                              const Trace& timeline) const {
  if (!trace.empty()) save_trace(session, trace, timeline);
  if (!saved_workload.empty()) write_file(saved_workload, workload_text(*workload));
  session.products.workload = std::move(workload);
}

void ReplayOptions::check_schedule_ran(Session& session, const sweep::ReplayedStep& step) const {
  if (choice.schedule.empty()) return;
  for (const sim::JobReplay& job : step.replay.jobs) {
    for (const sim::LineReport& line : job.lines) {
      if (line.choice.algorithm == Algorithm::schedule) return;
    }
  }
  const Schedule unused = load_schedule(choice.schedule);
  session.warn_once(
      {{fmt::format("{} fits no call of the rank that ends last: it is for {} on {}, at sizes that "
                    "`sim --schedule` lists",
                    choice.schedule, unused.collective, counted(unused.gpus.size(), "rank"))}});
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
  lines.push_back("80% of measured steps should take " + ends_of(replay.step, step.ranges[job]));
  if (step.depends_on_seed) lines.push_back(spread_text(step, job));
  return lines;
}

void remark_on_cluster(Rows& rows, const sweep::ReplayedStep& step, const Machine& machine) {
  rows.remark(traffic_summary(step.replay.links));
  rows.remark(step_cost_source(machine));
  if (!step.replay.settled) rows.remark(fmt::format("some calls are {}", kUnsettled));
}

void add_step(report::Report& report, const Workload& workload, const sweep::ReplayedStep& step,
              const Trace& timeline) {
  for (std::size_t number = 0; const sim::JobReplay& job : step.replay.jobs) {
    if (!job.name.empty()) report.heading(job.name);
    std::vector<std::string> details{"80% range: " + ends_of(job.step, step.ranges[number]),
                                     "Bottleneck: " + job.bottleneck};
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
                      readable(line.running), ends_of(line.running, line.range),
                      readable(line.exposed), line.limit});
    }
    report.table({"call", "size", "group", "ranks", "calls", "measured", "alone", "in the step",
                  "80% range", "exposed or waiting", "limit"},
                 rows);
  }
  report.timeline("Timeline, of ranks that differ first", timeline);
  add_utilisation(report, "Link utilisation", step.replay.links);
  report.notes("Assumptions", workload.notes);
}

}  // namespace lockstep::tasks
