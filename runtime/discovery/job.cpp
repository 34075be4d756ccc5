#include "runtime/discovery/job.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "backend/cpu/cpu_device.hpp"
#include "backend/hip/gpu_device.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "model/machine/degraded.hpp"
#include "model/machine/machine_file.hpp"
#include "runtime/bootstrap/comm_id.hpp"
#include "runtime/common/errors.hpp"
#include "runtime/discovery/discovery.hpp"
#include "runtime/discovery/job_machine.hpp"
#include "runtime/discovery/peer_access.hpp"
#include "runtime/network/network.hpp"

namespace lockstep::runtime {
namespace {

struct RankFacts {
  std::uint64_t node = 0;  ///< equal for ranks that can map each other's memory
  std::uint64_t settings = 0;
  std::uint64_t random = 0;
  pid_t process = 0;
  int compute_units = 0;
  Name arch;
  Name bus_id;
};

std::string host_name(const tuner::Settings& settings) {
  if (!settings.host_id.empty()) return settings.host_id;
  Name name;
  gethostname(name.letters.data(), name.letters.size() - 1);
  return std::string(name.text());
}

/// Containers may share a host name and not a kernel, or a kernel and not their processes.
std::uint64_t node_identity(const tuner::Settings& settings, Rank rank, bool gpu) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat processes{};
  stat("/proc/self/ns/pid", &processes);
  const bool alone = settings.shm_disable && (settings.p2p_disable || !gpu);
  return hash_of(std::hash<std::string>()(host_name(settings) + boot), processes.st_ino,
                 alone ? index(rank) : -1);
}

/// Only when the digests differ do the texts travel.
void require_agreement(Mesh& mesh, const std::vector<RankFacts>& ranks, const std::string& shared) {
  const auto odd_one = [&](auto field) {
    const auto found = std::ranges::find_if(
        ranks, [&](const RankFacts& facts) { return facts.*field != ranks.front().*field; });
    return Rank{found == ranks.end() ? 0 : static_cast<int>(found - ranks.begin())};
  };
  if (const Rank odd = odd_one(&RankFacts::arch); odd != Rank{0}) {
    throw Misuse("rank 0 runs on {} but rank {} on {}: all must have one kind of device",
                 ranks.front().arch.text(), odd, ranks[index(odd)].arch.text());
  }
  if (const Rank odd = odd_one(&RankFacts::settings); odd != Rank{0}) {
    const bool concerned = mesh.rank() == odd || mesh.rank() == Rank{0};
    const auto texts = mesh.all_gather("comparing settings", concerned ? shared : "");
    throw Misuse("{}", tuner::disagreement(Rank{0}, texts.front(), odd, texts[index(odd)])
                           .value_or("the ranks have different settings"));
  }
}

/// Nodes are numbered as their first ranks come, and each node's GPUs by bus id. On the CPU, every
/// rank counts as a GPU of its own.
std::vector<Place> places_of(const std::vector<RankFacts>& ranks) {
  std::map<std::uint64_t, int> nodes;
  std::map<int, std::multiset<Name>> gpus;
  std::vector<Place> places;
  for (const RankFacts& facts : ranks) {
    const int node = nodes.try_emplace(facts.node, nodes.size()).first->second;
    places.push_back({node, static_cast<int>(gpus[node].size())});
    if (facts.bus_id.text().empty() || !gpus[node].contains(facts.bus_id)) {
      gpus[node].insert(facts.bus_id);
    }
  }
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    if (ranks[rank].bus_id.text().empty()) continue;
    const std::multiset<Name>& known = gpus[places[rank].node];
    places[rank].gpu =
        static_cast<int>(std::distance(known.begin(), known.find(ranks[rank].bus_id)));
  }
  return places;
}

/// By node.
std::vector<std::string> hosts_of(const Mesh& mesh, std::span<const Place> places) {
  std::vector<std::string> hosts;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (places[rank].node < std::ssize(hosts)) continue;
    hosts.emplace_back(mesh.member(Rank{rank}).host.text());
  }
  return hosts;
}

/// Streams that share a hardware queue run one after another, and the null stream has one too.
void warn_of_shared_queues(std::ptrdiff_t ranks, std::string_view arch, const Log& log) {
  const bool amd = arch.starts_with("gfx");
  const char* variable = amd ? "GPU_MAX_HW_QUEUES" : "CUDA_DEVICE_MAX_CONNECTIONS";
  if (ranks < (amd ? 4 : 8) || std::getenv(variable) != nullptr) return;
  log.warn("{} ranks of this process share a GPU, and may hang unless it starts with {}=32", ranks,
           variable);
}

