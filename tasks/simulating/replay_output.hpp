// What `replay` and `step` share: more flags, and how they show a replayed step.
#pragma once

#include "sweep/replayed_step.hpp"
#include "tasks/simulating/sim_options.hpp"

namespace lockstep::tasks {

struct ReplayOptions : SimOptions {
  std::optional<int> seeds;
  std::string saved_workload;

  void add_replay_flags(CLI::App& app);

  /// Throws BadInput unless the outputs can be written, and there is one `step` for them to be of.
  void check_outputs_of(const Session& session, std::size_t steps, std::vector<std::string> inputs,
                        const std::string& other_output = "") const;
  /// As simulation(), with a progress display.
  sim::RunOptions simulation_showing(Session& session) const;
  /// That of --seeds, or else 1 with --seed.
  std::optional<int> seeds_to_try() const;
  bool needs_timeline(const Session& session) const {
    return !trace.empty() || session.wants_report(report);
  }
  /// Leaves the workload with the session, and writes the files of --trace and --workload.
  void hand_over(Session& session, std::shared_ptr<const Workload> workload,
                 const Trace& timeline) const;
  /// Warns if --schedule was given, and is for none of the step's calls.
  void check_schedule_ran(Session& session, const sweep::ReplayedStep& step) const;
};

/// With a unit in a table, and otherwise a number of `unit`.
Cell time_cell(Format format, Time time, Time unit = Time{1});

/// What the step comes to, what it is made of and how it varies, in a few lines.
std::vector<std::string> step_summary(const sweep::ReplayedStep& step, std::size_t job);
/// The lines that follow those of all jobs.
void remark_on_cluster(Rows& rows, const sweep::ReplayedStep& step, const Machine& machine);

/// Each job's parts and calls, the timeline, and the links.
void add_step(report::Report& report, const Workload& workload, const sweep::ReplayedStep& step,
              const Trace& timeline);

}  // namespace lockstep::tasks
