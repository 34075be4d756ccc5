#include "probe/presets.hpp"

#include <regex.h>

#include <algorithm>
#include <map>
#include <memory>

#include "probe/schedule.hpp"

namespace lockstep::probe {
namespace {

using Layout = Section::Layout;
using tuner::Load;

/// A NIC, and the memory nearest to it.
struct NicEnd {
  int nic;
  Location source;
  Location sink;

  int node() const { return source.node; }
};

class PresetBuilder {
 public:
  PresetBuilder(const Site& site, const Options& options, Bytes bytes)
      : site_(site), options_(options), bytes_(bytes) {}

  std::vector<Section> nicp2p() const {
    const std::vector<NicEnd> ends = chosen_nics();
    require_room(ends.size() * ends.size());
    std::vector<int> nodes(ends.size());
    std::ranges::transform(ends, nodes.begin(), &NicEnd::node);
    const bool parallel = options_.parallel_nodes || options_.parallel_nics;
    const Parallelism parallelism{options_.parallel_nodes.value_or(parallel),
                                  options_.parallel_nics.value_or(parallel ? kMaxSubExecutors : 1)};
    const bool rails = site_.machine.fabric.kind == FabricKind::rail_only;
    Section section{nic_title(rails ? "each pair of NICs on a rail" : "each pair of NICs"),
                    options_.matrix ? Layout::matrix : Layout::rows};
    for (const std::vector<Pair>& pairs : schedule_pairs(nodes, parallelism)) {
      Round round;
      for (const auto [from, to] : pairs) {
        if (!rails || ends[from].nic == ends[to].nic) round.push_back(rdma(ends[from], ends[to]));
      }
      if (!round.empty()) section.rounds.push_back(std::move(round));
    }
    return {std::move(section)};
  }

  std::vector<Section> nicrings() const {
    return {{nic_title("each NIC to its like on the next node, all at once"),
             Layout::rings,
             Load::rings,
             {rings()}}};
  }

  std::vector<Section> p2p() const {
    Section one_way{"One way, a pair at a time", Layout::matrix, Load::alone};
    Section both_ways{"Both ways at once, a pair at a time", Layout::matrix, Load::both_ways};
    for (int node = 0; node < nodes(); ++node) {
      const int numa_nodes = std::min(site_.nodes[node].numa_nodes, options_.numa_nodes);
      std::vector<Location> places;
      places.reserve(numa_nodes + gpus(node));
      for (int numa = 0; numa < numa_nodes; ++numa) {
        places.push_back({node, options_.source.host, numa});
      }
      for (int gpu = 0; gpu < gpus(node); ++gpu) places.push_back({node, options_.source.gpu, gpu});
      require_room(2 * places.size() * places.size() * site_.nodes.size());
      // The nodes go through their pairs side by side.
      std::size_t alone = 0;
      std::size_t together = 0;
      for (const Location& a : places) {
        for (const Location& b : places) {
          if (options_.one_way) join(one_way, alone++, {copy(a, b)});
          if (options_.both_ways && &a < &b) join(both_ways, together++, {copy(a, b), copy(b, a)});
        }
      }
    }
    return {std::move(one_way), std::move(both_ways)};
  }

  std::vector<Section> a2a() const {
    Section section = all_pairs(sub_executors(), options_.block_sizes.front());
    for (int node = 0; node < nodes() && options_.queue_pairs > 0; ++node) {
      for (int gpu = 0; gpu < gpus(node); ++gpu) {
        join(section, 0, {rdma(beside_gpu(node, gpu), beside_gpu(node, (gpu + 1) % gpus(node)))});
      }
    }
    return {std::move(section)};
  }

  std::vector<Section> a2asweep() const {
    std::vector<Section> sections;
    for (const int threads : options_.block_sizes) {
      for (const int blocks : options_.sub_executors) {
        Section& section = sections.emplace_back(all_pairs(blocks, threads));
        section.layout = Layout::summary;
        section.title =
            fmt::format("{} blocks of {} threads",
                        blocks == kBestCount ? "the best count of" : std::to_string(blocks),
                        threads > 0 ? threads : site_.machine.capabilities.threads);
        require_room(sections.size() * (section.rounds.empty() ? 0 : section.rounds[0].size()));
      }
    }
    return sections;
  }

