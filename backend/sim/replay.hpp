// A whole step of a workload: computation and collectives on several communicators and streams.
//
// Each distinct call is simulated once, alone. In the replay it then asks of every link the rate
// that it used there, and is slowed wherever calls that overlap ask for more than there is.
#pragma once

#include "backend/sim/simulator.hpp"
#include "model/workload/workload.hpp"

namespace lockstep::sim {

/// Ranks times operations. A larger replay is refused with BadInput.
inline constexpr std::uint64_t kMaxReplayed = 50'000'000;

/// With calls on more lines than this, as in a log, equal calls are reported under the first's
/// line.
inline constexpr std::size_t kMaxReportedLines = 50;

struct Planned {
  Choice choice;
  std::function<Plan(Rank)> plan_of;
};

/// Plans a collective operation on one communicator. The topology outlives the result.
using Planner = std::function<Planned(const Topology&, const WorkloadOperation&)>;

/// All the times that one line of the workload runs on the rank that ends last.
struct LineReport {
  const WorkloadOperation* operation;
  int calls = 0;
  int ranks = 0;  ///< of its communicator
  Choice choice;
  Time alone{};    ///< what the calls would take with the cluster to themselves
  Time running{};  ///< what they took, once all of their ranks had arrived
  Time exposed{};  ///< when they, or the wait for those ranks, ran beside no computation
  std::optional<LinkUse> limit;  ///< the link that one call keeps busiest
};

/// Times are those of the rank that ends last.
struct Replay {
  Time step{};
  Rank last_rank{};
  Time computation{};
  Time communication{};
  Time exposed{};                 ///< communication that no computation hides
  std::vector<LineReport> lines;  ///< of collectives, in the workload's order
  std::vector<LinkUse> links;
  std::string bottleneck;
  bool settled = true;  ///< as RunResult::settled, for all of the calls
};

/// The result points into `workload`. A late rank starts the whole step late. Throws as simulate()
/// does, and BadInput if the workload does not fit the job.
Replay replay(const Topology& topology, const Workload& workload, const Planner& planner,
              const RunOptions& options = {});

}  // namespace lockstep::sim