/// Collective.
JobInfo lay_out_job(Mesh& mesh, backend::Device& device, const std::vector<RankFacts>& ranks,
                    const tuner::Settings& settings, const Log& log) {
  std::vector<Place> places = places_of(ranks);
  const int gpus = std::ranges::max(places, {}, &Place::gpu).gpu + 1;
  Machine machine = agree_on_machine(mesh, settings, device.info().arch, gpus);
  std::vector<std::string> bus_ids;
  for (const RankFacts& facts : ranks) {
    if (bus_ids.emplace_back(facts.bus_id.text()).empty()) continue;
    machine.capabilities.max_thread_blocks =
        std::min(machine.capabilities.max_thread_blocks, facts.compute_units);
  }
  // Ranks on one GPU have no link to saturate, and its memory takes every compute unit.
  if (!bus_ids[0].empty() && std::ranges::max(places, {}, &Place::node).node == 0 && gpus == 1) {
    Capabilities& capabilities = machine.capabilities;
    const int share = std::min(capabilities.max_thread_blocks / mesh.ranks(), kMaxChannels / 2);
    capabilities.channels = std::max(capabilities.channels, share);
  }
  // A CPU's thread blocks are fibers, so it can have as many as a schedule needs.
  for (const Schedule& schedule : settings.schedules()) {
    int& most = machine.capabilities.max_thread_blocks;
    if (!device.info().is_gpu() && std::ssize(schedule.gpus) == mesh.ranks())
      most = std::max(most, schedule.thread_blocks);
  }
  machine = among_hosts(settings.applied_to(std::move(machine)), hosts_of(mesh, places));
  place_by_bus_id(machine, bus_ids, places);

  std::shared_ptr<const Network> network;
  if (std::ranges::max(places, {}, &Place::node).node > 0) {
    network = std::make_shared<Network>(mesh, device, settings, log);
    // The CPU has as many devices as ranks, and absent ones must not keep NICs to themselves.
    if (!device.info().is_gpu() && network->nics() > 1 && !file_replaces_discovery(settings)) {
      set_gpu_count(machine, gpus);
      for (Nic& nic : machine.nics) nic.attachment = {};
    }
    machine = network->applied_to(std::move(machine));
  }
  if (mesh.rank() == Rank{0} && !settings.topo_dump_file.empty()) {
    try {
      write_file(settings.topo_dump_file, topology_xml(machine));
    } catch (const BadInput& error) {
      log.warn("NCCL_TOPO_DUMP_FILE: {}", error.what());
    }
  }
  return {.topology{std::move(machine), std::move(places)}, .network = std::move(network)};
}

}  // namespace

std::shared_ptr<backend::Device> open_device(const tuner::Settings& settings,
                                             std::optional<int> gpu) {
  if (settings.backend == tuner::BackendKind::cpu) return backend::open_cpu();
  if (backend::gpu_count() == 0) {
    throw Failure("no GPU was found; LOCKSTEP_BACKEND=cpu runs on host memory instead");
  }
  return backend::open_gpu(gpu ? *gpu : backend::current_gpu());
}

MeshOptions mesh_options(const tuner::Settings& settings) {
  const auto interfaces = net::choose_interfaces(settings.socket_ifname, interface_hints(settings));
  ControlFailover failover{.patience = settings.failover_patience()};
  // Spares need not be on the meeting point's subnet.
  for (const net::Interface& spare : net::choose_interfaces(
           settings.socket_ifname, {.family = interface_hints(settings).family})) {
    failover.ips.emplace_back(spare.address);
  }
  return {.local = {Name(interfaces.front().address)},
          .host = host_name(settings),
          .wait_limit = {settings.timeout},
          .failover = std::move(failover)};
}

JobInfo survey_job(Mesh& mesh, backend::Device& device, const tuner::Settings& settings,
                   const Log& log) {
  const backend::DeviceInfo& info = device.info();
  const std::string shared = settings.shared();
  const RankFacts mine{.node = node_identity(settings, mesh.rank(), info.is_gpu()),
                       .settings = std::hash<std::string>()(shared),
                       .random = random_secret()[0],
                       .process = getpid(),
                       .compute_units = info.compute_units,
                       .arch = Name(info.arch),
                       .bus_id = Name(info.bus_id)};
  std::vector<RankFacts> ranks;
  for (const Packet& packet : mesh.all_gather("comparing devices", pack(mine))) {
    ranks.push_back(unpack<RankFacts>(packet));
  }
  require_agreement(mesh, ranks, shared);

  JobInfo job = lay_out_job(mesh, device, ranks, settings, log);
  constexpr std::uint64_t kLeastNumber = 100'000'000;
  job.number = kLeastNumber + ranks.front().random % (9 * kLeastNumber);
  if (!info.is_gpu()) return job;
  const auto beside_us = [&](const RankFacts& theirs) {
    return theirs.node == mine.node && theirs.process == mine.process &&
           theirs.bus_id == mine.bus_id;
  };
  if (std::ranges::find_if(ranks, beside_us) - ranks.begin() == index(mesh.rank())) {
    warn_of_shared_queues(std::ranges::count_if(ranks, beside_us), info.arch, log);
  }
  job.shares_context = std::ranges::count_if(ranks, beside_us) > 1;
  job.peer_access =
      agree_on_peer_access(mesh, device, job.topology.members(job.topology.place(mesh.rank()).node),
                           !settings.p2p_disable, log);
  return job;
}

}  // namespace lockstep::runtime
