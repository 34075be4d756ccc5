#include "probe/suspects.hpp"

#include <algorithm>

namespace lockstep::probe {

using tuner::Part;
using tuner::TransferEnd;
using Kind = Suspect::Kind;
using Way = Suspect::Way;

std::string suspect_name(const Suspect& suspect, const Site& site) {
  const auto [kind, node, a, b, way] = suspect;
  const std::string_view doing = way == Way::out  ? " when sending"
                                 : way == Way::in ? " when receiving"
                                                  : "";
  const auto joining = [&suspect](std::string_view what, int first, int second) {
    if (suspect.way == Way::both)
      return fmt::format("between {0} {1} and {0} {2}", what, first, second);
    if (suspect.way == Way::in) std::swap(first, second);
    return fmt::format("from {0} {1} to {0} {2}", what, first, second);
  };
  std::string place = fmt::format("node {}", node);
  if (const std::string& host = site.nodes[node].host; host != place) place += " (" + host + ")";
  switch (kind) {
    case Kind::node: return place;
    case Kind::nic:
      return fmt::format("{} NIC {} ({}){}", place, a, site.nodes[node].nics[a].name, doing);
    case Kind::gpu: return fmt::format("{} GPU {}{}", place, a, doing);
    case Kind::pcie: return fmt::format("{} PCIe link of GPU {}{}", place, a, doing);
    case Kind::numa: return fmt::format("{} NUMA node {}{}", place, a, doing);
    case Kind::path: return "the network " + joining("node", node, a);
    case Kind::link: return fmt::format("{} link {}", place, joining("GPU", a, b));
    default: return fmt::format("{} memory of GPU {}", place, a);
  }
}

std::string planting(const Suspect& suspect, double factor) {
  const auto [kind, node, a, b, way] = suspect;
  const bool dead = factor == 0;
  if (way != Way::both || (kind == Kind::node && dead)) return "";
  const std::string_view state = dead ? "dead" : "slow";
  const std::string tail = dead ? "" : fmt::format(":{:.2g}", factor);
  switch (kind) {
    case Kind::node: return fmt::format("slow-node:{}{}", node, tail);
    case Kind::nic: return fmt::format("{}-nic:{}:{}{}", state, node, a, tail);
    case Kind::link: return fmt::format("{}-link:{}:{}:{}{}", state, node, a, b, tail);
    default: return "";
  }
}

std::optional<DegradedPart> as_degraded(const Suspect& suspect, const Site& site, double factor) {
  const Node& node = site.nodes[suspect.node];
  const bool is_simulated = node.host == fmt::format("node {}", suspect.node);
  DegradedPart part{
      .node = suspect.node, .host = is_simulated ? "" : node.host, .speed = std::min(factor, 1.0)};
  if (suspect.kind == Kind::nic) {
    const std::vector<Nic>& nics = site.machine.nics;
    const auto named = std::ranges::find(nics, node.nics[suspect.a].name, &Nic::name);
    part.nic = named != nics.end() ? static_cast<int>(named - nics.begin()) : suspect.a;
    return part;
  }
  part.gpus = {suspect.a, suspect.b};
  const auto joins = [&](GpuLink link) { return link.from == suspect.a && link.to == suspect.b; };
  if (suspect.kind == Kind::link && std::ranges::any_of(site.machine.links, joins)) return part;
  return std::nullopt;
}

SuspectFinder::SuspectFinder(const Machine& machine) : cluster_(machine, 1) {
  for (const auto [from, to, width] : machine.links) {
    links_[cluster_.route(Place{0, from}, Place{0, to}).resources().front()] = {from, to};
  }
}

std::set<Suspect> SuspectFinder::suspects_in(const Transfer& transfer) const {
  const TransferEnd from = transfer.from();
  const TransferEnd to = transfer.to();
  std::set<Suspect> found{{Kind::node, from.node}, {Kind::node, to.node}};
  const auto add = [&](Suspect suspect, Way way) {
    found.insert(suspect);
    suspect.way = way;
    found.insert(suspect);
  };
  const auto add_link = [&](int a, int b) {
    add({Kind::link, from.node, std::min(a, b), std::max(a, b)}, a < b ? Way::out : Way::in);
  };
  if (from.part == Part::gpu && from == to) {
    return {{Kind::node, from.node}, {Kind::memory, from.node, from.index}};
  }
  const bool among_gpus = from.part == Part::gpu && to.part == Part::gpu;
  for (const auto& [end, way] : {std::pair(from, Way::out), std::pair(to, Way::in)}) {
    const Kind kind = end.part == Part::nic   ? Kind::nic
                      : end.part == Part::cpu ? Kind::numa
                      : among_gpus            ? Kind::gpu
                                              : Kind::pcie;
    add({kind, end.node, end.index}, way);
  }
  if (from.node != to.node) {
    add({Kind::path, std::min(from.node, to.node), std::max(from.node, to.node)},
        from.node < to.node ? Way::out : Way::in);
  }
  if (!among_gpus) return found;
  const Route route = cluster_.route(Place{0, from.index}, Place{0, to.index});
  for (const Resource resource : route.resources()) {
    if (const auto link = links_.find(resource); link != links_.end()) {
      add_link(link->second.first, link->second.second);
    }
  }
  if (links_.empty()) add_link(from.index, to.index);
  return found;
}

}  // namespace lockstep::probe
