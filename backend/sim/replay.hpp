// A whole step of a workload: computation and calls on several communicators and streams.
//
// Each distinct call is simulated once, alone. In the replay it then asks of every link the rate
// that it used there, and is slowed wherever calls that overlap ask for more than there is. Only
// one of each set of ranks that must stay in step is played.
#pragma once

#include "backend/sim/solo_runs.hpp"

namespace lockstep::sim {

/// Operations on all ranks that are played. A larger replay is refused with BadInput.
inline constexpr std::uint64_t kMaxReplayed = 50'000'000;

/// With calls on more lines than this, as in a log, equal calls are reported under the first's
/// line.
inline constexpr std::size_t kMaxReportedLines = 50;

/// All the times that one line of the workload runs on one rank: of those that run it, the last to
/// end.
struct LineReport {
  const WorkloadOperation* operation;
  int calls = 0;
  int ranks = 0;  ///< of its communicator
  Choice choice;
  Time alone{};       ///< what the calls would take with the cluster to themselves
  Time running{};     ///< what they took, once all of their ranks had arrived
  Time exposed{};     ///< when they, or the wait for those ranks, ran beside no computation
  Time measured{};    ///< what they took in a trace
  std::string limit;  ///< the link that held them longest, or that they keep busiest
  Range range;        ///< factors on `alone` and `running`
};

/// Why a step takes as long as it does. The times add up to the step.
struct Breakdown {
  Time computation{};    ///< of the mean rank, on a healthy GPU with an even share of the work
  Time idle{};           ///< of the mean rank, where the workload says so
  Time bubble{};         ///< stages wait for each other's computation
  Time straggling{};     ///< a rank is late, slow, or has more to do
  Time communication{};  ///< that nothing hides
  std::optional<Rank> straggler;
  const WorkloadOperation* call = nullptr;  ///< the one with most of that communication
  std::string link;                         ///< that limits it; empty if latency and lanes do
};

/// The part of the critical path that one operation makes up.
struct CriticalTime {
  int operation;
  Time time;
};

/// Times are for one step, and unless a type says otherwise those of the rank that ends last.
struct JobReplay {
  std::string name;
  int ranks = 0;
  Time step{};
  Rank last_rank{};
  Time computation{};
  Time communication{};
  Time exposed{};                 ///< communication and waiting that no computation hides
  std::vector<LineReport> lines;  ///< of calls, in the workload's order
  Breakdown breakdown;
  std::string bottleneck;
  /// From the end backwards: each operation is the one that let the one before it in this list
  /// start.
  std::vector<CriticalTime> critical_path;
};

struct Replay {
  std::vector<JobReplay> jobs;
  std::vector<LinkUse> links;
  int ranks_played = 0;
  bool settled = true;  ///< as RunResult::settled, for all of the calls

  /// That of the slowest job.
  Time step() const;
};

/// Replays any number of workloads on one machine, and simulates no call twice.
class Replayer {
 public:
  /// Method::exact also plays every rank.
  Replayer(Planner planner, RunOptions options);

  /// The result points into `workload`. A late rank starts the whole step late. Throws as
  /// simulate() does, Failure if ranks wait for each other for ever, and BadInput if the workload
  /// does not fit the job.
  Replay replay(const Topology& topology, const Workload& workload, Trace* trace = nullptr);

 private:
  RunOptions options_;
  SoloRuns solo_runs_;
};

}  // namespace lockstep::sim
