// Shares numbered tasks among processes, because SimGrid runs one simulation in each: among --jobs
// of them on this host and, under mpirun or srun, among the launcher's ranks.
#pragma once

#include <functional>
#include <string>

#include "tuner/settings/settings.hpp"

namespace lockstep::cli {

struct Farm {
  std::size_t tasks = 0;
  int jobs = 1;
  /// Runs in any of the processes. `alone` says that it is the only one, and may show progress.
  std::function<std::string(std::size_t task, bool alone)> work;
  /// Runs in the first process only, in the tasks' order, as soon as it can.
  std::function<void(std::size_t task, const std::string& result)> take;
  /// Likewise, while it waits for another.
  std::function<void(std::size_t task)> waiting;

  /// Whether this process is the one that takes the results.
  static bool leads();

  /// Throws what the earliest task to fail threw. The process must have no other threads.
  void run(const tuner::Settings& settings) const;
};

}  // namespace lockstep::cli
