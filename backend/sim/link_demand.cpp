#include "backend/sim/link_demand.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "backend/sim/partition.hpp"

namespace lockstep::sim {
namespace {

std::uint64_t exact_bits(double value) { return std::bit_cast<std::uint64_t>(value); }

double busy_share(const LinkLoad& load, std::span<const Rate> rates, Time time) {
  return load.bytes / rates[index(load.resource)].bytes_per_s / (time.count() * 1e-6);
}

LinkDemand demand_of(SoloRun solo, std::span<const Rate> rates) {
  LinkDemand demand{std::move(solo)};
  for (const LinkLoad& load : demand.alone.result.loads) {
    const double busy = busy_share(load, rates, demand.alone.result.time);
    if (busy <= demand.utilisation * (1 + 1e-9)) continue;
    demand.utilisation = busy;
    demand.busiest = load.resource;
  }
  return demand;
}

/// [resource]: whether it could ever be full; the replay leaves out the rest. A communicator runs
/// one call at a time on each stream, so the most that it asks of a link is that many times the
/// highest rate of any one call.
std::vector<bool> contested_resources(const LinkDemands& all) {
  std::vector<double> asked(all.rates.size());
  std::vector<double> most(all.rates.size());
  for (std::size_t i = 0; i < all.calls.size(); ++i) {
    for (const LinkDemand& call : all.calls[i]) {
      for (const LinkLoad& load : call.alone.result.loads) {
        double& share = most[index(load.resource)];
        share = std::max(share, busy_share(load, all.rates, call.alone.result.time));
      }
    }
    for (const LinkDemand& call : all.calls[i]) {
      for (const LinkLoad& load : call.alone.result.loads) {
        asked[index(load.resource)] +=
            std::exchange(most[index(load.resource)], 0) * all.programs.communicators[i].streams;
      }
    }
  }
  std::vector<bool> contested(asked.size());
  for (std::size_t i = 0; i < asked.size(); ++i) contested[i] = asked[i] > 1 + 1e-6;
  return contested;
}

/// Ranks, communicators and contested links, as the vertices of one graph. Two ranks stay in step
/// if nothing in that graph tells them apart, however far away.
class LikenessGraph {
 public:
  LikenessGraph(LinkDemands& all, std::span<const PlayedRank> ranks, bool fold)
      : all_(all), first_communicator_(static_cast<int>(ranks.size())) {
    const RankPrograms& programs = all.programs;
    for (const PlayedRank& rank : ranks) {
      add_vertex(hash_of(0, fold ? programs.program_of[index(rank.rank)] : index(rank.rank),
                         exact_bits(rank.start.count()), exact_bits(rank.speed)));
    }
    for (int i = 0; i < std::ssize(programs.communicators); ++i) add_communicator(i);
    for (int rank = 0; rank < first_communicator_; ++rank) {
      for (int handle = 0; const int communicator : programs.behind[rank])
        join(rank, first_communicator_ + communicator, hash_of(0, handle++));
    }
    const std::vector<bool> contested = contested_resources(all);
    for (int i = 0; i < std::ssize(programs.communicators); ++i) add_links(i, contested);
  }

  void choose_players(std::span<const PlayedRank> ranks) {
    Partition partition(marks_);
    partition.refine([&](int vertex) {
      for (const auto& [neighbour, label] : edges_[vertex]) partition.tell(neighbour, label);
    });
    // No class has two kinds of vertex, so one table numbers the played ones of each kind.
    std::vector<int> played(partition.classes(), -1);
    const auto player_for = [&](int vertex, auto& players, const auto& otherwise) {
      int& number = played[partition.class_of(vertex)];
      if (number >= 0) return number;
      players.push_back(otherwise);
      return number = static_cast<int>(players.size()) - 1;
    };
    for (const PlayedRank& rank : ranks) {
      all_.rank_played_by.push_back(player_for(index(rank.rank), all_.ranks, rank));
      ++all_.ranks[all_.rank_played_by.back()].copies;
    }
    for (int i = 0; i < std::ssize(all_.calls); ++i) {
      all_.communicator_played_by.push_back(
          player_for(first_communicator_ + i, all_.communicators, PlayedCommunicator{i}));
    }
    std::map<Resource, int> link_of;
    for (const auto& [resource, vertex] : link_vertex_)
      link_of[resource] = player_for(vertex, all_.capacities, all_.rates[index(resource)]);
    for (const PlayedCommunicator& communicator : all_.communicators)
      list_contested_loads(communicator.communicator, link_of, partition);
  }

 private:
  int add_vertex(std::uint64_t mark) {
    marks_.push_back(mark);
    edges_.emplace_back();
    return static_cast<int>(marks_.size()) - 1;
  }

  int label_for(std::uint64_t hash) {
    return labels_.try_emplace(hash, labels_.size()).first->second;
  }

  void join(int a, int b, std::uint64_t how) {
    const int label = label_for(how);
    edges_[a].emplace_back(b, label);
    edges_[b].emplace_back(a, label);
  }

  void add_communicator(int number) {
    const WorkloadCommunicator& communicator = all_.programs.communicators[number];
    std::uint64_t mark = hash_of(1, communicator.group, communicator.of_messages);
    for (std::size_t i = 0; i < communicator.calls.size(); ++i) {
      mark = hash_of(mark, communicator.calls[i],
                     exact_bits(all_.calls[number][i].alone.result.time.count()));
    }
    const int vertex = add_vertex(mark);
    for (const Rank rank : communicator.ranks)
      join(index(rank), vertex,
           hash_of(1, communicator.of_messages && rank == communicator.ranks[0]));
  }

