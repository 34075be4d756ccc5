#include "sweep/farm.hpp"

#include <deque>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/progress.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/discovery/job.hpp"

namespace lockstep::sweep {
namespace {

/// Tasks are dealt out in turn: first to the launcher's ranks, and on each to its workers.
std::deque<ChildProcess> start_workers(const Farm& farm, std::size_t own, std::size_t hosts) {
  std::deque<ChildProcess> workers;
  if (farm.jobs == 1) return workers;
  const std::size_t stride = hosts * farm.jobs;
  for (std::size_t first = own; first < std::min(farm.tasks, stride); first += hosts) {
    workers.emplace_back("a worker", [&](const ChildProcess::Send& send) {
      for (std::size_t task = first; task < farm.tasks; task += stride)
        send(farm.work(task, false));
    });
  }
  return workers;
}

}  // namespace

bool Farm::leads() {
  return runtime::find_launch().value_or(runtime::LauncherInfo{}).rank == Rank{0};
}

void Farm::run_here() const {
  if (jobs > 1) {
    throw BadInput("only the program takes --jobs: a library call starts no processes");
  }
  for (std::size_t task = 0; task < tasks; ++task) take(task, work(task, true));
}

void Farm::run(const tuner::Settings& settings) const {
  constexpr std::string_view kTag = "sweep";
  const runtime::LauncherInfo launch = runtime::find_launch().value_or(runtime::LauncherInfo{});
  const std::size_t hosts = launch.ranks;
  const std::size_t own = index(launch.rank);
  // Before the mesh, which starts a thread.
  const std::deque<ChildProcess> workers = start_workers(*this, own, hosts);
  const auto mesh =
      hosts > 1 ? runtime::join_launch(launch, runtime::mesh_options(settings)) : nullptr;

  // A task may outlast any time-out. A process that dies is noticed all the same.
  const runtime::WaitLimit unlimited{std::chrono::years(1)};
  const auto do_here = [&](std::size_t task) {
    if (workers.empty()) return work(task, own == 0);
    const auto wait = [&] { own == 0 ? waiting(task) : stop_if_interrupted(); };
    return workers[task / hosts % jobs].receive(wait).value();
  };

  if (own == 0) {
    for (std::size_t task = 0; task < tasks; ++task) {
      const Rank host{static_cast<int>(task % hosts)};
      take(task, host == Rank{0} ? do_here(task) : result_of(mesh->receive(host, kTag, unlimited)));
    }
    for (int other = 1; other < launch.ranks; ++other) mesh->send(Rank{other}, kTag, {});
  } else {
    for (std::size_t task = own; task < tasks; task += hosts) {
      const std::string outcome = outcome_of([&] { return do_here(task); });
      mesh->send(Rank{0}, kTag, outcome);
      if (!succeeded(outcome)) break;
    }
    mesh->receive(Rank{0}, kTag, unlimited);  // the leader has all the results
  }
  if (mesh) mesh->barrier("the end of the sweep");
}

}  // namespace lockstep::sweep
