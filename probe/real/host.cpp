#include "probe/real/host.hpp"

#include <numa.h>

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/cpu_device.hpp"
#include "backend/hip/gpu_device.hpp"
#include "backend/net/huge_pages.hpp"
#include "model/machine/machine_file.hpp"
#include "runtime/discovery/discovery.hpp"
#include "runtime/discovery/job_machine.hpp"
#include "runtime/network/network.hpp"

namespace lockstep::probe {
namespace {

using runtime::pack;
using runtime::Packet;

int numa_node_count() {
  static const int count = numa_available() < 0 ? 1 : numa_max_node() + 1;
  return count;
}

struct DeviceFacts {
  runtime::Name name;
  int numa;
  int pcie_switch;
  Rate rate;
};

Packet node_packet(const Node& node) {
  std::vector<DeviceFacts> gpus;
  std::vector<DeviceFacts> nics;
  const auto facts = [&](std::string_view name, const Attachment& place, Rate rate) {
    return DeviceFacts{runtime::Name(name), std::clamp(place.numa, 0, node.numa_nodes - 1),
                       place.pcie_switch, rate};
  };
  gpus.reserve(node.gpus.size());
  nics.reserve(node.nics.size());
  for (const Attachment& gpu : node.gpus) gpus.push_back(facts(gpu.bus_id, gpu, {}));
  for (const Nic& nic : node.nics) nics.push_back(facts(nic.name, nic.attachment, nic.rate));
  return pack(node.numa_nodes, gpus, nics);
}

Node node_from(const Packet& packet, std::string_view host) {
  runtime::Unpacker fields(packet);
  Node node{std::string(host), fields.take<int>()};
  for (const DeviceFacts& gpu : fields.take<std::vector<DeviceFacts>>()) {
    node.gpus.push_back({gpu.numa, gpu.pcie_switch, std::string(gpu.name.text())});
  }
  for (const DeviceFacts& nic : fields.take<std::vector<DeviceFacts>>()) {
    node.nics.push_back({std::string(nic.name.text()), {nic.numa, nic.pcie_switch}, nic.rate});
  }
  return node;
}

/// The best that any node has at each index, so that a port which came up slow stands out.
std::vector<Nic> best_nics(const std::vector<Node>& nodes) {
  std::vector<Nic> best;
  for (const Node& node : nodes) {
    for (std::size_t i = 0; i < node.nics.size(); ++i) {
      if (i == best.size()) best.push_back(node.nics[i]);
      best[i].rate = std::max(best[i].rate, node.nics[i].rate);
    }
  }
  return best;
}

}  // namespace

OnNumaNode::OnNumaNode(int numa) {
  if (numa_node_count() == 1) return;
  numa_run_on_node(numa);
  numa_set_preferred(numa);
}

OnNumaNode::~OnNumaNode() {
  if (numa_node_count() == 1) return;
  numa_run_on_node(-1);
  numa_set_localalloc();
}

Host::Host(runtime::Mesh& mesh, const RealOptions& options)
    : number_(index(mesh.rank())), cpu_(backend::open_cpu()) {
  open_gpus(options);
  if (options.opens_nics) open_ports(mesh, options);
  gather_site(mesh, options);
}

void Host::open_gpus(const RealOptions& options) {
  if (options.settings.backend == tuner::BackendKind::cpu) {
    while (std::ssize(gpus_) < options.cpu_devices) gpus_.push_back(backend::open_cpu());
    return;
  }
  // Each transfer has a stream, and streams that share a hardware queue would take turns.
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  if (backend::gpu_count() == 0) {
    throw BadInput("no GPU was found: use --backend cpu for host memory, or --backend sim");
  }
  for (int gpu = 0; gpu < backend::gpu_count(); ++gpu) gpus_.push_back(backend::open_gpu(gpu));
  std::ranges::sort(gpus_, {}, [](const auto& gpu) { return gpu->info().bus_id; });
  site_.host_reaches_gpus = false;
}

void Host::open_ports(runtime::Mesh& mesh, const RealOptions& options) {
  const net::Options transport = runtime::transport_options(options.settings, mesh.secret());
  if (!options.settings.ib_disable) ports_ = net::open_rdma_ports(transport);
  site_.rdma = std::ranges::any_of(mesh.all_gather("looking for NICs", pack(!ports_.empty())),
                                   runtime::unpack<bool>);
  if (!site_.rdma) ports_ = net::open_tcp_ports(transport);
}

Node Host::own_node(const Machine& discovered) const {
  Node node{.numa_nodes = numa_node_count()};
  for (const auto& gpu : gpus_) {
    const auto known = std::ranges::find(discovered.gpus, gpu->info().bus_id, &Attachment::bus_id);
    node.gpus.push_back(known != discovered.gpus.end() ? *known : Attachment{});
  }
  for (const net::Port& port : ports_) {
    const auto known = std::ranges::find(discovered.nics, port.device, &Nic::name);
    node.nics.push_back(known != discovered.nics.end() ? *known : preset("cpu").nics.front());
    node.nics.back().name = port.name.ends_with(":1") ? port.device : port.name;
  }
  return node;
}

void Host::gather_site(runtime::Mesh& mesh, const RealOptions& options) {
  const backend::DeviceInfo& device = gpus_.front()->info();
  const Machine discovered = runtime::discover_machine(options.settings, device.arch);
  huge_pages_ = options.settings.net_shared_host_hugepages &&
                std::ranges::any_of(discovered.nics, &Nic::ainic);
  for (const Packet& packet :
       mesh.all_gather("listing devices", node_packet(own_node(discovered)))) {
    const Rank rank{static_cast<int>(site_.nodes.size())};
    site_.nodes.push_back(node_from(packet, mesh.member(rank).host.text()));
  }

  int gpus = 0;
  for (const Node& node : site_.nodes) gpus = std::max(gpus, static_cast<int>(node.gpus.size()));
  const Machine agreed = runtime::agree_on_machine(mesh, options.settings, device.arch, gpus);
  site_.rates_are_real = device.is_gpu() || options.machine;
  Machine& machine = site_.machine = options.machine.value_or(agreed);
  if (gpus > std::ssize(machine.gpus)) set_gpu_count(machine, gpus);
  std::vector<Nic> nics = best_nics(site_.nodes);
  for (std::size_t i = 0; options.machine && i < std::min(nics.size(), machine.nics.size()); ++i) {
    nics[i].rate = machine.nics[i].rate;
  }
  machine.nics = std::move(nics);
}

net::Nic& Host::nic(int index) const {
  const net::Port& port = ports_.at(index);
  if (!port.nic) throw Failure("{} on node {}: {}", port.name, number_, port.problem);
  return *port.nic;
}

bool Host::poll_nics() const {
  bool busy = false;
  for (const net::Port& port : ports_) busy |= port.nic && port.nic->poll();
  return busy;
}

Buffer Host::allocate(Location place, Bytes bytes) const {
  using backend::MemoryKind;
  if (place.on_gpu() && gpu(place.index).info().is_gpu()) {
    const MemoryKind kind =
        place.storage == Storage::uncached ? MemoryKind::uncached : MemoryKind::device;
    return {place, &gpu(place.index), gpu(place.index).allocate(bytes, kind)};
  }
  const OnNumaNode near(place.on_gpu() ? site_.nodes[number_].gpus[place.index].numa : place.index);
  Buffer buffer{place, cpu_.get()};
  if (huge_pages_) {
    const auto pages = std::make_shared<net::HugePages>(bytes);
    auto* start = static_cast<std::byte*>(pages->memory().address);
    buffer.memory = {start, start, bytes, pages};
    buffer.page = pages->memory().page;
  } else {
    buffer.memory = cpu_->allocate(bytes, MemoryKind::pinned);
  }
  std::fill_n(buffer.memory.host, bytes.count, std::byte{0});
  return buffer;
}

}  // namespace lockstep::probe
