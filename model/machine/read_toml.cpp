#include <algorithm>
#include <climits>
#include <filesystem>
#include <utility>

#include "base/toml_reader.hpp"
#include "model/fifo.hpp"
#include "model/machine/accuracy_toml.hpp"
#include "model/machine/cluster.hpp"
#include "model/machine/degraded.hpp"
#include "model/machine/machine_file.hpp"
#include "model/machine/parameters.hpp"
#include "model/machine/topology.hpp"

namespace lockstep {
namespace {

constexpr int kMaxLinkWidth = 64;
constexpr double kMaxFigure = 1e6;
constexpr double kMinFigure = 1e-6;

bool has_pair_links(Interconnect interconnect) {
  return interconnect == Interconnect::xgmi || interconnect == Interconnect::nvlink;
}

void link_every_pair(Machine& machine) {
  machine.links.clear();
  if (!has_pair_links(machine.interconnect)) return;
  const int count = static_cast<int>(machine.gpus.size());
  for (int from = 0; from < count; ++from) {
    for (int to = 0; to < count; ++to) {
      if (from != to) machine.links.push_back({from, to});
    }
  }
}

class MachineReader {
 public:
  MachineReader(std::string_view text, std::string_view origin)
      : file_(text, origin), origin_(origin) {}

  Machine read() {
    read_identity();
    read_gpus();
    read_nics();
    read_degraded_parts();
    read_fabric();
    read_capabilities();
    read_performance();
    read_metered_costs();
    read_engines();
    read_compute();
    read_floors();
    read_calibrated_range();
    read_accuracy(file_, machine_.accuracy);
    read_stock_setup();
    // A misspelt key explains a missing one, so it is reported first.
    file_.refuse_unknown_keys();
    if (!missing_.empty()) file_.require(missing_.front());
    return machine_;
  }

 private:
  /// A key that the file must have unless it starts from a preset.
  std::optional<TomlValue> essential(const std::string& key) { return find(key, !from_preset_); }

  std::optional<TomlValue> find(const std::string& key, bool required) {
    std::optional<TomlValue> value = file_.find(key);
    if (!value && required) missing_.push_back(key);
    return value;
  }

  /// A device key has one value for all devices, or a list with one for each.
  std::vector<TomlValue> per_device(const std::string& key, std::size_t devices) {
    const std::optional<TomlValue> value = file_.find(key);
    if (!value) return {};
    return value->is_list() ? value->list(devices) : std::vector(devices, *value);
  }

  void read_identity() {
    const TomlValue version = file_.require("version");
    if (version.integer(1, INT_MAX) != kMachineFileVersion) {
      version.refuse(fmt::format("is newer than {}, which this build reads", kMachineFileVersion));
    }
    if (const auto base = file_.find("preset")) {
      const std::string name = base->text();
      try {
        machine_ = preset(name);
      } catch (const BadInput& error) {
        base->refuse(fmt::format("names an {}", error.what()));
      }
      from_preset_ = true;
    }
    const auto name = file_.find("name");
    machine_.name = name ? name->text() : std::filesystem::path(origin_).stem().string();
    if (const auto source = file_.find("source")) machine_.source = source->text();
    if (const auto assumed = file_.find("assumed")) machine_.assumed = assumed->boolean();
    if (!machine_.assumed) return;
    machine_.calibrated.reset();
    machine_.accuracy = {};
  }

  void read_attachments(const std::string& table, const std::vector<Attachment*>& devices) {
    std::size_t i = 0;
    for (const TomlValue& value : per_device(table + ".numa", devices.size())) {
      devices[i++]->numa = value.integer(0, 1023);
    }
    i = 0;
    for (const TomlValue& value : per_device(table + ".pcie_switch", devices.size())) {
      devices[i++]->pcie_switch = value.integer(-1, 1023);
    }
    i = 0;
    for (const TomlValue& value : per_device(table + ".bus_id", devices.size())) {
      devices[i++]->bus_id = value.text();
    }
  }

  void read_gpus() {
    if (const auto value = essential("gpus.interconnect")) {
      const auto kind = value->named<Interconnect>();
      if (std::exchange(machine_.interconnect, kind) != kind) link_every_pair(machine_);
    }
    if (const auto value = essential("gpus.count")) {
      const int count = value->integer(1, kMaxDevicesPerNode);
      if (count != std::ssize(machine_.gpus)) set_gpu_count(machine_, count);
    }
    std::vector<Attachment*> attachments;
    attachments.reserve(machine_.gpus.size());
    for (Attachment& gpu : machine_.gpus) attachments.push_back(&gpu);
    read_attachments("gpus", attachments);
    if (const auto widths = file_.find("gpus.link_widths")) read_links(*widths);
  }

