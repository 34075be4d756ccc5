// This process's part in a job that mpirun, srun or torchrun started.
#pragma once

#include "runtime/bootstrap/mesh.hpp"

namespace lockstep::runtime {

struct LauncherInfo {
  std::string launcher;
  Rank rank{};
  int ranks = 1;
  int local_rank = 0;
  std::string job;  ///< the same in all of the job's processes, and in no other job's
};

/// Empty outside a launcher. Throws BadInput if its variables make no sense.
std::optional<LauncherInfo> find_launch();

/// Collective. With MASTER_ADDR set, the ranks meet there, on the port after MASTER_PORT. Otherwise
/// rank 0 leaves the job's id, for as long as it is needed, in a private file in the current
/// folder. A job that joins several times gives each a new `round`.
std::unique_ptr<Mesh> join_launch(const LauncherInfo& launch, const MeshOptions& options,
                                  int round = 0);

}  // namespace lockstep::runtime
