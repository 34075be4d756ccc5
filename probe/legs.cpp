#include "probe/legs.hpp"

#include <algorithm>
#include <map>

#include "model/cost/step_timing.hpp"

namespace lockstep::probe {
namespace {

Place place_of(const Location& location) { return {location.node, location.index}; }

Route nic_route(const Transfer& transfer, const Cluster& cluster) {
  const tuner::TransferEnd from = transfer.from();
  const tuner::TransferEnd to = transfer.to();
  Route route = cluster.route(NicPlace{from.node, from.index}, NicPlace{to.node, to.index});
  const Location& source = transfer.sources.front();
  const Location& sink = transfer.sinks.front();
  if (source.on_gpu()) route.add(cluster.pcie(place_of(source), Cluster::out));
  if (sink.on_gpu()) route.add(cluster.pcie(place_of(sink), Cluster::in));
  return route;
}

bool crosses_sockets(const Transfer& transfer, const Location& memory, const Machine& machine) {
  const int engine =
      transfer.engine == Engine::cpu ? transfer.device : machine.gpus[transfer.device].numa;
  return engine != (memory.on_gpu() ? machine.gpus[memory.index].numa : memory.index);
}

Route memory_route(const Transfer& transfer, const Location& memory, bool reads,
                   const Cluster& cluster) {
  const Place engine{transfer.node, transfer.device};
  const bool from_gpu = transfer.engine != Engine::cpu;
  if (from_gpu && memory.on_gpu()) {
    return reads ? cluster.route(place_of(memory), engine)
                 : cluster.route(engine, place_of(memory));
  }
  Route route;
  route.hop = Hop::pcie;
  if (from_gpu) route.add(cluster.pcie(engine, reads ? Cluster::in : Cluster::out));
  if (memory.on_gpu())
    route.add(cluster.pcie(place_of(memory), reads ? Cluster::out : Cluster::in));
  const std::optional<Resource> sockets = cluster.socket_link(transfer.node);
  if (sockets && crosses_sockets(transfer, memory, cluster.machine())) route.add(*sockets);
  return route;
}

Rate engine_limit(const Transfer& transfer, const Machine& machine) {
  const Performance& performance = machine.performance;
  switch (transfer.engine) {
    case Engine::nic: return {};
    case Engine::cpu: {
      const bool writes_far = std::ranges::any_of(transfer.sinks, [&](const Location& sink) {
        return !sink.on_gpu() && crosses_sockets(transfer, sink, machine);
      });
      return performance.host_thread_rate *
             (transfer.sub_executors * (writes_far ? performance.far_host_thread : 1));
    }
    case Engine::kernel: {
      const bool stated = performance.copy_block_rate < Performance{}.copy_block_rate;
      const Rate each =
          stated ? performance.copy_block_rate : performance.protocols.simple.thread_block_rate;
      return std::min(each * transfer.sub_executors, performance.local_copy_rate);
    }
    case Engine::dma: return machine.engines.rate;
    default: return machine.engines.rate * std::min(transfer.sub_executors, machine.engines.count);
  }
}

}  // namespace

std::vector<Leg> legs_of(const Transfer& transfer, const Cluster& cluster) {
  const Performance& performance = cluster.machine().performance;
  std::vector<Leg> legs;
  legs.reserve(transfer.sources.size() + transfer.sinks.size());
  const auto add = [&](const Route& route) {
    const Time latency =
        hop_latency(performance, Protocol::simple, route.hop) +
        (route.hop == Hop::network ? route.switching
                                   : launch_time(performance, KernelKind::interpreter));
    legs.push_back({route, engine_limit(transfer, cluster.machine()), latency});
  };
  if (transfer.engine == Engine::nic) {
    add(nic_route(transfer, cluster));
    return legs;
  }
  for (const Location& source : transfer.sources)
    add(memory_route(transfer, source, true, cluster));
  for (const Location& sink : transfer.sinks) add(memory_route(transfer, sink, false, cluster));
  return legs;
}

std::vector<Time> expected_times(const Round& round, const Cluster& cluster, bool with_fabric) {
  std::vector<std::vector<Leg>> legs;
  std::map<Resource, std::map<std::uint64_t, int>> users;  // how many legs of each size
  for (const Transfer& transfer : round) {
    for (const Leg& leg : legs.emplace_back(legs_of(transfer, cluster))) {
      for (const Resource resource : leg.route.resources()) ++users[resource][transfer.bytes.count];
    }
  }
  std::vector<Time> times(round.size());
  for (std::size_t i = 0; i < round.size(); ++i) {
    const Bytes bytes = round[i].bytes;
    for (const Leg& leg : legs[i]) {
      Time moving = leg.limit > Rate{} ? bytes / leg.limit : Time{};
      for (const Resource resource : leg.route.resources()) {
        if (!with_fabric && !cluster.on_first_node(resource)) continue;
        Bytes carried;
        for (const auto& [size, count] : users[resource]) carried += least({size}, bytes) * count;
        moving = std::max(moving, carried / cluster.rate(resource));
      }
      times[i] = std::max(times[i], leg.delay + moving);
    }
  }
  return times;
}

}  // namespace lockstep::probe
