// What a workload's calls take when each runs alone, and what they ask of the links.
#pragma once

#include <unordered_map>

#include "backend/sim/simulator.hpp"
#include "model/cost/range.hpp"
#include "model/workload/programs.hpp"

namespace lockstep::sim {

struct Planned {
  Choice choice;
  std::function<Plan(Rank)> plan_of;
  Range range;
  bool circulant = false;  ///< as is_circulant says of the call
};

/// Plans a call on one communicator. The topology outlives the result.
using Planner = std::function<Planned(const Topology&, const WorkloadOperation&)>;

struct SoloRun {
  Choice choice;
  RunResult result;  ///< its loads are on the resources of the whole cluster
  Range range;
};

/// Remembers what it has simulated. All jobs must be on one machine, but for the fabric's seed.
class SoloRuns {
 public:
  SoloRuns(Planner planner, RunOptions options);

  SoloRun run(const Cluster& cluster, const Topology& job, const WorkloadCommunicator& communicator,
              const WorkloadOperation& call);

 private:
  bool is_healthy(const Machine& machine, std::span<const int> nodes) const;

  Planner planner_;
  RunOptions options_;
  std::unordered_map<std::uint64_t, SoloRun> known_;
};

}  // namespace lockstep::sim
