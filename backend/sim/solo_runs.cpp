// Healthy nodes are alike, so a run on a small cluster serves every communicator of the same shape,
// wherever its nodes are. That fails only where a fault strikes, or where several flows may meet on
// an uplink. A lone message meets no other, so it too runs on the small cluster. Likewise one run
// serves the communicators on like rails, as a job's data-parallel ones are.
#include "backend/sim/solo_runs.hpp"

#include <algorithm>
#include <map>

#include "backend/sim/like_nodes.hpp"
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

/// The parts of a node that a GPU's traffic crosses to its like on another, channel by channel.
std::vector<int> parts_of_rail(const Cluster& cluster, std::span<const int> nodes, int gpu) {
  std::vector<int> parts;
  for (int channel = 0; channel < std::ssize(cluster.machine().nics); ++channel) {
    const Route route = cluster.route({nodes[0], gpu}, {nodes[1], gpu}, channel);
    for (const Resource resource : route.resources()) {
      if (const std::optional<Resource> part = cluster.on_first_node(resource))
        parts.push_back(index(*part));
    }
  }
  return parts;
}

/// Whether two rails have parts of the same rates, which their channels share in the same way.
bool are_like_rails(const Cluster& cluster, std::span<const int> a, std::span<const int> b) {
  const auto first_use = [](std::span<const int> parts, int part) {
    return std::ranges::find(parts, part) - parts.begin();
  };
  return std::ranges::equal(a, b, [&](int in_a, int in_b) {
    return cluster.rate(Resource{in_a}) == cluster.rate(Resource{in_b}) &&
           first_use(a, in_a) == first_use(b, in_b);
  });
}

/// Moves a footprint that has the same GPU of each of its nodes to the first like rail. Returns the
/// footprint's own part for each part of that rail, or nothing if it stays.
std::map<int, int> move_to_like_rail(const Cluster& cluster, Footprint& footprint) {
  const int own_gpu = footprint.places.front().gpu;
  if (footprint.nodes.size() < 2 || footprint.places.size() != footprint.nodes.size() ||
      !std::ranges::all_of(footprint.places, [&](Place place) { return place.gpu == own_gpu; })) {
    return {};
  }
  const std::vector<int> own = parts_of_rail(cluster, footprint.nodes, own_gpu);
  for (int gpu = 0; gpu < own_gpu; ++gpu) {
    const std::vector<int> other = parts_of_rail(cluster, footprint.nodes, gpu);
    if (!are_like_rails(cluster, own, other)) continue;
    for (Place& place : footprint.places) place.gpu = gpu;
    std::map<int, int> own_part;
    for (std::size_t i = 0; i < own.size(); ++i) own_part[other[i]] = own[i];
    return own_part;
  }
  return {};
}

Cluster without_uplinks(const Cluster& cluster, int nodes) {
  Machine machine = among_nodes(cluster.machine(), {});
  if (cluster.leaves() > 0) machine.fabric = {};
  return {std::move(machine), nodes};
}

RunResult simulate_healthy(const Cluster& cluster, const Topology& topology, const Planned& planned,
                           const RunOptions& given) {
  const RunOptions options{.method = given.method, .progress = given.progress};
  const bool circulant = planned.circulant && has_like_nodes(topology, options);
  return simulate(
      {without_uplinks(cluster, topology.nodes()), topology, planned.plan_of, {}, circulant},
      options);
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
  Footprint footprint(job, communicator.ranks);
  const std::vector<int>& nodes = footprint.nodes;
  const bool on_uplinks = nodes.size() > 1 && cluster.leaves() > 0;
  const bool movable =
      is_healthy(job.machine(), nodes) && (!on_uplinks || communicator.of_messages);
  const std::map<int, int> own_part = movable && options_.method != Method::exact
                                          ? move_to_like_rail(cluster, footprint)
                                          : std::map<int, int>{};

  std::uint64_t key = call_hash(call);
  for (const Place place : footprint.places) key = hash_of(key, place.node, place.gpu);
  if (!movable) {
    for (const int node : nodes) key = hash_of(key, node);
    key = hash_of(key, cluster.nodes(), cluster.machine().fabric.seed);
  }
  if (!known_.contains(key)) {
    const Topology topology(among_nodes(job.machine(), nodes), footprint.places);
    const Planned planned = planner_(topology, call);
    known_[key] = {planned.choice,
                   movable ? simulate_healthy(cluster, topology, planned, options_)
                           : simulate({cluster, topology, planned.plan_of, nodes}, options_),
                   planned.range};
  }
  SoloRun solo = known_[key];
  if (!movable) return solo;
  const int parts = cluster.resources_per_node();
  for (LinkLoad& load : solo.result.loads) {
    const int part = index(load.resource) % parts;
    const auto moved = own_part.find(part);
    load.resource = cluster.on_node(nodes[index(load.resource) / parts],
                                    moved != own_part.end() ? moved->second : part);
  }
  if (on_uplinks) {
    add_fabric(cluster, job.place(communicator.ranks[0]), job.place(communicator.ranks[1]),
               solo.result);
  }
  return solo;
}

}  // namespace lockstep::sim
