// lockstep status: ask the jobs that are running on this host where their ranks are.
#include <future>

#include "base/files.hpp"
#include "cli/job_output.hpp"
#include "runtime/recorder/flight_recorder.hpp"

namespace lockstep::cli {
namespace {

struct StatusFlags : JobOutput {
  std::optional<std::uint64_t> job;
  std::optional<int> process;
  int watch_ms = 500;
};

Exit run_status(const StatusFlags& flags) {
  if (!flags.trace.empty()) require_writable(flags.trace);
  std::vector<runtime::LocalJob> found = runtime::find_local_jobs();
  std::erase_if(found, [&](const runtime::LocalJob& job) {
    return (flags.job && job.number != *flags.job) ||
           (flags.process && std::ranges::count(job.processes, *flags.process) == 0);
  });
  if (found.empty()) {
    throw Failure("no {}job of this user has a rank on this host, in this network namespace",
                  flags.job || flags.process ? "such " : "");
  }
  std::vector<std::future<runtime::JobRecords>> answers;
  answers.reserve(found.size());
  for (const runtime::LocalJob& job : found) {
    answers.push_back(std::async(std::launch::async, runtime::ask_status, job,
                                 std::chrono::milliseconds(flags.watch_ms)));
  }
  std::vector<runtime::JobRecords> jobs;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!jobs.emplace_back(answers[i].get()).empty()) continue;
    jobs.pop_back();
    fmt::print(stderr,
               "job {} does not answer: its processes here ({}) are stopped or have ended\n",
               found[i].number, fmt::join(found[i].processes, ", "));
  }
  const Exit exit = flags.print(jobs);
  return jobs.size() == found.size() ? exit : Exit::finding;
}

Action declare_status(CLI::App& app) {
  auto flags = std::make_shared<StatusFlags>();
  app.add_option("--job", flags->job, "Only the communicator with this number")->type_name("N");
  app.add_option("--pid", flags->process, "Only the communicators of this process")->type_name("N");
  app.add_option("--watch", flags->watch_ms,
                 "Time the ranks' launches for so long first (default 500)")
      ->type_name("MS")
      ->check(CLI::Range(0, static_cast<int>(runtime::kLongestWatch.count())));
  flags->add_to(app);
  return [flags] { return run_status(*flags); };
}

const Command kStatus("status",
                      "Ask running jobs which call each rank is in, and whom it waits for",
                      "lockstep status --format json", declare_status);

}  // namespace
}  // namespace lockstep::cli
