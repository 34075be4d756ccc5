#include <algorithm>

#include "base/toml_reader.hpp"
#include "model/machine/accuracy_toml.hpp"
#include "model/machine/cluster.hpp"
#include "model/machine/machine_file.hpp"
#include "model/machine/parameters.hpp"

namespace lockstep {
namespace {

std::string toml_size(Bytes bytes) { return toml_string(readable(bytes)); }

/// One value if all devices have the same, otherwise a list.
template <typename Device, typename Value>
std::string device_key(std::string_view key, const std::vector<Device>& devices, Value value) {
  std::vector<std::string> values;
  values.reserve(devices.size());
  for (const Device& device : devices) values.push_back(fmt::to_string(value(device)));
  if (std::ranges::count(values, values.front()) == std::ssize(values)) {
    return values.front() == "\"\"" ? "" : fmt::format("{} = {}\n", key, values.front());
  }
  return fmt::format("{} = [{}]\n", key, fmt::join(values, ", "));
}

std::string attachment_keys(const std::vector<Attachment>& all) {
  return device_key("numa", all, [](const Attachment& at) { return at.numa; }) +
         device_key("pcie_switch", all, [](const Attachment& at) { return at.pcie_switch; }) +
         device_key("bus_id", all, [](const Attachment& at) { return toml_string(at.bus_id); });
}

std::vector<std::vector<int>> link_widths(const Machine& machine) {
  std::vector widths(machine.gpus.size(), std::vector<int>(machine.gpus.size()));
  for (const GpuLink& link : machine.links) widths[link.from][link.to] += link.width;
  return widths;
}

std::string gpus_table(const Machine& machine) {
  std::string text =
      fmt::format("\n[gpus]\ncount = {}\ninterconnect = \"{}\"\n{}", machine.gpus.size(),
                  machine.interconnect, attachment_keys(machine.gpus));
  Machine plain = machine;
  set_gpu_count(plain, static_cast<int>(machine.gpus.size()));
  if (link_widths(plain) == link_widths(machine)) return text;
  text += "link_widths = [\n";
  for (const std::vector<int>& row : link_widths(machine)) {
    text += fmt::format("  [{}],\n", fmt::join(row, ", "));
  }
  return text + "]\n";
}

std::string nics_table(const std::vector<Nic>& nics) {
  if (nics.empty()) return "";
  std::vector<Attachment> attachments;
  attachments.reserve(nics.size());
  for (const Nic& nic : nics) attachments.push_back(nic.attachment);
  return fmt::format("\n[nics]\ncount = {}\n", nics.size()) +
         device_key("gbit_per_s", nics, [](const Nic& nic) { return nic.rate.gb_per_s() * 8; }) +
         device_key("ainic", nics, [](const Nic& nic) { return nic.ainic; }) +
         device_key("name", nics, [](const Nic& nic) { return toml_string(nic.name); }) +
         attachment_keys(attachments);
}

std::string fabric_table(const Fabric& fabric) {
  std::string text = fmt::format("\n[fabric]\nkind = \"{}\"\n", fabric.kind);
  if (fabric.kind == FabricKind::single_switch || fabric.kind == FabricKind::rail_only) return text;
  return text + fmt::format(
                    "nodes_per_leaf = {}\nnodes_per_pod = {}\noversubscription = {}\n"
                    "core_oversubscription = {}\necmp = {}\nscattered = {}\nseed = {}\n"
                    "switch_latency_us = {}\n",
                    fabric.nodes_per_leaf, fabric.nodes_per_pod, fabric.oversubscription,
                    fabric.core_oversubscription, fabric.ecmp, fabric.scattered, fabric.seed,
                    fabric.switch_latency.count());
}

std::string capabilities_table(const Capabilities& can) {
  const auto sizes = [](const PerProtocol<Bytes>& size) {
    return fmt::format("{{ ll = {}, ll128 = {}, simple = {} }}", toml_size(size.ll),
                       toml_size(size.ll128), toml_size(size.simple));
  };
  const auto blocks = [](const PerProtocol<BlockCount>& counts) {
    const auto& [ll, ll128, simple] = counts;
    return fmt::format("{{ ll = [{}, {}], ll128 = [{}, {}], simple = [{}, {}] }}", ll.fixed,
                       ll.per_rank, ll128.fixed, ll128.per_rank, simple.fixed, simple.per_rank);
  };
  return fmt::format(
      "\n[capabilities]\narch = {}\nwave = {}\nthreads = {}\nll128_line = {}\nmax_lanes = {}\n"
      "channels = {}\nfifo_bytes = {}\nchannel_grain = {}\nfp8_fnuz = {}\nnet_offload = {}\n"
      "thread_blocks_take_turns = {}\nring_blocks.allreduce = {}\nring_blocks.allgather = {}\n",
      toml_string(can.arch), can.wave, can.threads, can.ll128_line, can.max_thread_blocks,
      can.channels, sizes(can.fifo_bytes), sizes(can.channel_grain), can.fp8_fnuz, can.net_offload,
      can.thread_blocks_take_turns, blocks(can.ring_blocks.allreduce),
      blocks(can.ring_blocks.allgather));
}

std::string performance_tables(const Performance& performance) {
  std::string text = "\n[performance]\n";
  std::optional<Protocol> table;
  for (const Parameter& parameter : parameters()) {
    if (parameter.protocol != table) {
      table = parameter.protocol;
      text += fmt::format("\n[performance.{}]\n", *table);
    }
    text +=
        fmt::format("{} = {:.6g}\n", parameter.name.substr(table ? name_of(*table).size() + 1 : 0),
                    parameter.get(performance));
  }
  return text + (performance.metered ? metered_toml(*performance.metered) : "");
}

std::string engines_table(const CopyEngines& engines) {
  return fmt::format(
      "\n[copy_engines]\ncount = {}\ngb_per_s = {:.6g}\nbatch_us = {:.6g}\ncopy_us = {:.6g}\n",
      engines.count, engines.rate.gb_per_s(), engines.batch.count(), engines.copy.count());
}

std::string compute_table(const ComputeFigures& compute) {
  if (compute == ComputeFigures{}) return "";
  std::string text = "\n[compute]\n";
  for (const ComputeKey& key : compute_keys())
    text += fmt::format("{} = {:.6g}\n", key.name, compute.*key.figure);
  return text;
}

std::string floors_table(const HealthFloors& floors) {
  std::string keys;
  for (const auto& [name, floor] : {std::pair{"host", floors.host},
                                    {"host_two_way", floors.host_two_way},
                                    {"gpu_link", floors.gpu_link},
                                    {"nic", floors.nic}}) {
    if (floor > Rate{}) keys += fmt::format("{}_gb_per_s = {:.6g}\n", name, floor.gb_per_s());
  }
  return keys.empty() ? "" : "\n[floors]\n" + keys;
}

std::string degraded_tables(const std::vector<DegradedPart>& parts) {
  std::string text;
  for (const auto& [node, host, nic, gpus, speed] : parts) {
    text += fmt::format("\n[[degraded]]\nnode = {}\n", node);
    if (!host.empty()) text += fmt::format("host = {}\n", toml_string(host));
    text +=
        nic ? fmt::format("nic = {}\n", *nic) : fmt::format("gpus = [{}, {}]\n", gpus[0], gpus[1]);
    text += fmt::format("speed = {:.3g}\n", speed);
  }
  return text;
}

std::string calibrated_table(const CalibratedRange& range) {
  return fmt::format("\n[calibrated]\nbytes = [{}, {}]\nranks = [{}, {}]\nnodes = [{}, {}]\n",
                     toml_size(range.min_bytes), toml_size(range.max_bytes), range.min_ranks,
                     range.max_ranks, range.min_nodes, range.max_nodes);
}

std::string stock_table(const StockSetup& setup) {
  return fmt::format(
      "\n[stock]\nlibrary = {}\namd_cpu = {}\nnetwork_ll128 = {}\nnics = {}\nnic_gb_per_s = "
      "{:.6g}\n",
      toml_string(setup.library), setup.amd_cpu, setup.network_ll128, setup.nics,
      setup.nic_rate.gb_per_s());
}

}  // namespace

std::string metered_toml(const MeteredCosts& costs) {
  std::string text = fmt::format("\n[metered]\ndispatch_us = {:.6g}\nhop_us = {:.6g}\n",
                                 costs.dispatch.count(), costs.hop.count());
  for (std::size_t kind = 0; kind < costs.kernels.size(); ++kind) {
    const KernelCosts& kernel = costs.kernels[kind];
    text += fmt::format("\n[metered.{}]\nentry_us = {:.6g}\n", kKernelKindNames[kind],
                        kernel.entry.count());
    for (const Protocol protocol : every<Protocol>()) {
      text +=
          fmt::format("{} = {{ step_us = {:.6g}, lane_gb_per_s = {:.6g} }}\n", protocol,
                      kernel.step[protocol].count(), kernel.thread_block_rate[protocol].gb_per_s());
    }
  }
  return text;
}

std::string machine_toml(const Machine& machine) {
  return fmt::format("version = {}\nname = {}\nsource = {}\nassumed = {}\n", kMachineFileVersion,
                     toml_string(machine.name), toml_string(machine.source), machine.assumed) +
         gpus_table(machine) + nics_table(machine.nics) + fabric_table(machine.fabric) +
         capabilities_table(machine.capabilities) + performance_tables(machine.performance) +
         engines_table(machine.engines) + compute_table(machine.compute) +
         floors_table(machine.floors) + degraded_tables(machine.degraded) +
         stock_table(machine.stock) +
         (machine.calibrated ? calibrated_table(*machine.calibrated) : "") +
         accuracy_toml(machine.accuracy);
}

}  // namespace lockstep
