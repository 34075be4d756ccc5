#include "runtime/proxy/links.hpp"

#include <set>

#include "backend/hip/gpu_device.hpp"

namespace lockstep::runtime {

Links::Links(Rank self, const Topology& topology, const Network& network, Bond& bond,
             backend::Device& device, const tuner::Settings& settings, Log log)
    : self_(self),
      topology_(topology),
      layout_(self, topology, settings.net_shared_buffers),
      network_(network),
      bond_(bond),
      device_(device),
      settings_(settings),
      log_(std::move(log)),
      counters_(device, backend::MemoryKind::pinned, 256_KiB) {}

LinkId Links::link_of(const FifoId& fifo) const {
  const Crossing via = layout_.crossing_of(fifo);
  const bool sends = fifo.sender == self_;
  return {sends ? fifo.receiver : fifo.sender, sends, via.exit_nic, via.entry_nic};
}

Outflow& Links::outflow(const FlowId& flow) {
  const FifoId& fifo = flow.fifo;
  std::map<Link::FlowKey, Outflow>& outflows = links_[link_of(fifo)].outflows;
  const Link::FlowKey key(fifo.channel, fifo.protocol, flow.narrowing);
  if (const auto known = outflows.find(key); known != outflows.end()) return known->second;
  const Crossing via = layout_.crossing_of(fifo);
  log_.info(Subsystem::net, "{} channel {} to rank {} leaves by {}{}", fifo.protocol, fifo.channel,
            fifo.receiver, network_.name(via.exit_nic),
            via.exit_gpu == topology_.place(self_).gpu
                ? ""
                : fmt::format(", the NIC of GPU {} (PXN)", via.exit_gpu));
  const Frame frame = frame_of(fifo.protocol, topology_.capabilities().ll128_line);
  return outflows.try_emplace(key, flow, via.exit_nic, layout_.slot_of(flow), frame).first->second;
}

Inflow& Links::inflow(const FlowId& flow) {
  const LinkId link = link_of(flow.fifo);
  std::map<Link::FlowKey, Inflow>& inflows = links_[link].inflows;
  const Link::FlowKey key(flow.fifo.channel, flow.fifo.protocol, flow.narrowing);
  if (const auto known = inflows.find(key); known != inflows.end()) return known->second;
  const std::optional<StagingId> own = layout_.own_staging(flow);
  return inflows.try_emplace(key, flow, link.entry_nic, own ? &staging(*own) : nullptr)
      .first->second;
}

StagingFifo& Links::staging(const StagingId& id) {
  if (const auto known = staging_.find(id); known != staging_.end()) return known->second;
  return staging_.try_emplace(id, allocate(id)).first->second;
}

/// The proxy polls the headers and the head, so those are on the host wherever the slots are.
FifoMemory Links::allocate(const StagingId& id) {
  const StagingBuffer slots = pool(id.nic, id.gpu).take(Bytes{id.slot_bytes} * kFifoSlots);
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
           .slot_bytes = static_cast<std::uint32_t>(id.slot_bytes),
           .proxied = true}};
}

StagingPool& Links::pool(int nic, int gpu) {
  if (const auto known = pools_.find({nic, gpu}); known != pools_.end()) return known->second;
  StagingPool::Options options{&device_, nullptr, settings_.net_shared_host_hugepages,
                               dma_buf_use(settings_, device_)};
  if (device_.info().is_gpu() && may_reach(nic, gpu)) {
    options.gpu = gpu == topology_.place(self_).gpu ? &device_ : open_neighbour(gpu);
  }
  return pools_.try_emplace({nic, gpu}, bond_.nic(nic), network_.name(nic), options, log_)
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

std::vector<bool> Links::find_nics_in_use() const {
  const Place own = topology_.place(self_);
  // Nodes with no degraded part are alike, so the first peer on each GPU stands for the rest.
  std::set<int> degraded;
  for (const DegradedPart& part : topology_.machine().degraded) degraded.insert(part.node);
  std::set<int> far_gpus;
  std::vector<bool> used(topology_.machine().nics.size());
  for (int rank = 0; rank < topology_.ranks(); ++rank) {
    const Place far = topology_.place(Rank{rank});
    if (far.node == own.node) continue;
    if (!degraded.contains(far.node) && !far_gpus.insert(far.gpu).second) continue;
    for (int channel = 0; channel < kMaxChannels; ++channel) {
      used[layout_.cluster().crossing(own, far, channel).exit_nic] = true;
      used[layout_.cluster().crossing(far, own, channel).entry_nic] = true;
    }
  }
  return used;
}

bool Links::may_reach(int nic, int gpu) const {
  return network_.may_reach(topology_.machine(), nic, gpu);
}

}  // namespace lockstep::runtime
