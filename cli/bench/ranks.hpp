// Where a benchmark's ranks run: as threads of this process, or as a launcher's processes.
#pragma once

#include "cli/bench/measure.hpp"
#include "runtime/bootstrap/launcher.hpp"

namespace lockstep::cli {

inline constexpr int kMaxThreadRanks = 256;

/// --backend and --ranks.
struct RankOptions {
  std::optional<tuner::BackendKind> backend;
  std::optional<int> count;

  /// The object must stay in place until the flags are parsed.
  void add_to(CLI::App& app);
};

class Ranks {
 public:
  /// Without a launcher or a count, there is one rank for each GPU, or two on the CPU.
  /// It sets LOCKSTEP_BACKEND, which also reaches a Lockstep that --library names, so read the
  /// settings afterwards.
  explicit Ranks(const RankOptions& options);

  /// Whether this process has rank 0, which alone prints.
  bool leads() const { return !launch_ || launch_->rank == Rank{0}; }

  /// Runs `body` for each rank of this process, with a mesh of all ranks and the local rank.
  void each(const tuner::Settings& settings,
            const std::function<void(runtime::Mesh&, int)>& body) const;

  /// `sink` runs once in this process for each size.
  void run(const Sweep& sweep, const TimingSink& sink);

 private:
  void run_here(const Sweep& sweep, const TimingSink& sink) const;
  void run_in_child(const Sweep& sweep, const TimingSink& sink) const;

  std::optional<int> count_;
  std::optional<runtime::LauncherInfo> launch_;
  int round_ = 0;
};

}  // namespace lockstep::cli
