#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "base/progress.hpp"
#include "model/cost/overlap.hpp"
#include "sweep/farm.hpp"
#include "tasks/data_options.hpp"
#include "tasks/put_options.hpp"
#include "tasks/simulating/sim_rows.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
namespace {

constexpr int kMaxJobs = 1024;

struct SimFlags : SimOptions {
  Collective collective = Collective::allreduce;
  SweepOptions sweep;
  std::vector<std::string> measured;
  std::vector<std::string> names;
  int jobs = 1;
  int gpus_per_thread = 1;
  bool uneven = false;
  std::optional<Time> failover;
};

/// One for each machine and node count. A deque, since a job cannot be moved.
std::deque<tuner::Job> jobs_of(Session& session, const SimFlags& flags,
                               const tuner::Settings& settings) {
  std::deque<tuner::Job> jobs;
  for (const ShapeOptions& shape : flags.shapes()) {
    const Topology topology = flags.topology(session, shape);
    if (jobs.empty() || jobs.back().topology().machine().name != topology.machine().name)
      warn_if_graph_is_idle(session, topology.machine(), flags.choice);
    jobs.emplace_back(topology, settings, flags.choice);
  }
  return jobs;
}

/// What a file lacks is taken from the job that it is printed beside.
std::optional<tuner::Dataset> measured_rows(Session& session, const SimFlags& flags,
                                            const std::deque<tuner::Job>& jobs) {
  if (flags.measured.empty()) return std::nullopt;
  const Topology& first = jobs.front().topology();
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(jobs, holds, &tuner::Job::topology);
  };
  tuner::Corrections corrections;
  if (all([&](const Topology& job) {
        return job.ranks() == first.ranks() && job.nodes() == first.nodes();
      })) {
    corrections.expected = {flags.collective, first.nodes(), first.ranks()};
  } else if (const int each = first.ranks() / first.nodes();
             all([&](const Topology& job) { return job.ranks() == job.nodes() * each; })) {
    corrections.ranks_per_node = each;
  }
  return load_data(session, flags.measured, corrections, flags.names);
}

Exit run_sim(Session& session, const SimFlags& flags) {
  std::vector<std::string> inputs = flags.machines;
  inputs.push_back(flags.choice.table);
  inputs.push_back(flags.choice.schedule);
  check_outputs({flags.report, flags.trace}, inputs);
  check_put_flags(flags.collective, flags.choice, flags.uneven);
  const tuner::Settings settings = settings_for(session, flags.choice);
  const std::vector<Bytes> sizes = flags.choice.sizes_that_apply(settings, flags.sweep.sizes());
  const std::deque<tuner::Job> jobs = jobs_of(session, flags, settings);
  const sim::RunOptions common = flags.simulation();
  const std::size_t rows = jobs.size() * sizes.size();
  if (!flags.trace.empty() && rows > 1)
    throw BadInput("--trace takes one shape and one size: give --bytes");

  std::optional<SimPrinter> printer;
  if (!session.given.owns_process || sweep::Farm::leads())
    printer.emplace(session, flags, flags.collective, measured_rows(session, flags, jobs));
  const auto show = [&](std::size_t row, std::string_view stage, double fraction) {
    session.progress(fmt::format("row {} of {}: {}", row + 1, rows, stage), fraction);
  };
  const auto work = [&](std::size_t row, bool in_leader) {
    sim::RunOptions options = common;
    options.failover = flags.failover;
    Trace trace;
    if (!flags.trace.empty()) options.trace = &trace;
    options.progress = [&](std::string_view stage, double fraction) {
      in_leader ? show(row, stage, fraction) : stop_if_interrupted();
    };
    const tuner::Job& job = jobs[row / sizes.size()];
    const Bytes size = sizes[row % sizes.size()];
    sweep::SimulatedCall result = flags.collective == Collective::putsignal
                                      ? sweep::simulate_puts(job, size, flags.uneven, options)
                                      : sweep::simulate_call(job, flags.collective, size, options);
    result.time = std::max(result.time, time_to_issue(job.topology(), flags.gpus_per_thread));
    if (!flags.trace.empty()) save_trace(session, flags.trace, trace);
    return result.packed();
  };
  bool told_of_rounding = false;
  const auto take = [&](std::size_t row, const std::string& result) {
    const auto done = sweep::SimulatedCall::unpacked(result);
    const Bytes asked = sizes[row % sizes.size()];
    if (done.bytes == 0_B && asked > 0_B && !std::exchange(told_of_rounding, true)) {
      session.warn(fmt::format(
          "{} rounds down to no {} elements, as in nccl-tests, so its row is of an empty call",
          readable(asked), flags.choice.type));
    }
    printer->print(jobs[row / sizes.size()].topology(), done, (row + 1) % sizes.size() == 0);
  };
  const auto waiting = [&](std::size_t row) {
    show(row, "sweep", static_cast<double>(row) / static_cast<double>(rows));
  };
  const sweep::Farm farm{rows, flags.jobs, work, take, waiting};
  session.given.owns_process ? farm.run(settings) : farm.run_here();
  if (printer) printer->finish();
  return Exit::fine;
}

Work declare_sim(CLI::App& app) {
  const auto flags = std::make_shared<SimFlags>();
  add_collective_argument(app, flags->collective);
  flags->add_to(app);
  add_schedule_options(app, flags->choice);
  flags->sweep.add_to(app);
  add_uneven_flag(app, flags->uneven);
  app.add_option_function<double>(
         "--failover", [&failover = flags->failover](double ms) { failover = Time{ms * 1000}; },
         "Move a dead NIC's connections after so many milliseconds; 0 for the calls that follow")
      ->type_name("MS")
      ->check(CLI::Range(0.0, 60'000.0))
      ->needs("--fault")
      ->excludes("--adapt");
  app.add_option("--gpus-per-thread", flags->gpus_per_thread,
                 "GPUs for which one host thread issues each call, as -g of nccl-tests (default 1)")
      ->check(CLI::Range(1, kMaxRanks))
      ->excludes("--graph");
  app.add_option("--jobs", flags->jobs, "Processes that share the sweep, on each host")
      ->check(CLI::Range(1, kMaxJobs));
  app.add_option("--measured", flags->measured, "A dataset or log to print beside the predictions")
      ->allow_extra_args(false)
      ->type_name("DATA");
  add_names_option(app, flags->names);
  return [flags](Session& session) { return run_sim(session, *flags); };
}

}  // namespace

constinit const Task kSimTask{
    "sim", "Simulate a collective on a cluster",
    "lockstep sim allreduce --machine mi300x --nodes 1,4,16 -b 1M -e 1G -f 4", declare_sim,
    OnCtrlC::winds_down};

}  // namespace lockstep::tasks