  /// By contested resource: a hash of the bytes that each of the communicator's calls puts on it.
  template <typename Wanted>
  std::map<Resource, std::uint64_t> uses_of(int communicator, const Wanted& wanted) const {
    std::map<Resource, std::uint64_t> uses;
    for (int number = 0; const LinkDemand& call : all_.calls[communicator]) {
      for (const auto [resource, bytes] : call.alone.result.loads) {
        if (wanted(resource))
          uses[resource] = hash_of(2, uses[resource], number, exact_bits(bytes));
      }
      ++number;
    }
    return uses;
  }

  void add_links(int communicator, const std::vector<bool>& contested) {
    const auto is_contested = [&](Resource resource) { return contested[index(resource)]; };
    for (const auto& [resource, use] : uses_of(communicator, is_contested)) {
      const auto [link, is_new] = link_vertex_.try_emplace(resource, marks_.size());
      if (is_new) add_vertex(hash_of(2, exact_bits(all_.rates[index(resource)].bytes_per_s)));
      join(first_communicator_ + communicator, link->second, use);
    }
  }

  /// Of like links that the communicator uses alike, it keeps one.
  void list_contested_loads(int communicator, const std::map<Resource, int>& link_of,
                            const Partition& partition) {
    const int own_class = partition.class_of(first_communicator_ + communicator);
    std::set<std::pair<int, int>> seen;
    std::map<Resource, int> flows;
    const auto is_contested = [&](Resource resource) { return link_of.contains(resource); };
    for (const auto& [resource, use] : uses_of(communicator, is_contested)) {
      const int label = label_for(use);
      if (!seen.emplace(link_of.at(resource), label).second) continue;
      for (const auto& [user, how] : edges_[link_vertex_.at(resource)])
        flows[resource] += how == label && partition.class_of(user) == own_class ? 1 : 0;
    }
    for (LinkDemand& call : all_.calls[communicator]) {
      for (const auto [resource, bytes] : call.alone.result.loads) {
        if (flows.contains(resource))
          call.contested.push_back({link_of.at(resource), resource, bytes, flows[resource]});
      }
    }
  }

  LinkDemands& all_;
  int first_communicator_;
  std::vector<std::uint64_t> marks_;
  std::vector<std::vector<std::pair<int, int>>> edges_;  ///< [vertex]: neighbours and labels
  std::unordered_map<std::uint64_t, int> labels_;
  std::map<Resource, int> link_vertex_;
};

void count_members(LinkDemands& all) {
  for (PlayedCommunicator& played : all.communicators) {
    const WorkloadCommunicator& communicator = all.programs.communicators[played.communicator];
    std::set<int> players;
    for (const Rank rank : communicator.ranks) players.insert(all.rank_played_by[index(rank)]);
    // One played rank may stand for both ends of a message, and then arrives twice.
    played.members = communicator.of_messages ? 2 : static_cast<int>(players.size());
  }
}

}  // namespace

int LinkDemands::call_number(int communicator, int operation) const {
  const std::vector<int>& list = programs.communicators[communicator].calls;
  return static_cast<int>(std::ranges::lower_bound(list, programs.same_call[operation]) -
                          list.begin());
}

int LinkDemands::played_communicator(int rank, int entry) const {
  const int handle = program(rank).entries[entry].handle;
  return communicator_played_by[programs.behind[index(ranks[rank].rank)][handle]];
}

const LinkDemand& LinkDemands::demand(int rank, int entry) const {
  const int communicator = communicators[played_communicator(rank, entry)].communicator;
  return calls[communicator][call_number(communicator, program(rank).entries[entry].operation)];
}

LinkDemands link_demands_of(const Cluster& cluster, const Topology& topology,
                            const Workload& workload, SoloRuns& solo_runs,
                            const RunOptions& options) {
  const std::vector<Time> starts = delays(topology.ranks(), options.faults);
  refuse_dead_ranks(topology, starts);
  LinkDemands all{programs_of(workload, topology.ranks()),
                  durations_on(topology.machine(), workload), capacities(cluster, options.faults)};
  const std::vector<double> speeds = compute_speeds(topology, options.faults);
  const std::vector<WorkloadCommunicator>& communicators = all.programs.communicators;
  for (const WorkloadCommunicator& communicator : communicators) {
    if (options.progress) {
      options.progress("timing each call", static_cast<double>(all.calls.size()) /
                                               static_cast<double>(communicators.size()));
    }
    std::vector<LinkDemand>& calls = all.calls.emplace_back();
    for (const int operation : communicator.calls) {
      const WorkloadOperation& call = workload.operations[operation];
      at_line(workload, call.line, [&] {
        calls.push_back(demand_of(solo_runs.run(cluster, topology, communicator, call), all.rates));
      });
    }
  }
  std::vector<PlayedRank> ranks;
  ranks.reserve(starts.size());
  for (int rank = 0; rank < topology.ranks(); ++rank)
    ranks.push_back({.rank = Rank{rank}, .start = starts[rank], .speed = speeds[rank]});
  LikenessGraph(all, ranks, options.method != Method::exact).choose_players(ranks);
  count_members(all);
  return all;
}

}  // namespace lockstep::sim