  std::vector<Section> healthcheck() const {
    const auto check = [&](const char* title, Load load, Rate HealthFloors::* floor) {
      const Rate given = options_.floors.*floor;
      return Section{
          title, Layout::check, load, {}, given > Rate{} ? given : site_.machine.floors.*floor};
    };
    Section reads = check("GPUs read host memory", Load::alone, &HealthFloors::host);
    Section writes = check("GPUs write host memory", Load::alone, &HealthFloors::host);
    Section both =
        check("GPUs read and write it at once", Load::both_ways, &HealthFloors::host_two_way);
    both.floor_is_sum = true;
    for (int node = 0; node < nodes(); ++node) {
      for (int gpu = 0; gpu < gpus(node); ++gpu) {
        const Location host{node, Storage::pinned, site_.nodes[node].gpus[gpu].numa};
        const Location device{node, options_.source.gpu, gpu};
        const Transfer in = by_gpu({host}, {device}, device);
        const Transfer out = by_gpu({device}, {host}, device);
        join(reads, gpu, {in});
        join(writes, gpu, {out});
        join(both, gpu, {in, out});
      }
    }
    Section links =
        check("All pairs of GPUs copy at once", Load::all_pairs, &HealthFloors::gpu_link);
    links.rounds = all_pairs(sub_executors(), 0).rounds;
    Section nics = check("NICs send round rings", Load::rings, &HealthFloors::nic);
    if (site_.rdma && !site_.machine.nics.empty()) nics.rounds = {rings()};
    return {std::move(reads), std::move(writes), std::move(both), std::move(links),
            std::move(nics)};
  }

 private:
  int nodes() const { return static_cast<int>(site_.nodes.size()); }
  int gpus(int node) const {
    return std::min(static_cast<int>(site_.nodes[node].gpus.size()), options_.gpus);
  }
  int sub_executors() const {
    return options_.sub_executors.empty() ? site_.machine.capabilities.max_thread_blocks
                                          : options_.sub_executors.front();
  }

  static void require_room(std::size_t transfers) {
    if (transfers <= kMaxTransfers) return;
    throw BadInput(
        "{} transfers are over the limit of {}: probe fewer nodes at a time, or fewer "
        "devices with --nics or --gpus",
        transfers, kMaxTransfers);
  }

  static void join(Section& section, std::size_t round, std::initializer_list<Transfer> transfers) {
    if (round == section.rounds.size()) section.rounds.emplace_back();
    section.rounds[round].insert(section.rounds[round].end(), transfers);
  }

  Transfer by_gpu(std::vector<Location> sources, std::vector<Location> sinks, Location gpu) const {
    return {.sources = std::move(sources),
            .sinks = std::move(sinks),
            .engine = options_.dma ? Engine::dma : Engine::kernel,
            .node = gpu.node,
            .device = gpu.index,
            .sub_executors = options_.dma ? 1 : sub_executors(),
            .threads = options_.block_sizes.front(),
            .bytes = bytes_};
  }

  Transfer copy(Location from, Location to) const {
    const auto [worker, other] = options_.read ? std::pair(to, from) : std::pair(from, to);
    const bool needs_gpu = !worker.on_gpu() && other.on_gpu() && !site_.host_reaches_gpus;
    Transfer transfer = by_gpu({from}, {to}, needs_gpu ? other : worker);
    if (!worker.on_gpu()) {
      transfer.engine = needs_gpu ? Engine::dma : Engine::cpu;
      transfer.sub_executors = needs_gpu ? 1 : options_.cpu_threads;
    }
    return transfer;
  }

  bool joined(int from, int to) const {
    const Machine& machine = site_.machine;
    return machine.links.empty() || std::ranges::any_of(machine.links, [&](const GpuLink& link) {
             return link.from == from && link.to == to;
           });
  }

  /// Further sources and sinks are in the memory of the GPU that does the work.
  Section all_pairs(int blocks, int threads) const {
    const bool plain = options_.sources == 1 && options_.sinks == 1;
    Section section{"All pairs of GPUs at once", Layout::matrix,
                    plain ? Load::all_pairs : Load::mixed};
    for (int node = 0; node < nodes(); ++node) {
      require_room(site_.nodes.size() * gpus(node) * gpus(node));
      for (int pair = 0; pair < gpus(node) * gpus(node); ++pair) {
        const Location from{node, options_.source.gpu, pair / gpus(node)};
        const Location to{node, options_.sink.gpu, pair % gpus(node)};
        if (from.index == to.index ? !options_.local
                                   : options_.direct_only && !joined(from.index, to.index))
          continue;
        // A transfer that only reads or only writes must still cross the link.
        const bool pulled = options_.sinks == 0 || (options_.read && options_.sources > 0);
        const Location worker = pulled ? to : from;
        Transfer transfer = by_gpu(std::vector<Location>(options_.sources, worker),
                                   std::vector<Location>(options_.sinks, worker), worker);
        if (options_.sources > 0) transfer.sources.front() = from;
        if (options_.sinks > 0) transfer.sinks.front() = to;
        transfer.sub_executors = options_.dma ? 1 : blocks;
        transfer.threads = threads;
        join(section, 0, {transfer});
      }
    }
    return section;
  }