  void read_links(const TomlValue& widths) {
    if (!has_pair_links(machine_.interconnect)) {
      widths.refuse(fmt::format("needs xgmi or nvlink, not {}", machine_.interconnect));
    }
    machine_.links.clear();
    int from = 0;
    for (const TomlValue& row : widths.list(machine_.gpus.size())) {
      int to = 0;
      for (const TomlValue& cell : row.list(machine_.gpus.size())) {
        const int width = cell.integer(0, kMaxLinkWidth);
        if (width > 0 && from == to) cell.refuse(fmt::format("joins GPU {} to itself", from));
        if (width > 0) machine_.links.push_back({from, to, width});
        ++to;
      }
      ++from;
    }
  }

  /// Spreads the NICs evenly over the GPUs' places, each like the first that the machine had.
  void set_nic_count(int count) {
    const Nic model = machine_.nics.empty() ? Nic{} : machine_.nics.front();
    if (machine_.nics.empty()) find("nics.gbit_per_s", count > 0);
    machine_.nics.assign(count, model);
    for (int i = 0; i < count && !machine_.gpus.empty(); ++i) {
      const Attachment& gpu = machine_.gpus[i * machine_.gpus.size() / count];
      machine_.nics[i].name = fmt::format("nic{}", i);
      machine_.nics[i].attachment = {gpu.numa, gpu.pcie_switch, ""};
    }
  }

  void read_nics() {
    std::vector<Nic>& nics = machine_.nics;
    if (const auto value = file_.find("nics.count")) {
      const int count = value->integer(0, kMaxDevicesPerNode);
      if (count != std::ssize(nics)) set_nic_count(count);
    } else if (nics.empty() && file_.find("nics")) {
      missing_.emplace_back("nics.count");
    }
    std::size_t i = 0;
    for (const TomlValue& value : per_device("nics.gbit_per_s", nics.size())) {
      nics[i++].rate = Rate::gb_per_s(value.number(kMinFigure, kMaxFigure) / 8);
    }
    i = 0;
    for (const TomlValue& value : per_device("nics.name", nics.size())) {
      nics[i++].name = value.text();
    }
    i = 0;
    for (const TomlValue& value : per_device("nics.ainic", nics.size())) {
      nics[i++].ainic = value.boolean();
    }
    std::vector<Attachment*> attachments;
    attachments.reserve(nics.size());
    for (Nic& nic : nics) attachments.push_back(&nic.attachment);
    read_attachments("nics", attachments);
  }

  void read_degraded_parts() {
    const auto list = file_.find("degraded");
    if (!list || !missing_.empty()) return;
    for (const TomlValue& entry : list->list()) {
      TomlReader keys(entry);
      const auto node = keys.find("node");
      const auto host = keys.find("host");
      const auto nic = keys.find("nic");
      const auto gpus = keys.find("gpus");
      const auto speed = keys.find("speed");
      keys.refuse_unknown_keys();
      if (!speed || !(node || host) || nic.has_value() == gpus.has_value()) {
        entry.refuse("needs a speed, a node or a host, and either a nic or two gpus");
      }
      DegradedPart part{.node = node ? node->integer(0, kMaxRanks) : kMaxRanks,
                        .host = host ? host->text() : "",
                        .speed = speed->number(0, 1)};
      if (nic) part.nic = nic->integer(0, static_cast<int>(machine_.nics.size()) - 1);
      if (gpus) part.gpus = linked_gpus(*gpus);
      degrade(machine_, part);
    }
  }

  std::array<int, 2> linked_gpus(const TomlValue& pair) const {
    const std::array ends{pair.list(2)[0].integer(0, kMaxDevicesPerNode),
                          pair.list(2)[1].integer(0, kMaxDevicesPerNode)};
    const auto joins = [&](GpuLink link) { return link.from == ends[0] && link.to == ends[1]; };
    if (std::ranges::none_of(machine_.links, joins)) pair.refuse("must be the ends of one link");
    return ends;
  }

