// Where the ranks of a benchmark or a conformance run are: threads of this process, or the
// processes that mpirun, srun or torchrun started.
#pragma once

#include <functional>

#include "runtime/bootstrap/launcher.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::bench {

inline constexpr int kMaxThreadRanks = 256;

struct RankOptions {
  std::optional<tuner::BackendKind> backend;
  std::optional<int> count;
};

class Ranks {
 public:
  /// Without a launcher or a count, there is one rank for each GPU, or two on the CPU.
  /// It sets LOCKSTEP_BACKEND, which also reaches a Lockstep that is loaded as another library, so
  /// read the settings afterwards.
  explicit Ranks(const RankOptions& options);

  /// Whether this process has rank 0, which alone prints.
  bool leads() const { return !launch_ || launch_->rank == Rank{0}; }
  /// Whether `rank` is the first of this process's ranks.
  bool first_here(Rank rank) const { return launch_ || rank == Rank{0}; }

  /// Runs `body` for each rank of this process, with a mesh of all ranks and the local rank.
  void each(const tuner::Settings& settings,
            const std::function<void(runtime::Mesh&, int)>& body) const;
  /// Call it between two uses of each(), so that a launcher's processes meet anew.
  void next_round() { ++round_; }

 private:
  std::optional<int> count_;
  std::optional<runtime::LauncherInfo> launch_;
  int round_ = 0;
};

}  // namespace lockstep::bench
