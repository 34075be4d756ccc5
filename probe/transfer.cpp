#include "probe/transfer.hpp"

#include "model/plan/program.hpp"

namespace lockstep::probe {
namespace {

tuner::TransferEnd end_of(const Transfer& transfer, const std::vector<Location>& side,
                          bool engine_is_here) {
  using tuner::Part;
  if (side.empty()) {
    return {transfer.node, transfer.engine == Engine::cpu ? Part::cpu : Part::gpu, transfer.device};
  }
  const Location& first = side.front();
  if (transfer.engine == Engine::nic) {
    return {first.node, Part::nic, engine_is_here ? transfer.device : transfer.far_nic};
  }
  return {first.node, first.on_gpu() ? Part::gpu : Part::cpu, first.index};
}

void require_device(const Site& site, tuner::TransferEnd device) {
  if (device.node >= std::ssize(site.nodes)) {
    throw BadInput("there is no node {}: the probe has {}", device.node, site.nodes.size());
  }
  const Node& node = site.nodes[device.node];
  const std::array<std::ptrdiff_t, 3> counts{node.numa_nodes, std::ssize(node.gpus),
                                             std::ssize(node.nics)};
  constexpr std::array kNames{"NUMA node", "GPU", "NIC"};
  const auto part = static_cast<std::size_t>(device.part);
  if (device.index >= counts[part]) {
    throw BadInput("there is no {} {}: node {} has {}, numbered from 0", kNames[part], device.index,
                   device.node, counts[part]);
  }
}

void require_reach(const Transfer& transfer, const Location& place, const Site& site) {
  require_device(site,
                 {place.node, place.on_gpu() ? tuner::Part::gpu : tuner::Part::cpu, place.index});
  if (transfer.engine != Engine::nic && place.node != transfer.node) {
    throw BadInput("only a NIC reaches the memory of another node");
  }
  if (transfer.engine == Engine::cpu && place.on_gpu() && !site.host_reaches_gpus) {
    throw BadInput("a CPU thread cannot reach GPU memory: use a G or D executor");
  }
  if (transfer.engine == Engine::kernel && place.storage == Storage::pageable) {
    throw BadInput("a kernel cannot reach pageable memory: use C in place of H");
  }
}

}  // namespace

tuner::TransferEnd Transfer::from() const { return end_of(*this, sources, !pulls); }
tuner::TransferEnd Transfer::to() const { return end_of(*this, sinks, pulls); }

tuner::Executor Transfer::executor() const {
  switch (engine) {
    case Engine::cpu: return tuner::Executor::cpu;
    case Engine::kernel: return tuner::Executor::gpu;
    case Engine::nic: return tuner::Executor::nic;
    default: return tuner::Executor::dma;
  }
}

void require_runnable(const Transfer& transfer, const Site& site) {
  const Engine engine = transfer.engine;
  const std::size_t places = transfer.sources.size() + transfer.sinks.size();
  if (places == 0) throw BadInput("a transfer needs a source or a destination");
  if (places >= kMaxPorts) throw BadInput("a transfer has at most {} locations", kMaxPorts - 1);
  if (transfer.bytes == 0_B || transfer.bytes % 4_B != 0_B) {
    throw BadInput("a transfer of {} bytes: the size must be a multiple of 4", transfer.bytes);
  }
  if ((engine == Engine::dma || engine == Engine::nic) && !transfer.is_copy()) {
    throw BadInput("a {} executor takes one source and one destination", transfer.executor());
  }
  if (engine == Engine::batched_dma && (transfer.sources.size() != 1 || transfer.sinks.empty())) {
    throw BadInput("a batch of copies takes one source and at least one destination");
  }
  if (transfer.sub_executors == kBestCount && engine != Engine::kernel) {
    throw BadInput(
        "0 sub-executors asks for the best count, which only a G executor can search for");
  }
  for (const Location& place : transfer.sources) require_reach(transfer, place, site);
  for (const Location& place : transfer.sinks) require_reach(transfer, place, site);
  if (engine != Engine::nic) {
    const tuner::Part part = engine == Engine::cpu ? tuner::Part::cpu : tuner::Part::gpu;
    return require_device(site, {transfer.node, part, transfer.device});
  }
  require_device(site, transfer.from());
  require_device(site, transfer.to());
  if (transfer.node != (transfer.pulls ? transfer.to() : transfer.from()).node) {
    throw BadInput("a NIC executor must be on the node of its source or its destination");
  }
  if (transfer.sub_executors > kMaxQueuePairs) {
    throw BadInput("{} queue pairs are over the limit of {}", transfer.sub_executors,
                   kMaxQueuePairs);
  }
  if (site.machine.fabric.kind == FabricKind::rail_only && transfer.device != transfer.far_nic) {
    throw BadInput("a rail-only fabric does not join NIC {} to NIC {}", transfer.device,
                   transfer.far_nic);
  }
}

}  // namespace lockstep::probe
