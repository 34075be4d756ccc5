#include "backend/sim/adaptation.hpp"

#include <algorithm>

#include "model/machine/degraded.hpp"

namespace lockstep::sim {
namespace {

Machine knowing_of(const Topology& topology, std::span<const Fault> faults) {
  Machine machine = topology.machine();
  capacities(Cluster(machine, topology.nodes()), faults);  // refuses what the cluster lacks
  for (const Fault& fault : faults) {
    DegradedPart part{.node = fault.node, .speed = fault.factor};
    if (fault.kind == Fault::Kind::slow_nic || fault.kind == Fault::Kind::dead_nic) {
      part.nic = fault.device;
      part.speed *= nic_speed(machine, fault.node, fault.device);
    } else if (machine.links.empty()) {
      throw BadInput("no plan can avoid a port of the switch that joins the GPUs of '{}'",
                     machine.name);
    } else {
      part.gpus = {fault.device, fault.other};
      part.speed *= link_speed(machine, fault.node, fault.device, fault.other);
    }
    degrade(machine, part);
  }
  return machine;
}

}  // namespace

bool can_be_planned_for(const Fault& fault) {
  using enum Fault::Kind;
  constexpr std::array kOfOnePart{slow_nic, dead_nic, slow_link, dead_link};
  return std::ranges::count(kOfOnePart, fault.kind) > 0 && fault.factor <= 1;
}

Topology adapted_to(const Topology& topology, std::span<const Fault> faults) {
  std::vector<Fault> known;
  std::ranges::copy_if(faults, std::back_inserter(known), can_be_planned_for);
  std::vector<Place> places(topology.ranks());
  for (int rank = 0; rank < topology.ranks(); ++rank) places[rank] = topology.place(Rank{rank});
  return {knowing_of(topology, known), std::move(places)};
}

FailedOver after_failover(const Topology& topology, RunOptions options) {
  if (!options.failover) {
    Cluster cluster = cluster_under(topology.machine(), topology.nodes(), options.faults);
    return {std::move(cluster), std::move(options)};
  }
  const auto is_dead_nic = [](const Fault& fault) { return fault.kind == Fault::Kind::dead_nic; };
  std::vector<Fault> dead;
  std::ranges::copy_if(options.faults, std::back_inserter(dead), is_dead_nic);
  Cluster cluster = cluster_under(knowing_of(topology, dead), topology.nodes(), options.faults);
  for (int rank = 0; topology.nodes() > 1 && rank < topology.ranks(); ++rank) {
    const Place place = topology.place(Rank{rank});
    const auto cuts_it = [&](const Fault& fault) {
      for (int channel = 0; channel < std::ssize(cluster.rails()); ++channel) {
        if (cluster.nearest_nic(place.gpu, channel) == fault.device)
          return fault.node == place.node;
      }
      return false;
    };
    if (std::ranges::none_of(dead, cuts_it)) continue;
    options.faults.push_back(
        {.kind = Fault::Kind::late_rank, .rank = Rank{rank}, .delay = *options.failover});
  }
  return {std::move(cluster), std::move(options)};
}

}  // namespace lockstep::sim