  void read_fabric() {
    Fabric& fabric = machine_.fabric;
    if (const auto value = file_.find("fabric.kind")) fabric.kind = value->named<FabricKind>();
    if (const auto value = file_.find("fabric.nodes_per_leaf")) {
      fabric.nodes_per_leaf = value->integer(1, kMaxRanks);
    }
    if (const auto value = file_.find("fabric.nodes_per_pod")) {
      fabric.nodes_per_pod = value->integer(0, kMaxRanks);
      if (fabric.nodes_per_pod % fabric.nodes_per_leaf != 0) {
        value->refuse("must be a multiple of nodes_per_leaf");
      }
    }
    if (const auto value = file_.find("fabric.oversubscription")) {
      fabric.oversubscription = value->number(1, 1024);
    }
    if (const auto value = file_.find("fabric.core_oversubscription")) {
      fabric.core_oversubscription = value->number(1, 1024);
    }
    if (const auto value = file_.find("fabric.ecmp")) fabric.ecmp = value->boolean();
    if (const auto value = file_.find("fabric.scattered")) fabric.scattered = value->boolean();
    if (const auto value = file_.find("fabric.seed")) fabric.seed = value->integer(0, INT_MAX);
    if (const auto value = file_.find("fabric.switch_latency_us")) {
      fabric.switch_latency = Time{value->number(0, kMaxFigure)};
    }
  }

  void read_capabilities() {
    Capabilities& can = machine_.capabilities;
    const auto read_count = [&](const char* key, int& count, int most) {
      if (const auto value = essential(key)) count = value->integer(1, most);
    };
    if (const auto value = essential("capabilities.arch")) {
      if (std::exchange(can.arch, value->text()) != value->text()) machine_.stock.library.clear();
    }
    read_count("capabilities.wave", can.wave, 64);
    read_count("capabilities.threads", can.threads, 1024);
    read_count("capabilities.max_lanes", can.max_thread_blocks, 4096);
    read_count("capabilities.channels", can.channels, kMaxChannels);
    if (const auto value = file_.find("capabilities.fp8_fnuz")) can.fp8_fnuz = value->boolean();
    if (const auto value = file_.find("capabilities.net_offload")) {
      can.net_offload = value->boolean();
    }
    if (const auto value = file_.find("capabilities.thread_blocks_take_turns")) {
      can.thread_blocks_take_turns = value->boolean();
    }
    if (const auto value = essential("capabilities.ll128_line")) {
      can.ll128_line = value->bytes(0_B, 128_B);
      if (can.ll128_line % 64_B != 0_B) value->refuse("must be 64, 128, or 0 for no LL128");
    }
    for (const Protocol protocol : every<Protocol>()) {
      if (const auto value = essential(fmt::format("capabilities.fifo_bytes.{}", protocol))) {
        can.fifo_bytes[protocol] = value->bytes(2_KiB, 1_GiB);
      }
      if (const auto value = essential(fmt::format("capabilities.channel_grain.{}", protocol))) {
        can.channel_grain[protocol] = value->bytes(16_B, 1_GiB);
      }
    }
    read_ring_blocks("allreduce", can.ring_blocks.allreduce);
    read_ring_blocks("allgather", can.ring_blocks.allgather);
  }

  void read_ring_blocks(std::string_view collective, PerProtocol<BlockCount>& counts) {
    for (const Protocol protocol : every<Protocol>()) {
      const auto value =
          file_.find(fmt::format("capabilities.ring_blocks.{}.{}", collective, protocol));
      if (!value) continue;
      counts[protocol] = {value->list(2)[0].number(0, 1024), value->list(2)[1].number(0, 1)};
    }
  }

  void read_performance() {
    for (const Parameter& parameter : parameters()) {
      const auto value =
          find("performance." + parameter.name, parameter.essential && !from_preset_);
      if (!value) continue;
      // The file's own figure for a kernel must not be hidden by its preset's metered one.
      if (parameter.protocol || parameter.name == "launch_us") machine_.performance.metered.reset();
      parameter.set(machine_.performance,
                    value->number(parameter.quantity == Quantity::time ? 0 : kMinFigure,
                                  parameter.quantity == Quantity::share ? 1 : kMaxFigure));
    }
  }

