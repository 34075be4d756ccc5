#include "runtime/proxy/links.hpp"

#include <set>

#include "backend/hip/gpu_device.hpp"

namespace lockstep::runtime {

Links::Links(Rank self, const Topology& topology, const Network& network, backend::Device& device,
             const tuner::Settings& settings, Log log)
    : self_(self),
      topology_(topology),
      cluster_(topology.machine(), 1),
      network_(network),
      device_(device),
      settings_(settings),
      log_(std::move(log)),
      counters_(device, backend::MemoryKind::pinned, 256_KiB) {}

Crossing Links::crossing_of(const FifoId& fifo) const {
  const int from = topology_.place(fifo.sender).gpu;
  const Crossing via = cluster_.crossing(from, topology_.place(fifo.receiver).gpu, fifo.channel);
  if (settings_.pxn_disable && via.exit_nic != cluster_.nearest_nic(from, fifo.channel)) {
    throw BadInput(
        "rank {} reaches rank {} only through another GPU's NIC, as the fabric's rails are not "
        "joined, and NCCL_PXN_DISABLE=1 forbids that",
        fifo.sender, fifo.receiver);
  }
  return via;
}

LinkId Links::link_of(const FifoId& fifo) const {
  const Crossing via = crossing_of(fifo);
  const bool sends = fifo.sender == self_;
  return {sends ? fifo.receiver : fifo.sender, sends, via.exit_nic, via.entry_nic};
}

Outflow& Links::outflow(const FifoId& fifo) {
  std::map<Link::FifoKey, Outflow>& outflows = links_[link_of(fifo)].outflows;
  const Link::FifoKey key(fifo.channel, fifo.protocol);
  if (const auto known = outflows.find(key); known != outflows.end()) return known->second;
  const Crossing via = crossing_of(fifo);
  log_.info(Subsystem::net, "{} channel {} to rank {} leaves by {}{}", fifo.protocol, fifo.channel,
            fifo.receiver, network_.name(via.exit_nic),
            via.exit_gpu == topology_.place(self_).gpu
                ? ""
                : fmt::format(", the NIC of GPU {} (PXN)", via.exit_gpu));
  const FifoMemory memory = allocate(fifo.protocol, via.exit_nic, via.exit_gpu);
  const Frame frame = frame_of(fifo.protocol, topology_.capabilities().ll128_line);
  return outflows.try_emplace(key, fifo, via.exit_nic, memory, frame).first->second;
}

Inflow& Links::inflow(const FifoId& fifo) {
  const LinkId link = link_of(fifo);
  std::map<Link::FifoKey, Inflow>& inflows = links_[link].inflows;
  const Link::FifoKey key(fifo.channel, fifo.protocol);
  if (const auto known = inflows.find(key); known != inflows.end()) return known->second;
  const FifoMemory memory = allocate(fifo.protocol, link.entry_nic, topology_.place(self_).gpu);
  return inflows.try_emplace(key, fifo, link.entry_nic, memory).first->second;
}

/// The proxy polls the headers and the head, so those are on the host wherever the slots are.
FifoMemory Links::allocate(Protocol protocol, int nic, int gpu) {
  const Bytes slot = slot_bytes(topology_.capabilities().fifo_bytes[protocol]);
  const StagingBuffer slots = pool(nic, gpu).take(slot * kFifoSlots);
  const Allocation allocation =
      counters_.take(kernels::kHeadersBytes + Bytes{sizeof(std::uint64_t)});
  const backend::Memory& slab = counters_.slab_of(allocation);
  const Bytes headers{static_cast<std::uint64_t>(allocation.address - slab.device)};
  const Bytes head = headers + kernels::kHeadersBytes;
  return {slots,
          slab.on_host<kernels::SlotHeader>(headers),
          slab.on_host<std::uint64_t>(head),
          {.slots = slots.for_kernel,
           .headers = slab.on_device<kernels::SlotHeader>(headers),
           .head = slab.on_device<std::uint64_t>(head),
           .slot_bytes = static_cast<std::uint32_t>(slot.count),
           .proxied = true}};
}

StagingPool& Links::pool(int nic, int gpu) {
  if (const auto known = pools_.find({nic, gpu}); known != pools_.end()) return known->second;
  StagingPool::Options options{&device_, nullptr, settings_.net_shared_host_hugepages};
  if (device_.info().is_gpu() && may_reach(nic, gpu)) {
    options.gpu = gpu == topology_.place(self_).gpu ? &device_ : open_neighbour(gpu);
  }
  return pools_.try_emplace({nic, gpu}, network_.nic(nic), network_.name(nic), options, log_)
      .first->second;
}

/// Null if this process cannot see the GPU, or this rank's kernels cannot write to it.
backend::Device* Links::open_neighbour(int gpu) {
  const auto [entry, is_new] = neighbours_.try_emplace(gpu);
  const std::string& bus_id = topology_.machine().gpus[gpu].bus_id;
  if (is_new && !bus_id.empty() && !settings_.p2p_disable && device_.can_access(bus_id)) {
    if (const std::optional<int> ordinal = backend::gpu_at(bus_id)) {
      entry->second = backend::open_gpu(*ordinal);
    }
  }
  return entry->second.get();
}

std::vector<bool> Links::nics_in_use() const {
  const Place own = topology_.place(self_);
  std::set<int> far_gpus;
  for (int rank = 0; rank < topology_.ranks(); ++rank) {
    const Place place = topology_.place(Rank{rank});
    if (place.node != own.node) far_gpus.insert(place.gpu);
  }
  std::vector<bool> used(topology_.machine().nics.size());
  for (int channel = 0; channel < std::ssize(used); ++channel) {
    used[cluster_.nearest_nic(own.gpu, channel)] = true;
    if (settings_.pxn_disable) continue;
    for (const int gpu : far_gpus) used[cluster_.crossing(own.gpu, gpu, channel).exit_nic] = true;
  }
  return used;
}

bool Links::may_reach(int nic, int gpu) const {
  return network_.may_reach(topology_.machine(), nic, gpu);
}

}  // namespace lockstep::runtime
