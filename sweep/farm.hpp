// Shares numbered tasks among processes, because SimGrid runs one simulation in each. The processes
// are `jobs` children on this host and, under mpirun or srun, as many again for each other rank.
#pragma once

#include <functional>
#include <string>

#include "tuner/settings/settings.hpp"

namespace lockstep::sweep {

struct Farm {
  std::size_t tasks = 0;
  int jobs = 1;
  /// Does a task, in any of the processes. `in_leader` says that it runs in the process that
  /// prints, and so may show its progress.
  std::function<std::string(std::size_t task, bool in_leader)> work;
  /// Receives each result in the leading process, in the tasks' order, as soon as it is known.
  std::function<void(std::size_t task, const std::string& result)> take;
  /// Runs now and then in the leading process, while it waits for a child to finish `task`.
  std::function<void(std::size_t task)> waiting;

  /// Whether this process is the one that takes the results.
  static bool leads();

  /// Throws what the earliest task to fail threw. The process must have no other threads.
  void run(const tuner::Settings& settings) const;
  /// Does every task on the calling thread, whatever launcher started the process. That is for a
  /// library, which may neither fork its host nor speak for it. Throws BadInput if `jobs` is
  /// over 1.
  void run_here() const;
};

}  // namespace lockstep::sweep
