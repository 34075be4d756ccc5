// What each call of a workload takes when it runs alone, and what it asks of the links.
#pragma once

#include "backend/sim/network.hpp"
#include "backend/sim/replay.hpp"

namespace lockstep::sim {

/// One distinct call on one communicator.
struct LinkDemand {
  Choice choice;
  RunResult alone;
  /// Its bytes on each link that could be full: an index into LinkDemands::capacities, and the
  /// bytes.
  std::vector<std::pair<int, double>> contested;
};

struct LinkDemands {
  /// [group][communicator]: its ranks.
  std::vector<std::vector<std::vector<Rank>>> communicators;
  std::vector<LinkDemand> calls;
  /// [operation]: its first communicator's place in `calls`, which the others' follow.
  std::vector<int> first_call;
  /// Of links that could be full. Those that the same calls use alike are listed once.
  std::vector<Rate> capacities;
};

LinkDemands link_demands_of(const Cluster& cluster, const Topology& topology,
                            const Workload& workload, const Planner& planner,
                            const RunOptions& options);

}  // namespace lockstep::sim
