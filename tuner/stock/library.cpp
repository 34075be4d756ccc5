#include "tuner/stock/library.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "base/embedded.hpp"
#include "base/toml_reader.hpp"
#include "model/fifo.hpp"

namespace lockstep {
std::span<const EmbeddedFile> stock_files();
std::span<const EmbeddedFile> stock_rule_files();
}  // namespace lockstep

namespace lockstep::tuner {
namespace {

constexpr double kNoLimit = 1e6;

const EmbeddedFile& file_named(std::span<const EmbeddedFile> files, const std::string& stem) {
  const auto file = std::ranges::find(files, stem + ".toml", &EmbeddedFile::name);
  if (file == files.end()) throw Failure("datasets/stock has no file for {}", stem);
  return *file;
}

/// A version's file, and those that it is `like`. A key in the architecture's table of any of them
/// wins over a general one.
class LibraryFiles {
 public:
  LibraryFiles(std::string name, std::string_view arch) : arch_(arch) {
    while (!name.empty()) {
      const EmbeddedFile& file = file_named(stock_files(), name);
      const auto like = files_.emplace_back(file.contents, file.name).find("like");
      name = like ? like->text() : "";
    }
  }

  std::optional<TomlValue> find(const std::string& key) {
    for (const std::string& path : {fmt::format("{}.{}", arch_, key), key}) {
      for (TomlReader& file : files_) {
        if (std::optional<TomlValue> value = file.find(path)) return value;
      }
    }
    return std::nullopt;
  }

  TomlValue require(const std::string& key) {
    const std::optional<TomlValue> value = find(key);
    return value ? *value : files_.back().require(key);
  }

  double number(const std::string& key, double otherwise) {
    const std::optional<TomlValue> value = find(key);
    return value ? value->number(0, kNoLimit) : otherwise;
  }

  /// Empty if the key is absent.
  std::vector<double> numbers(const std::string& key) {
    std::vector<double> all;
    if (const std::optional<TomlValue> list = find(key)) {
      for (const TomlValue& value : list->list()) all.push_back(value.number(0, kNoLimit));
    }
    return all;
  }

  ByNodes three(const std::string& key, double otherwise) {
    const std::vector<double> all = numbers(key);
    return all.empty() ? ByNodes{otherwise, otherwise, otherwise}
                       : ByNodes{all.at(0), all.at(1), all.at(2)};
  }

  PerProtocol<double> by_protocol(const std::string& key) {
    const auto [ll, ll128, simple] = three(key, 0);
    return {ll, ll128, simple};
  }

  PerProtocol<Bytes> sizes(const std::string& key) {
    const std::vector<TomlValue> all = require(key).list(3);
    return {all[0].bytes(0_B, 1_GiB), all[1].bytes(0_B, 1_GiB), all[2].bytes(0_B, 1_GiB)};
  }

  int channels(const std::string& key) { return require(key).integer(1, kMaxChannels); }

  bool runs_on_arch() {
    if (!arch_.starts_with(require("arch_prefix").text())) return false;
    const std::optional<TomlValue> archs = find("archs");
    return !archs || std::ranges::count(archs->list(), arch_, &TomlValue::text) > 0;
  }

