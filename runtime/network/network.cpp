#include "runtime/network/network.hpp"

#include <algorithm>

#include "model/machine/cluster.hpp"
#include "runtime/bootstrap/comm_id.hpp"
#include "runtime/network/port_agreement.hpp"

namespace lockstep::runtime {
namespace {

std::vector<net::Port> rdma_ports_for(const tuner::Settings& settings, const Secret& secret) {
  if (settings.ib_disable) return {};
  return net::open_rdma_ports(transport_options(settings, secret));
}

tuner::GdrLevel level_between(const Attachment& gpu, const Nic& nic) {
  using tuner::GdrLevel;
  constexpr std::array kLevelAtDistance{GdrLevel::pix, GdrLevel::phb, GdrLevel::sys};
  return kLevelAtDistance.at(pcie_distance(gpu, nic.attachment));
}

}  // namespace

net::Options transport_options(const tuner::Settings& settings, const Secret& secret) {
  constexpr int kMostRetries = 7;  // the field has three bits
  return {.secret = secret,
          .interfaces = settings.socket_ifname,
          .adapters = settings.ib_hca,
          .gid_index = settings.ib_gid_index,
          .ack_timeout = settings.ib_timeout,
          .retries = std::min(settings.ib_retry_count, kMostRetries),
          .traffic_class = settings.ib_traffic_class,
          .service_level = settings.ib_service_level,
          .relaxed_ordering = settings.ib_pci_relaxed_ordering != 0,
          .flushes = !settings.gdr_flush_disable,
          .page_entries = static_cast<std::uint64_t>(settings.nic_page_entries),
          .tcp_timeout = settings.timeout,
          .interface_hints = interface_hints(settings)};
}

/// On a rail-only fabric the receiver's rail decides the NIC, so it may be any.
tuner::GdrLevel reach_for_offload(const Machine& machine) {
  tuner::GdrLevel needed = tuner::GdrLevel::pix;
  for (const Attachment& gpu : machine.gpus) {
    const Nic& nearest = machine.nics[nics_nearest(machine, gpu).front()];
    const bool any = machine.fabric.kind == FabricKind::rail_only;
    for (const Nic& nic : any ? std::span(machine.nics) : std::span(&nearest, 1)) {
      needed = std::max(needed, level_between(gpu, nic));
    }
  }
  return needed;
}

Network::Network(Mesh& mesh, backend::Device& device, const tuner::Settings& settings,
                 const Log& log)
    : Network(mesh, device, settings, log, rdma_ports_for(settings, mesh.secret())) {}

Network::Network(Mesh& mesh, backend::Device& device, const tuner::Settings& settings,
                 const Log& log, std::vector<net::Port> offered)
    : reach_(device.info().is_gpu() ? settings.net_gdr_level.value_or(tuner::GdrLevel::pxb)
                                    : tuner::GdrLevel::sys) {
  std::vector<std::string> losses = agree(mesh, std::move(offered));
  if (ports_.empty()) {
    is_rdma_ = false;
    if (!settings.ib_disable) {
      log.warn("no RDMA NIC works on every rank, so traffic between hosts goes over TCP");
    }
    for (std::string& loss : take_tcp(mesh, settings)) {
      losses.push_back(std::move(loss));
    }
  }
  if (ports_.empty()) throw Failure("no NIC works on every rank: {}", fmt::join(losses, "; "));
  for (const std::string& loss : losses) log.warn("{}; no rank uses that rail", loss);
  for (int rail = 0; rail < nics(); ++rail) {
    log.info(Subsystem::net, "NIC {} is {}", rail, name(rail));
  }
  const tuner::GdrLevel own = attach(device, settings) ? reach_ : tuner::GdrLevel::loc;
  for (const Packet& theirs : mesh.all_gather("comparing NICs' reach", pack(own))) {
    common_reach_ = std::min(common_reach_, unpack<tuner::GdrLevel>(theirs));
  }
}

std::vector<std::string> Network::agree(Mesh& mesh, std::vector<net::Port> offered) {
  PortList own;
  for (const net::Port& port : offered) {
    own.names.push_back(port.name);
    own.problems.push_back(port.problem);
  }
  std::vector<PortList> lists;
  for (const Packet& packet : mesh.all_gather("comparing NICs", pack(own.names, own.problems))) {
    Unpacker fields(packet);
    lists.push_back({mesh.describe(Rank{static_cast<int>(lists.size())}),
                     fields.take<std::vector<std::string>>(),
                     fields.take<std::vector<std::string>>()});
  }
  PortAgreement agreement = agree_on_ports(lists);
  for (const std::vector<int>& rail : agreement.rails) {
    ports_.push_back(std::move(offered[rail[index(mesh.rank())]]));
    const std::string& first_name = lists.front().names[rail.front()];
    devices_.push_back(first_name.substr(0, first_name.find(':')));
  }
  return std::move(agreement.losses);
}

/// Unless the user has named the interfaces, the job runs on the one that the bootstrap has proved,
/// and the others are spares.
std::vector<std::string> Network::take_tcp(Mesh& mesh, const tuner::Settings& settings) {
  std::vector<net::Port> rails = net::open_tcp_ports(transport_options(settings, mesh.secret()));
  std::vector<net::Port> spares;
  if (settings.socket_ifname.empty() || settings.socket_ifname.starts_with('^')) {
    std::move(rails.begin() + 1, rails.end(), std::back_inserter(spares));
    rails.resize(1);
  }
  std::vector<std::string> losses = agree(mesh, std::move(rails));
  if (const std::size_t agreed = devices_.size(); agreed > 0 && settings.failover) {
    agree(mesh, std::move(spares));
    devices_.resize(agreed);
  }
  return losses;
}

Bond::Surroundings Network::for_bond(Mesh& mesh, Service service, const Machine& machine,
                                     const tuner::Settings& settings, const Log& log) const {
  std::vector<std::string> names;
  names.reserve(ports_.size());
  for (const net::Port& port : ports_) names.push_back(port.name);
  return {.self = mesh.rank(),
          .owner = mesh.describe(mesh.rank()),
          .names = std::move(names),
          .open = [this](int number) -> net::Nic& { return nic(number); },
          .ask = [&mesh, service](
                     Rank peer,
                     const Packet& question) { return mesh.ask_later(service, peer, question); },
          .patience = settings.failover_patience(),
          .confirms_arrival = is_rdma_,
          .crosses_rails = machine.fabric.kind != FabricKind::rail_only,
          .log = log};
}

bool Network::attach(backend::Device& device, const tuner::Settings& settings) {
  bool all = true;
  for (const net::Port& port : ports_)
    all &= attach_gpu(*port.nic, device, dma_buf_use(settings, device));
  return all;
}

Machine Network::applied_to(Machine machine) const {
  const Rate usual = machine.nics.empty() ? Rate::gb_per_s(1.25) : machine.nics.front().rate;
  std::vector<Nic> nics;
  for (const std::string& device : devices_) {
    const auto known = std::ranges::find(machine.nics, device, &Nic::name);
    nics.push_back(known != machine.nics.end() ? *known : Nic{.name = device, .rate = usual});
  }
  // A file that is built on a preset has other names for the NICs, so its numbers stand.
  const bool by_name = std::ranges::any_of(
      machine.nics, [&](const Nic& nic) { return std::ranges::count(devices_, nic.name) > 0; });
  for (DegradedPart& part : std::exchange(machine.degraded, {})) {
    if (part.nic && !by_name && machine.nics.size() != nics.size()) continue;
    if (part.nic && by_name) {
      const auto rail = std::ranges::find(devices_, machine.nics[*part.nic].name);
      if (rail == devices_.end()) continue;
      part.nic = static_cast<int>(rail - devices_.begin());
    }
    machine.degraded.push_back(part);
  }
  machine.nics = std::move(nics);
  machine.capabilities.net_offload &= reach_for_offload(machine) <= common_reach_;
  return machine;
}

bool Network::may_reach(const Machine& machine, int nic, int gpu) const {
  return level_between(machine.gpus[gpu], machine.nics[nic]) <= reach_;
}

}  // namespace lockstep::runtime