  NicEnd beside_gpu(int node, int gpu) const {
    return {site_.nodes[node].nic_nearest(gpu),
            {node, options_.source.gpu, gpu},
            {node, options_.sink.gpu, gpu}};
  }

  Location beside_nic(int node, int nic, const Side& side) const {
    const Node& host = site_.nodes[node];
    return side.on_host ? Location{node, side.host, host.nics[nic].attachment.numa}
                        : Location{node, side.gpu, host.gpu_nearest(nic)};
  }

  std::vector<NicEnd> chosen_nics() const {
    regex_t pattern;
    const std::string whole = fmt::format("^({})$", options_.nics.empty() ? ".*" : options_.nics);
    if (regcomp(&pattern, whole.c_str(), REG_EXTENDED | REG_NOSUB) != 0) {
      throw BadInput("the NIC filter '{}' is not a regular expression", options_.nics);
    }
    const std::unique_ptr<regex_t, void (*)(regex_t*)> compiled(&pattern, regfree);
    std::vector<NicEnd> ends;
    for (int node = 0; node < nodes(); ++node) {
      for (int nic = 0; nic < std::ssize(site_.nodes[node].nics); ++nic) {
        if (regexec(&pattern, site_.nodes[node].nics[nic].name.c_str(), 0, nullptr, 0) != 0)
          continue;
        ends.push_back(
            {nic, beside_nic(node, nic, options_.source), beside_nic(node, nic, options_.sink)});
      }
    }
    if (!ends.empty()) return ends;
    if (site_.machine.nics.empty()) throw BadInput("'{}' has no NIC", site_.machine.name);
    throw BadInput("no NIC matches '{}': names are like '{}'", options_.nics,
                   site_.machine.nics.front().name);
  }

  Transfer rdma(const NicEnd& from, const NicEnd& to) const {
    const NicEnd& worker = options_.read ? to : from;
    return {.sources = {from.source},
            .sinks = {to.sink},
            .engine = Engine::nic,
            .node = worker.node(),
            .device = worker.nic,
            .far_nic = options_.read ? from.nic : to.nic,
            .pulls = options_.read,
            .sub_executors = options_.queue_pairs,
            .bytes = bytes_};
  }

  /// A ring skips the nodes that lack its NIC.
  Round rings() const {
    std::map<int, std::vector<NicEnd>> by_index;
    for (const NicEnd& end : chosen_nics()) by_index[end.nic].push_back(end);
    Round round;
    for (const auto& [nic, ring] : by_index) {
      for (std::size_t i = 0; i < ring.size(); ++i) {
        round.push_back(rdma(ring[i], ring[(i + 1) % ring.size()]));
      }
    }
    return round;
  }

  std::string nic_title(std::string_view what) const {
    return fmt::format("{} {}, {}", site_.rdma ? "RDMA" : "TCP", options_.read ? "reads" : "writes",
                       what);
  }

  const Site& site_;
  const Options& options_;
  Bytes bytes_;
};

}  // namespace

std::vector<Section> sections_of(Preset preset, const Site& site, const Options& options,
                                 Bytes bytes) {
  constexpr std::array kBuilders{&PresetBuilder::nicp2p,   &PresetBuilder::nicrings,
                                 &PresetBuilder::p2p,      &PresetBuilder::a2a,
                                 &PresetBuilder::a2asweep, &PresetBuilder::healthcheck};
  const PresetBuilder builder(site, options, bytes);
  std::vector<Section> sections = (builder.*kBuilders.at(static_cast<std::size_t>(preset)))();
  std::erase_if(sections, [](const Section& section) { return section.rounds.empty(); });
  if (sections.empty()) throw BadInput("{} has nothing to measure: it needs more devices", preset);
  for (const Section& section : sections) {
    for (const Round& round : section.rounds) {
      for (const Transfer& transfer : round) require_runnable(transfer, site);
    }
  }
  return sections;
}

}  // namespace lockstep::probe