 private:
  std::string arch_;
  std::deque<TomlReader> files_;
};

PerProtocol<StockFigures> read_figures(LibraryFiles& files, Algorithm algorithm) {
  const auto latency = [&](const char* hop) {
    return files.by_protocol(fmt::format("latency_us.{}.{}", hop, algorithm));
  };
  PerProtocol<StockFigures> all;
  for (const Protocol protocol : every<Protocol>()) {
    all[protocol] = {latency("base")[protocol],
                     latency("gpu_link")[protocol],
                     latency("pcie")[protocol],
                     latency("network")[protocol],
                     files.three(fmt::format("share.{}.{}", algorithm, protocol), 1),
                     files.numbers(fmt::format("correction.{}.{}", algorithm, protocol))};
  }
  return all;
}

StockLibrary read_library(const std::string& name, std::string_view arch, bool amd_cpu) {
  LibraryFiles files(name, arch);
  const auto for_cpu = [&](const std::string& key) { return amd_cpu ? key + "_amd_cpu" : key; };
  const std::vector<TomlValue> peer_channels = files.require("peer_channels").list(2);
  StockLibrary library{
      .name = name,
      .fifo_bytes = files.sizes("fifo_bytes"),
      .slicing = {files.require("ring_slice").bytes(kPack, 1_GiB), files.sizes("least_chunk")},
      .channel_bytes = files.sizes("channel_bytes"),
      .block_bytes = files.sizes("block_bytes"),
      .least_traffic = files.require("least_traffic").bytes(1_B, 1_GiB),
      .node_rate = files.number("node_gb_per_s", 0),
      .node_channels = files.channels("node_channels"),
      .pcie_channels = files.channels("pcie_channels"),
      .nic_rates = files.numbers("nic_gb_per_s"),
      .nic_channels = files.numbers("nic_channels"),
      .network_channels = files.channels("network_channels"),
      .most_channels = files.channels("most_channels"),
      .send_channels = files.channels("send_channels"),
      .peer_channels = {peer_channels[0].integer(1, kMaxChannels),
                        peer_channels[1].integer(1, kMaxChannels)},
      .ring = read_figures(files, Algorithm::ring),
      .tree = read_figures(files, Algorithm::tree),
      .proxy_us = files.by_protocol(for_cpu("proxy_us")),
      .ll_latency_factor = files.number("ll_latency_factor", 1),
      .rooted_ll_factor = files.number("rooted_ll_factor", 1),
      .ring_plateau = files.number("ring_plateau", 1),
      .extra_crossings = files.number("extra_crossings", 0),
      .two_node_tree_factor = files.number("two_node_tree_factor", 1),
      .tree_share = files.three("tree_share", 1),
      .tree_limit = files.three("tree_limit", kNoLimit),
      .tree_factor = files.three("tree_factor", 1),
      .ring_ll128_limit = files.three("ll128_limit.ring", kNoLimit),
      .tree_ll128_limit = files.three("ll128_limit.tree", kNoLimit),
      .ll_limit = files.three(for_cpu("ll_gb_per_s"), kNoLimit)};
  if (files.number("nvls.share", 0) > 0) {
    library.nvls = {files.number("nvls.latency_us", 0),  files.number("nvls.network_us", 0),
                    files.number("nvls.share", 0),       files.channels("nvls.channels"),
                    files.numbers("nvls.head_gb_per_s"), files.three("nvls.limit", kNoLimit)};
  }
  for (const TomlValue& rules : files.require("rules").list()) {
    const EmbeddedFile& file = file_named(stock_rule_files(), rules.text());
    library.rules.push_back(parse_table_toml(file.contents, file.name));
  }
  return library;
}

/// Leaves the node only the NICs that the library uses. It gives each a pair of channels, one for
/// each tree. Consecutive channels leave by consecutive GPUs, so pairs of GPUs take turns.
void drop_unused_nics(Machine& machine) {
  const int used = machine.stock.nics;
  if (used == 0 || used >= std::ssize(machine.nics)) return;
  machine.nics.resize(used);
  std::erase_if(machine.degraded, [&](const DegradedPart& part) { return part.nic >= used; });
  if (machine.interconnect == Interconnect::pcie) return;  // its GPUs' places shape its rings
  const int sharing = used <= std::ssize(machine.gpus) / 2 ? 2 : 1;
  for (int nic = 0; nic < used; ++nic) machine.nics[nic].attachment = {.pcie_switch = nic};
  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu)
    machine.gpus[gpu] = {.pcie_switch = gpu / sharing % used};
}

}  // namespace

std::vector<std::string> stock_libraries_for(std::string_view arch) {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : stock_files()) {
    std::string name(file.name.substr(0, file.name.rfind('.')));
    if (LibraryFiles(name, arch).runs_on_arch()) names.push_back(std::move(name));
  }
  // Of two versions, the one with more digits is the newer.
  std::ranges::sort(names, std::greater(),
                    [](const std::string& name) { return std::pair(name.size(), name); });
  return names;
}

const StockLibrary& stock_library(const Machine& machine) {
  static std::mutex mutex;
  static std::map<std::tuple<std::string, std::string, bool>, StockLibrary> known;
  const std::string& arch = machine.capabilities.arch;
  const std::string& named = machine.stock.library;
  const std::tuple key(named, arch, machine.stock.amd_cpu);
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;

  const std::vector<std::string> names = stock_libraries_for(arch);
  if (names.empty()) {
    throw BadInput("neither RCCL nor NCCL runs on {}, whose architecture is {}", machine.name,
                   arch);
  }
  if (!named.empty() && std::ranges::count(names, named) == 0) {
    throw BadInput("{}: stock.library is '{}': for {}, expected one of {}", machine.name, named,
                   arch, fmt::join(names, " "));
  }
  return known[key] =
             read_library(named.empty() ? names.front() : named, arch, machine.stock.amd_cpu);
}

Topology as_stock(const Topology& topology, const Settings& settings) {
  Machine machine = topology.machine();
  const StockLibrary& library = stock_library(machine);
  drop_unused_nics(machine);
  Capabilities& capabilities = machine.capabilities;
  capabilities.fifo_bytes = library.fifo_bytes;
  capabilities.channels = library.send_channels;
  capabilities.stock = library.slicing;
  const bool linked = machine.interconnect != Interconnect::pcie && !settings.p2p_disable;
  const Bytes local_chunk = linked ? settings.p2p_nvl_chunk : settings.p2p_pci_chunk;
  capabilities.stock->message_chunk = topology.nodes() > 1 ? settings.p2p_net_chunk : local_chunk;
  std::vector<Place> places(topology.ranks());
  for (int rank = 0; rank < topology.ranks(); ++rank) places[rank] = topology.place(Rank{rank});
  return {settings.applied_to(std::move(machine)), std::move(places)};
}

}  // namespace lockstep::tuner
