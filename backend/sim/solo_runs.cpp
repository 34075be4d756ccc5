// Healthy nodes are alike, so a run on a small cluster serves every communicator of the same shape,
// wherever its nodes are. That fails only where a fault strikes, or where several flows may meet on
// an uplink. A lone message meets no other, so it too runs on the small cluster.
#include "backend/sim/solo_runs.hpp"

#include <algorithm>
#include <map>

#include "base/hash.hpp"
#include "model/machine/degraded.hpp"

namespace lockstep::sim {
namespace {

/// A communicator's GPUs, with its nodes numbered from 0.
struct Footprint {
  std::vector<Place> places;
  std::vector<int> nodes;  ///< the cluster's number for each

  Footprint(const Topology& job, std::span<const Rank> ranks) {
    for (const Rank rank : ranks) nodes.push_back(job.place(rank).node);
    std::ranges::sort(nodes);
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    for (const Rank rank : ranks) {
      const auto node = std::ranges::lower_bound(nodes, job.place(rank).node) - nodes.begin();
      places.push_back({static_cast<int>(node), job.place(rank).gpu});
    }
  }
};

Cluster without_uplinks(const Cluster& cluster, int nodes) {
  Machine machine = among_nodes(cluster.machine(), {});
  if (cluster.leaves() > 0) machine.fabric = {};
  return {std::move(machine), nodes};
}

/// Adds the links between switches that a message crosses, and those switches' latency.
void add_fabric(const Cluster& cluster, Place from, Place to, RunResult& message) {
  std::map<Resource, double> added;
  Time switching{};
  for (int channel = 0; channel < std::ssize(cluster.machine().nics); ++channel) {
    const int nic = cluster.nearest_nic(from.gpu, channel);
    if (channel > 0 && nic == cluster.nearest_nic(from.gpu)) break;
    const auto sent = std::ranges::find(message.loads, cluster.nic({from.node, nic}, Cluster::out),
                                        &LinkLoad::resource);
    for (int path = 0; sent != message.loads.end() && path < cluster.paths(); ++path) {
      const Route route = cluster.route(from, to, channel, path);
      switching = route.switching;
      for (const Resource resource : route.resources()) {
        if (cluster.in_fabric(resource)) added[resource] += sent->bytes / cluster.paths();
      }
    }
  }
  message.time += switching;
  const auto nics = std::ranges::find(message.links, ResourceKind::nic, &LinkUse::kind);
  const Bytes bytes = nics == message.links.end() ? 0_B : nics->bytes;
  for (const auto& [resource, load] : added) {
    message.loads.push_back({resource, load});
    if (message.links.back().kind != cluster.kind(resource))
      message.links.push_back({.kind = cluster.kind(resource), .bytes = bytes});
  }
}

}  // namespace

SoloRuns::SoloRuns(Planner planner, RunOptions options)
    : planner_(std::move(planner)), options_(std::move(options)) {
  options_.trace = nullptr;
  std::erase_if(options_.faults, [](const Fault& fault) { return is_of_rank(fault.kind); });
}

bool SoloRuns::is_healthy(const Machine& machine, std::span<const int> nodes) const {
  const auto is_here = [&](const DegradedPart& part) {
    return std::ranges::binary_search(nodes, part.node);
  };
  return std::ranges::none_of(machine.degraded, is_here) &&
         std::ranges::none_of(options_.faults, [&](const Fault& fault) {
           return is_of_uplink(fault.kind) ? nodes.size() > 1
                                           : std::ranges::binary_search(nodes, fault.node);
         });
}

SoloRun SoloRuns::run(const Cluster& cluster, const Topology& job,
                      const WorkloadCommunicator& communicator, const WorkloadOperation& call) {
  const Footprint footprint(job, communicator.ranks);
  const std::vector<int>& nodes = footprint.nodes;
  const bool on_uplinks = nodes.size() > 1 && cluster.leaves() > 0;
  const bool movable =
      is_healthy(job.machine(), nodes) && (!on_uplinks || communicator.of_messages);

  std::uint64_t key = call_hash(call);
  for (const Place place : footprint.places) key = hash_of(key, place.node, place.gpu);
  if (!movable) {
    for (const int node : nodes) key = hash_of(key, node);
    key = hash_of(key, cluster.nodes(), cluster.machine().fabric.seed);
  }
  if (!known_.contains(key)) {
    const Topology topology(among_nodes(job.machine(), nodes), footprint.places);
    const Planned planned = planner_(topology, call);
    known_[key] = {
        planned.choice,
        movable ? simulate({without_uplinks(cluster, topology.nodes()), topology, planned.plan_of},
                           {.method = options_.method, .progress = options_.progress})
                : simulate({cluster, topology, planned.plan_of, nodes}, options_)};
  }
  SoloRun solo = known_[key];
  if (!movable) return solo;
  const int parts = cluster.resources_per_node();
  for (LinkLoad& load : solo.result.loads)
    load.resource =
        cluster.on_node(nodes[index(load.resource) / parts], index(load.resource) % parts);
  if (on_uplinks) {
    add_fabric(cluster, job.place(communicator.ranks[0]), job.place(communicator.ranks[1]),
               solo.result);
  }
  return solo;
}

}  // namespace lockstep::sim
