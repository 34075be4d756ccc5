// A workload made ready to play: every call's time alone, the links that calls could fill, and the
// sets of ranks, communicators and links that are so alike that one can stand for all.
#pragma once

#include "backend/sim/solo_runs.hpp"

namespace lockstep::sim {

/// A call's bytes on a link that could be full.
struct ContestedLoad {
  int link;  ///< into LinkDemands::capacities
  Resource resource;
  double bytes;
  int flows;  ///< like communicators that cross the link, this one included
};

/// One distinct call on one communicator.
struct LinkDemand {
  SoloRun alone;
  std::optional<Resource> busiest;
  double utilisation = 0;  ///< of that link, by this call alone
  std::vector<ContestedLoad> contested;
};

/// The first of a set of like ranks.
struct PlayedRank {
  Rank rank;
  int copies = 0;
  Time start{};
  double speed = 1;
};

/// The first of a set of like communicators.
struct PlayedCommunicator {
  int communicator;
  int members = 0;  ///< played ranks that must reach a call before it starts
};

struct LinkDemands {
  RankPrograms programs;
  std::vector<Time> durations;                 ///< [operation]: of computation, on a healthy GPU
  std::vector<Rate> rates;                     ///< [resource]
  std::vector<std::vector<LinkDemand>> calls;  ///< [communicator][as in its list of calls]
  std::vector<Rate> capacities;                ///< of the played links

  std::vector<PlayedRank> ranks;
  std::vector<PlayedCommunicator> communicators;
  std::vector<int> rank_played_by;          ///< [rank]: into `ranks`
  std::vector<int> communicator_played_by;  ///< [communicator]: into `communicators`

  /// Where a call of that operation stands in the communicator's list.
  int call_number(int communicator, int operation) const;
  /// The played communicator on which a played rank makes the call of an entry of its program.
  int played_communicator(int rank, int entry) const;
  /// That call.
  const LinkDemand& demand(int rank, int entry) const;
  const RankProgram& program(int rank) const { return programs.of(ranks[rank].rank); }
};

/// With Method::exact, every rank stands for itself alone.
LinkDemands link_demands_of(const Cluster& cluster, const Topology& topology,
                            const Workload& workload, SoloRuns& solo_runs,
                            const RunOptions& options);

}  // namespace lockstep::sim
