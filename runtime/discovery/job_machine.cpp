#include "runtime/discovery/job_machine.hpp"

#include <algorithm>

#include "model/machine/machine_file.hpp"
#include "runtime/discovery/discovery.hpp"

namespace lockstep::runtime {
namespace {

/// As a machine file; empty if the preset is to be used.
std::string describe_own_machine(const tuner::Settings& settings, std::string_view arch, int gpus) {
  const bool from_file = file_replaces_discovery(settings);
  if (arch == "cpu" && !from_file) return {};
  const Machine machine = discover_machine(settings, arch);
  if (std::ssize(machine.gpus) >= gpus) return machine_toml(machine);
  if (!from_file) return {};
  throw BadInput("NCCL_TOPO_FILE={} has {} GPUs, but a node of the job uses {}", settings.topo_file,
                 machine.gpus.size(), gpus);
}

}  // namespace

Machine agree_on_machine(Mesh& mesh, const tuner::Settings& settings, std::string_view arch,
                         int gpus) {
  Packet own;
  try {
    if (mesh.rank() == Rank{0}) own = pack(true, describe_own_machine(settings, arch, gpus));
  } catch (const BadInput& error) {
    own = pack(false, std::string_view(error.what()));
  }
  const Packet first = mesh.all_gather("describing the machine", own).front();
  Unpacker fields(first);
  const bool described = fields.take<bool>();
  const auto text = fields.take<std::string>();
  if (!described) throw BadInput("rank 0 cannot describe its machine: {}", text);

  Machine usual = preset_for_arch(arch);
  if (text.empty()) {
    if (gpus > std::ssize(usual.gpus)) set_gpu_count(usual, gpus);
    return usual;
  }
  Machine machine = parse_machine_toml(text, "rank 0's machine");
  if (machine.capabilities.arch != usual.capabilities.arch) {
    machine.capabilities = usual.capabilities;
    machine.performance = usual.performance;
  }
  return machine;
}

void place_by_bus_id(const Machine& machine, std::span<const std::string> bus_ids,
                     std::span<Place> places) {
  std::map<std::string, int> numbers;
  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu) {
    if (!machine.gpus[gpu].bus_id.empty()) numbers[canonical(machine.gpus[gpu].bus_id)] = gpu;
  }
  std::set<int> unlike_nodes;
  for (std::size_t rank = 0; rank < places.size(); ++rank) {
    if (!numbers.contains(canonical(bus_ids[rank]))) unlike_nodes.insert(places[rank].node);
  }
  for (std::size_t rank = 0; rank < places.size(); ++rank) {
    if (unlike_nodes.contains(places[rank].node)) continue;
    places[rank].gpu = numbers.at(canonical(bus_ids[rank]));
  }
}

}  // namespace lockstep::runtime