  void read_metered_costs() {
    if (!file_.find("metered")) return;
    MeteredCosts& costs = machine_.performance.metered.emplace();
    const auto figure = [&](const std::string& key) {
      const auto value = find("metered." + key, true);
      return value ? value->number(key.ends_with("_us") ? 0 : kMinFigure, kMaxFigure) : 0;
    };
    costs.dispatch = Time{figure("dispatch_us")};
    costs.hop = Time{figure("hop_us")};
    for (std::size_t kind = 0; kind < costs.kernels.size(); ++kind) {
      KernelCosts& kernel = costs.kernels[kind];
      kernel.entry = Time{figure(fmt::format("{}.entry_us", kKernelKindNames[kind]))};
      for (const Protocol protocol : every<Protocol>()) {
        const std::string table = fmt::format("{}.{}.", kKernelKindNames[kind], protocol);
        kernel.step[protocol] = Time{figure(table + "step_us")};
        kernel.thread_block_rate[protocol] = Rate::gb_per_s(figure(table + "lane_gb_per_s"));
      }
    }
  }

  void read_engines() {
    CopyEngines& engines = machine_.engines;
    const auto find_key = [&](const std::string& key) { return file_.find("copy_engines." + key); };
    if (const auto value = find_key("count")) engines.count = value->integer(1, kMaxCopyEngines);
    if (const auto value = find_key("gb_per_s")) {
      engines.rate = Rate::gb_per_s(value->number(0, kMaxFigure));
    }
    if (const auto value = find_key("batch_us")) engines.batch = Time{value->number(0, kMaxFigure)};
    if (const auto value = find_key("copy_us")) engines.copy = Time{value->number(0, kMaxFigure)};
  }

  void read_compute() {
    for (const auto& [name, figure, least, most] : compute_keys()) {
      if (const auto value = file_.find(fmt::format("compute.{}", name)))
        machine_.compute.*figure = value->number(least, most);
    }
  }

  void read_floors() {
    const auto read_floor = [&](const char* name, Rate& floor) {
      if (const auto value = file_.find(fmt::format("floors.{}_gb_per_s", name))) {
        floor = Rate::gb_per_s(value->number(0, kMaxFigure));
      }
    };
    read_floor("host", machine_.floors.host);
    read_floor("host_two_way", machine_.floors.host_two_way);
    read_floor("gpu_link", machine_.floors.gpu_link);
    read_floor("nic", machine_.floors.nic);
  }

  void read_calibrated_range() {
    const bool present = file_.find("calibrated").has_value();
    const auto bytes = find("calibrated.bytes", present);
    const auto ranks = find("calibrated.ranks", present);
    const auto nodes = find("calibrated.nodes", present);
    if (!bytes || !ranks || !nodes) return;
    CalibratedRange& range = machine_.calibrated.emplace();
    range.min_bytes = bytes->list(2)[0].bytes(0_B, kMaxBytes);
    range.max_bytes = bytes->list(2)[1].bytes(range.min_bytes, kMaxBytes);
    range.min_ranks = ranks->list(2)[0].integer(1, kMaxRanks);
    range.max_ranks = ranks->list(2)[1].integer(range.min_ranks, kMaxRanks);
    range.min_nodes = nodes->list(2)[0].integer(1, kMaxRanks);
    range.max_nodes = nodes->list(2)[1].integer(range.min_nodes, kMaxRanks);
  }

  void read_stock_setup() {
    StockSetup& setup = machine_.stock;
    if (const auto value = file_.find("stock.library")) setup.library = value->text();
    if (const auto value = file_.find("stock.amd_cpu")) setup.amd_cpu = value->boolean();
    if (const auto value = file_.find("stock.network_ll128")) {
      setup.network_ll128 = value->boolean();
    }
    if (const auto value = file_.find("stock.nics")) {
      setup.nics = value->integer(0, kMaxDevicesPerNode);
    }
    if (const auto value = file_.find("stock.nic_gb_per_s")) {
      setup.nic_rate = Rate::gb_per_s(value->number(0, kMaxFigure));
    }
  }

  TomlReader file_;
  std::string_view origin_;
  Machine machine_;
  bool from_preset_ = false;
  std::vector<std::string> missing_;
};

}  // namespace

void set_gpu_count(Machine& machine, int count) {
  machine.gpus.clear();
  for (int gpu = 0; gpu < count; ++gpu) machine.gpus.push_back({.pcie_switch = gpu});
  link_every_pair(machine);
}

Machine parse_machine_toml(std::string_view text, std::string_view origin) {
  return MachineReader(text, origin).read();
}

}  // namespace lockstep
