#include "backend/sim/link_demand.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/hash.hpp"
#include "model/machine/degraded.hpp"

namespace lockstep::sim {
namespace {

bool affects_hardware(const Fault& fault) {
  return fault.kind != Fault::Kind::late_rank && fault.kind != Fault::Kind::dead_rank;
}

/// Simulates one operation on each of its communicators.
class SoloRuns {
 public:
  SoloRuns(const Cluster& cluster, const Topology& job, const WorkloadOperation& operation,
           const Planner& planner, const RunOptions& options)
      : cluster_(cluster), job_(job), operation_(operation), planner_(planner), options_(options) {
    options_.trace = nullptr;
    std::erase_if(options_.faults, std::not_fn(affects_hardware));
  }

  LinkDemand on(std::span<const Rank> ranks) {
    std::map<int, int> own_number;
    for (const Rank rank : ranks) own_number[job_.place(rank).node];
    std::vector<int> nodes;
    for (auto& [node, number] : own_number) {
      number = static_cast<int>(nodes.size());
      nodes.push_back(node);
    }
    std::vector<Place> places;
    std::vector<int> gpus;
    for (const Rank rank : ranks) {
      places.push_back({own_number[job_.place(rank).node], job_.place(rank).gpu});
      gpus.push_back(places.back().gpu);
    }
    if (nodes.size() > 1 || std::ranges::count(options_.faults, nodes[0], &Fault::node) > 0 ||
        std::ranges::count(job_.machine().degraded, nodes[0], &DegradedPart::node) > 0) {
      return run(cluster_, std::move(places), std::move(nodes), options_);
    }

    // Healthy nodes are alike, so one run on a cluster of one serves them all.
    if (!inside_node_.contains(gpus)) {
      inside_node_[gpus] = run(Cluster(among_nodes(job_.machine(), {}), 1), std::move(places), {},
                               {.method = options_.method, .progress = options_.progress});
    }
    LinkDemand demand = inside_node_[gpus];
    for (LinkLoad& load : demand.alone.loads)
      load.resource = cluster_.on_node(nodes[0], index(load.resource));
    return demand;
  }

 private:
  LinkDemand run(const Cluster& cluster, std::vector<Place> places, std::vector<int> nodes,
                 const RunOptions& options) const {
    const Topology topology(among_nodes(job_.machine(), nodes), std::move(places));
    const Planned planned = planner_(topology, operation_);
    return {planned.choice,
            simulate({cluster, topology, planned.plan_of, std::move(nodes)}, options)};
  }

  const Cluster& cluster_;
  const Topology& job_;
  const WorkloadOperation& operation_;
  const Planner& planner_;
  RunOptions options_;
  std::map<std::vector<int>, LinkDemand> inside_node_;  ///< by the GPUs used
};

/// Finds the links that could ever be full; the replay leaves out the rest. A communicator runs one
/// call at a time on each stream. So the most that is asked of a link is the sum, over
/// communicators and streams, of the highest rate that any one call puts on it.
void find_contested_links(LinkDemands& all, const Workload& workload, std::span<const Rate> rates) {
  std::map<std::tuple<int, std::string_view>, std::set<int>> calls_by_queue;
  for (std::size_t i = 0; i < workload.operations.size(); ++i) {
    const WorkloadOperation& operation = workload.operations[i];
    if (operation.collective)
      calls_by_queue[{operation.group, operation.stream}].insert(all.first_call[i]);
  }
  std::vector<double> demand(rates.size());
  std::vector<std::uint64_t> users(rates.size());
  for (const auto& [queue, firsts] : calls_by_queue) {
    for (int offset = 0; offset < std::ssize(all.communicators[std::get<0>(queue)]); ++offset) {
      std::unordered_map<int, double> most;
      for (const int first : firsts) {
        const RunResult& alone = all.calls[first + offset].alone;
        for (const auto [resource, bytes] : alone.loads) {
          double& rate = most[index(resource)];
          rate = std::max(rate, bytes / alone.time.count() * 1e6);
          users[index(resource)] = hash_of(users[index(resource)], first + offset, bytes);
        }
      }
      for (const auto& [resource, rate] : most) demand[resource] += rate;
    }
  }

  std::set<std::uint64_t> known;
  std::vector<int> link_of(rates.size(), -1);
  for (std::size_t i = 0; i < rates.size(); ++i) {
    if (demand[i] <= rates[i].bytes_per_s) continue;
    if (!known.insert(hash_of(users[i], rates[i].bytes_per_s)).second) continue;
    link_of[i] = static_cast<int>(all.capacities.size());
    all.capacities.push_back(rates[i]);
  }
  for (LinkDemand& call : all.calls) {
    for (const auto [resource, bytes] : call.alone.loads) {
      if (link_of[index(resource)] >= 0)
        call.contested.emplace_back(link_of[index(resource)], bytes);
    }
  }
}

/// Runs `work`, and starts the message of what it throws with the place in the workload.
void at_line(const Workload& workload, int line, const std::function<void()>& work) {
  try {
    work();
  } catch (const BadInput& error) {
    throw BadInput("{}:{}: {}", workload.origin, line, error.what());
  } catch (const Failure& error) {
    throw Failure("{}:{}: {}", workload.origin, line, error.what());
  }
}

}  // namespace

LinkDemands link_demands_of(const Cluster& cluster, const Topology& topology,
                            const Workload& workload, const Planner& planner,
                            const RunOptions& options) {
  const std::vector<Rate> rates = capacities(cluster, options.faults);
  LinkDemands all;
  for (const CommunicatorGroup& group : workload.groups) {
    at_line(workload, group.line,
            [&] { all.communicators.push_back(group.communicators(topology.ranks())); });
  }
  std::map<std::tuple<int, Collective, std::uint64_t, DataType, Rank>, int> known;
  for (const WorkloadOperation& operation : workload.operations) {
    int& first = all.first_call.emplace_back(-1);
    if (!operation.collective) continue;
    const auto [entry, is_new] =
        known.try_emplace({operation.group, *operation.collective, operation.bytes.count,
                           operation.type, operation.root},
                          all.calls.size());
    first = entry->second;
    if (!is_new) continue;
    at_line(workload, operation.line, [&] {
      SoloRuns runs(cluster, topology, operation, planner, options);
      for (const auto& ranks : all.communicators[operation.group])
        all.calls.push_back(runs.on(ranks));
    });
  }
  find_contested_links(all, workload, rates);
  return all;
}

}  // namespace lockstep::sim
