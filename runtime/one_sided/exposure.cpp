#include "runtime/one_sided/exposure.hpp"

#include "model/machine/cluster.hpp"
#include "runtime/network/network.hpp"

namespace lockstep::runtime {

Exposure::Exposure(Mesh& mesh, backend::Device& device, const JobInfo& job,
                   const tuner::Settings& settings, const Log& log)
    : mesh_(mesh), device_(device), job_(job), settings_(settings) {
  if (!job.network) return;
  Bond::Surroundings surroundings = job.network->for_bond(mesh, Service::one_sided_failover,
                                                          job.topology.machine(), settings, log);
  surroundings.open = [this](int number) -> net::Nic& { return real_nic(number); };
  bond_.emplace(std::move(surroundings));
}

Exposure::NicPair Exposure::nics_to(Rank peer) const {
  const Topology& topology = job_.topology;
  if (topology.same_node(mesh_.rank(), peer)) return {kLoopback, kLoopback};
  const Crossing via = Cluster(topology.machine(), 1)
                           .crossing(topology.place(mesh_.rank()), topology.place(peer), 0);
  return {via.exit_nic, via.entry_nic};
}

/// A NIC belongs to one thread, so this opens the collectives' port a second time.
std::unique_ptr<net::Nic> Exposure::open(int number) const {
  const std::string name = number == kLoopback ? "lo" : job_.network->name(number);
  net::Options options = transport_options(settings_, mesh_.secret());
  options.adapters = options.interfaces = "=" + name;
  const bool rdma = number != kLoopback && job_.network->is_rdma();
  std::vector<net::Port> ports;
  try {
    ports = rdma ? net::open_rdma_ports(options) : net::open_tcp_ports(options);
  } catch (const BadInput&) {
    ports.push_back({.problem = "it is not running"});
  }
  if (ports.empty() || !ports.front().nic) {
    throw Failure("{} cannot open {}: {}", mesh_.describe(mesh_.rank()), name,
                  ports.empty() ? "it has gone" : ports.front().problem);
  }
  if (rdma) attach_gpu(*ports.front().nic, device_, dma_buf_use(settings_, device_));
  return std::move(ports.front().nic);
}

net::Nic& Exposure::nic(int number) {
  return number == kLoopback ? real_nic(number) : bond_->nic(number);
}

net::Nic& Exposure::real_nic(int number) {
  if (!nics_.contains(number)) nics_.emplace(number, open(number));
  return *nics_.at(number);
}

bool Exposure::poll() {
  const bool progressed = nics_.contains(kLoopback) && nics_.at(kLoopback)->poll();
  return (bond_ && bond_->poll()) || progressed;
}

Packet Exposure::answer(std::string_view question) {
  if (!bond_) throw Failure("its job has one host");
  return bond_->answer(question);
}

Exposure::Exposed& Exposure::exposed(std::uint32_t window) {
  const auto found = windows_.find(window);
  if (found != windows_.end()) return found->second;
  throw Failure("a put needs window {}, which {} has deregistered", window,
                mesh_.describe(mesh_.rank()));
}

std::byte* Exposure::address(std::uint32_t window, Bytes offset, Bytes bytes) {
  const Exposed& memory = exposed(window);
  if (offset > memory.size || bytes > memory.size - offset) {
    throw Failure("a put ends outside window {} of {}", window, mesh_.describe(mesh_.rank()));
  }
  return memory.start + offset.count;
}

std::shared_ptr<const net::Region> Exposure::region(std::uint32_t window, int number) {
  Exposed& memory = exposed(window);
  const int gpu = job_.topology.place(mesh_.rank()).gpu;
  if (number != kLoopback && !job_.network->may_reach(job_.topology.machine(), number, gpu))
    return nullptr;
  if (!memory.regions.contains(number)) {
    memory.regions.emplace(number,
                           register_device_memory(nic(number), device_, memory.start, memory.size,
                                                  dma_buf_use(settings_, device_)));
  }
  return memory.regions.at(number);
}

}  // namespace lockstep::runtime
