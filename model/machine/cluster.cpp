#include "model/machine/cluster.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/hash.hpp"
#include "model/machine/degraded.hpp"

namespace lockstep {
namespace {

/// A node's parts begin with these for each GPU. Two for each NIC follow, and then the GPU links.
constexpr int kPartsPerGpu = 3;

/// A degraded NIC keeps a whole number of eighths of its channels.
constexpr int kSharesOfNic = 8;

void check_fabric(const Fabric& fabric) {
  if (fabric.nodes_per_leaf < 1 || fabric.nodes_per_leaf > kMaxRanks) {
    throw BadInput("a leaf must hold 1 to {} nodes, not {}", kMaxRanks, fabric.nodes_per_leaf);
  }
  if (fabric.nodes_per_pod < 0 || fabric.nodes_per_pod > kMaxRanks ||
      fabric.nodes_per_pod % fabric.nodes_per_leaf != 0) {
    throw BadInput("a pod of {} nodes is not a whole number of leaves of {}", fabric.nodes_per_pod,
                   fabric.nodes_per_leaf);
  }
  for (const double ratio : {fabric.oversubscription, fabric.core_oversubscription}) {
    if (!(ratio >= 1 && ratio <= 1024)) {
      throw BadInput("oversubscription must be from 1 to 1024, not {}", ratio);
    }
  }
}

int whole_groups(int members, int group) { return (members + group - 1) / group; }

}  // namespace

int nic_turn(const Machine& machine, int from_gpu, int to_gpu, int channel) {
  const auto rings = static_cast<int>(machine.gpus.size());
  return channel / rings + channel % rings + (to_gpu - from_gpu + rings) % rings;
}

int pcie_distance(const Attachment& a, const Attachment& b) {
  if (a.numa != b.numa) return 2;
  return a.pcie_switch >= 0 && a.pcie_switch == b.pcie_switch ? 0 : 1;
}

std::vector<int> nics_nearest(const Machine& machine, const Attachment& gpu) {
  // What RCCL allows a path between two AMD sockets (topo.h).
  constexpr Rate kAcrossSockets = Rate::gb_per_s(16);
  std::vector<int> nearest;
  std::pair<Rate, int> best;
  for (int index = 0; index < std::ssize(machine.nics); ++index) {
    const Nic& nic = machine.nics[index];
    const int distance = pcie_distance(gpu, nic.attachment);
    const std::pair merit(distance < 2 ? nic.rate : std::min(nic.rate, kAcrossSockets), -distance);
    if (nearest.empty() || merit > best) {
      best = merit;
      nearest.clear();
    }
    if (merit == best) nearest.push_back(index);
  }
  return nearest;
}

Cluster::Cluster(Machine machine, int nodes) : machine_(std::move(machine)), nodes_(nodes) {
  const Performance& performance = machine_.performance;
  for (int gpu = 0; gpu < gpus(); ++gpu) {
    add_part(ResourceKind::memory, performance.memory_rate, fmt::format("GPU {} memory", gpu));
    add_part(ResourceKind::pcie, performance.pcie_rate, fmt::format("GPU {} PCIe out", gpu));
    add_part(ResourceKind::pcie, performance.pcie_rate, fmt::format("GPU {} PCIe in", gpu));
  }
  for (int nic = 0; nic < std::ssize(machine_.nics); ++nic) {
    add_part(ResourceKind::nic, machine_.nics[nic].rate, fmt::format("NIC {} out", nic));
    add_part(ResourceKind::nic, machine_.nics[nic].rate, fmt::format("NIC {} in", nic));
  }
  lay_gpu_links();
  if (performance.socket_link_rate < Performance{}.socket_link_rate) {
    socket_link_ = add_part(ResourceKind::duplex, performance.socket_link_rate, "socket link");
  }
  choose_nics();
  lay_fabric();
  mark_degraded_parts();
}

int Cluster::add_part(ResourceKind kind, Rate rate, std::string name) {
  parts_.push_back({kind, rate, std::move(name)});
  return static_cast<int>(parts_.size()) - 1;
}

void Cluster::lay_gpu_links() {
  const Rate rate = machine_.performance.gpu_link_rate;
  const auto between = [&](int from, int to) -> auto& { return links_[from * gpus() + to]; };
  links_.resize(machine_.gpus.size() * machine_.gpus.size());
  if (machine_.interconnect == Interconnect::nvswitch) {
    for (int gpu = 0; gpu < gpus(); ++gpu) {
      const int sent = add_part(ResourceKind::gpu_link, rate, fmt::format("NVLink {} out", gpu));
      const int taken = add_part(ResourceKind::gpu_link, rate, fmt::format("NVLink {} in", gpu));
      for (int peer = 0; peer < gpus(); ++peer) {
        between(gpu, peer).push_back(sent);
        between(peer, gpu).push_back(taken);
      }
    }
    return;
  }
  const char* label = machine_.interconnect == Interconnect::nvlink ? "NVLink" : "xGMI";
  for (const auto [from, to, width] : machine_.links) {
    between(from, to).push_back(
        add_part(ResourceKind::gpu_link, rate * width, fmt::format("{} {}>{}", label, from, to)));
  }
  const double duplex = machine_.performance.gpu_link_duplex;
  for (const auto [from, to, width] : machine_.links) {
    if (duplex >= 1 || from > to || between(to, from).empty()) continue;
    const int both = add_part(ResourceKind::duplex, rate * (2 * width * duplex),
                              fmt::format("{} {}<>{}", label, from, to));
    between(from, to).push_back(both);
    between(to, from).push_back(both);
  }
}

/// GPUs that are nearest to the same NICs deal them out among themselves.
void Cluster::choose_nics() {
  if (machine_.nics.empty()) return;
  std::vector<std::vector<int>> nearest;
  nearest.reserve(machine_.gpus.size());
  for (const Attachment& gpu : machine_.gpus) nearest.push_back(nics_nearest(machine_, gpu));
  nics_of_.resize(nearest.size());
  gpu_of_.resize(machine_.nics.size());
  for (int gpu = gpus() - 1; gpu >= 0; --gpu) {
    const std::vector<int>& shared = nearest[gpu];
    const auto sharers = std::ranges::count(nearest, shared);
    const auto turn = std::count(nearest.begin(), nearest.begin() + gpu, shared);
    const auto first = turn * std::ssize(shared) / sharers;
    const auto last = std::max(first + 1, (turn + 1) * std::ssize(shared) / sharers);
    nics_of_[gpu].assign(shared.begin() + first, shared.begin() + last);
    for (const int nic : nics_of_[gpu]) gpu_of_[nic] = gpu;
  }
  for (int nic = 0; nic < std::ssize(gpu_of_); ++nic) {
    if (std::ranges::count(nics_of_[gpu_of_[nic]], nic) > 0) rails_.push_back(nic);
  }
}

void Cluster::mark_degraded_parts() {
  for (const DegradedPart& part : machine_.degraded) {
    if (part.node >= nodes_) continue;
    if (part.nic) {
      for (const Direction way : {out, in}) speeds_[nic({part.node, *part.nic}, way)] = part.speed;
      continue;
    }
    const auto [a, b] = part.gpus;
    for (const int pair : {a * gpus() + b, b * gpus() + a}) {
      for (const int link : links_[pair]) speeds_[on_node(part.node, link)] = part.speed;
    }
  }
}

double Cluster::speed(Resource resource) const {
  const auto known = speeds_.find(resource);
  return known != speeds_.end() ? known->second : 1;
}

void Cluster::lay_fabric() {
  const Fabric& fabric = machine_.fabric;
  check_fabric(fabric);
  uplinks_.first = core_.first = nodes_ * static_cast<int>(parts_.size());
  const bool has_spines = fabric.kind == FabricKind::rail || fabric.kind == FabricKind::fat_tree;
  if (!has_spines || machine_.nics.empty()) return;

  // Links run at about a NIC's rate, and together give exactly the bandwidth asked for.
  const Rate nic_rate = std::ranges::max(machine_.nics, {}, &Nic::rate).rate;
  const auto divide = [&](Tier& tier, Rate total) {
    const double links = std::round(total.bytes_per_s / nic_rate.bytes_per_s);
    tier.links = fabric.ecmp ? std::max(1, static_cast<int>(links)) : 1;
    tier.rate = total / tier.links;
  };
  const int nics = static_cast<int>(machine_.nics.size());
  const int rails = fabric.kind == FabricKind::rail ? nics : 1;
  const int ports = fabric.nodes_per_leaf * nics / rails;
  uplinks_.switches = whole_groups(nodes_, fabric.nodes_per_leaf) * rails;
  divide(uplinks_, nic_rate * (ports / fabric.oversubscription));
  core_.first += uplinks_.count();
  if (fabric.nodes_per_pod > 0) {
    const int leaves = fabric.nodes_per_pod / fabric.nodes_per_leaf * rails;
    core_.switches = whole_groups(nodes_, fabric.nodes_per_pod) * uplinks_.links;
    divide(core_, uplinks_.rate * (leaves / fabric.core_oversubscription));
  }
  if (fabric.scattered) {
    sites_.resize(nodes_);
    std::iota(sites_.begin(), sites_.end(), 0);
    std::ranges::sort(sites_, {}, [&](int node) { return hash_of(fabric.seed, node); });
  }
}

ResourceKind Cluster::kind(Resource resource) const {
  if (index(resource) < uplinks_.first) return parts_[index(resource) % parts_.size()].kind;
  return index(resource) < core_.first ? ResourceKind::uplink : ResourceKind::core;
}

Rate Cluster::rate(Resource resource) const {
  if (index(resource) < uplinks_.first) return parts_[index(resource) % parts_.size()].rate;
  return index(resource) < core_.first ? uplinks_.rate : core_.rate;
}

std::optional<Resource> Cluster::on_first_node(Resource resource) const {
  if (index(resource) >= uplinks_.first) return std::nullopt;
  return Resource{index(resource) % static_cast<int>(parts_.size())};
}

std::string Cluster::name(Resource resource) const {
  const int id = index(resource);
  if (id < uplinks_.first) {
    return fmt::format("node {} {}", id / parts_.size(), parts_[id % parts_.size()].name);
  }
  const bool of_leaf = id < core_.first;
  const Tier& tier = of_leaf ? uplinks_ : core_;
  const int link = (id - tier.first) / 2;
  return fmt::format("{} {} uplink {} {}", of_leaf ? "leaf" : "spine", link / tier.links,
                     link % tier.links, (id - tier.first) % 2 == out ? "up" : "down");
}

Resource Cluster::on_node(int node, int part) const {
  return Resource{node * static_cast<int>(parts_.size()) + part};
}

Resource Cluster::memory(Place place) const {
  return on_node(place.node, place.gpu * kPartsPerGpu);
}

Resource Cluster::pcie(Place place, Direction direction) const {
  return on_node(place.node, place.gpu * kPartsPerGpu + 1 + direction);
}

Resource Cluster::nic(NicPlace place, Direction direction) const {
  return on_node(place.node, gpus() * kPartsPerGpu + place.nic * 2 + direction);
}

int Cluster::nearest_nic(int gpu, int channel) const {
  if (nics_of_.empty()) throw BadInput("machine '{}' has no NIC to join nodes", machine_.name);
  return nics_of_[gpu][channel % nics_of_[gpu].size()];
}

Crossing Cluster::crossing(Place from, Place to, int channel) const {
  Crossing via{from.gpu, nearest_nic(from.gpu, channel), nearest_nic(to.gpu, channel)};
  const Fabric& fabric = machine_.fabric;
  if (fabric.kind == FabricKind::rail_only && via.exit_nic != via.entry_nic) {
    via = {fabric.pxn ? gpu_of_[via.entry_nic] : from.gpu, via.entry_nic, via.entry_nic};
  }
  return machine_.degraded.empty() ? via : by_speed(via, from, to, channel);
}

/// The channels that the nearest NICs cannot carry are dealt to the fastest rails, since every kind
/// of fabric joins the two ends of a rail.
Crossing Cluster::by_speed(Crossing nearest, Place from, Place to, int channel) const {
  const auto speed_of = [&](int exit, int entry) {
    return std::min(nic_speed(machine_, from.node, exit), nic_speed(machine_, to.node, entry));
  };
  const double own = speed_of(nearest.exit_nic, nearest.entry_nic);
  if (own == 1) return nearest;
  double sum = 0;
  double best = 0;
  for (const int rail : rails_) {
    sum += speed_of(rail, rail);
    best = std::max(best, speed_of(rail, rail));
  }
  const int turn = nic_turn(machine_, from.gpu, to.gpu, channel);
  if (own > 0) {
    if (own >= kLeastUsefulSpeed * best) return nearest;
    const double kept = std::floor(kSharesOfNic * own * static_cast<double>(rails_.size()) / sum);
    if (kSharesOfNic - turn % kSharesOfNic <= kept) return nearest;
  }

  const bool may_change_rails = best == 0 && machine_.fabric.kind != FabricKind::rail_only;
  std::vector<Crossing> others;
  for (const int exit : rails_) {
    for (const int entry : rails_) {
      const bool fast = speed_of(exit, entry) > kLeastUsefulSpeed * best;
      if (fast && (exit == entry || may_change_rails)) others.push_back({from.gpu, exit, entry});
    }
  }
  return others.empty() ? nearest : others[turn % others.size()];
}

int Cluster::leaf(NicPlace place) const {
  const int group = site(place.node) / machine_.fabric.nodes_per_leaf;
  if (machine_.fabric.kind == FabricKind::fat_tree) return group;
  return group * static_cast<int>(machine_.nics.size()) + place.nic;
}

void Cluster::cross_node(Route& route, Place from, int to) const {
  if (from.gpu == to) return route.add(memory(from));
  const auto joined = [&](int a, int b) {
    return !links_[a * gpus() + b].empty() && link_speed(machine_, from.node, a, b) > 0;
  };
  const auto cross = [&](int a, int b) {
    for (const int part : links_[a * gpus() + b]) route.add(on_node(from.node, part));
  };
  if (joined(from.gpu, to)) return cross(from.gpu, to);
  for (int ahead = 1; ahead < gpus(); ++ahead) {
    const int via = (from.gpu + ahead) % gpus();
    if (!joined(from.gpu, via) || !joined(via, to)) continue;
    cross(from.gpu, via);
    return cross(via, to);
  }
  route.hop = Hop::pcie;
  route.add(pcie(from, out));
  route.add(pcie({from.node, to}, in));
}

/// A hash, of which each tier takes the remainder by its number of links.
std::uint64_t Cluster::path_between(NicPlace from, NicPlace to, int queue_pair) const {
  std::uint64_t path = hash_of(machine_.fabric.seed, from.node, from.nic, to.node, to.nic);
  if (queue_pair > 0) path = hash_of(path, queue_pair);
  const auto is_open = [&](std::uint64_t link) {
    const auto uplink = static_cast<int>(link % uplinks_.links);
    return !avoided_.contains({leaf(from), uplink}) && !avoided_.contains({leaf(to), uplink});
  };
  if (is_open(path)) return path;
  std::vector<int> open;
  for (int link = 0; link < uplinks_.links; ++link) {
    if (is_open(link)) open.push_back(link);
  }
  return open.empty() ? path : path - path % uplinks_.links + open[scramble(path) % open.size()];
}

void Cluster::cross_fabric(Route& route, NicPlace from, NicPlace to, int queue_pair) const {
  const Fabric& fabric = machine_.fabric;
  route.hop = Hop::network;
  route.add(nic(from, out));
  route.add(nic(to, in));
  if (uplinks_.switches == 0 || leaf(from) == leaf(to)) return;

  const std::uint64_t path = path_between(from, to, queue_pair);
  route.add(uplinks_.at(leaf(from), path, out));
  route.add(uplinks_.at(leaf(to), path, in));
  route.switching += 2 * fabric.switch_latency;
  if (core_.switches == 0) return;

  const auto spine = [&](NicPlace place) {
    const int pod = site(place.node) / fabric.nodes_per_pod;
    return pod * uplinks_.links + static_cast<int>(path % uplinks_.links);
  };
  if (spine(from) == spine(to)) return;
  route.add(core_.at(spine(from), scramble(path), out));
  route.add(core_.at(spine(to), scramble(path), in));
  route.switching += 2 * fabric.switch_latency;
}

Route Cluster::route(Place from, Place to, int channel, int queue_pair) const {
  Route route;
  if (from.node == to.node) {
    cross_node(route, from, to.gpu);
    return route;
  }
  const Crossing via = crossing(from, to, channel);
  if (via.exit_gpu != from.gpu) cross_node(route, from, via.exit_gpu);
  route.add(pcie({from.node, via.exit_gpu}, out));
  cross_fabric(route, {from.node, via.exit_nic}, {to.node, via.entry_nic}, queue_pair);
  route.add(pcie(to, in));
  return route;
}

Route Cluster::route(NicPlace from, NicPlace to) const {
  if (machine_.fabric.kind == FabricKind::rail_only && from.nic != to.nic) {
    throw BadInput("a rail-only fabric does not join NIC {} to NIC {}", from.nic, to.nic);
  }
  Route route;
  cross_fabric(route, from, to);
  return route;
}

}  // namespace lockstep
