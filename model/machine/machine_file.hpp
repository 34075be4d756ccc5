// Machines by name and as text. docs/machines.md describes the formats. Errors are BadInput, and
// start with `origin` (the file's path) and the line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/machine/machine.hpp"
#include "model/names.hpp"

namespace lockstep {

template <>
struct Spelling<Interconnect> {
  static constexpr std::string_view what = "interconnect";
  static constexpr std::array names{"pcie", "xgmi", "nvlink", "nvswitch"};
};

inline constexpr int kMachineFileVersion = 1;
inline constexpr Bytes kMaxMachineFileBytes = 4_MiB;
inline constexpr int kMaxDevicesPerNode = 256;  ///< GPUs, and likewise NICs

/// What --machine names: a preset, a machine file or an RCCL/NCCL topology file.
Machine load_machine(const std::string& preset_or_path);

std::vector<std::string_view> preset_names();
Machine preset(std::string_view name);

/// The preset for a device's architecture as its runtime spells it: "gfx942:sramecc+:xnack-",
/// "sm_90", "cpu". One with no preset gets its vendor's nearest, marked `assumed`, without LL128.
Machine preset_for_arch(std::string_view arch);

/// Gives the machine `count` GPUs, each under its own PCIe switch. On an xGMI or NVLink machine,
/// every pair gets one link.
void set_gpu_count(Machine& machine, int count);

Machine parse_machine_toml(std::string_view text, std::string_view origin);
/// A whole machine file, which depends on no preset.
std::string machine_toml(const Machine& machine);
/// The [metered] tables of such a file.
std::string metered_toml(const MeteredCosts& costs);

/// Takes the devices and links from the file, and the rest from the preset for its GPUs.
Machine parse_topology_xml(std::string_view text, std::string_view origin);
std::string topology_xml(const Machine& machine);

}  // namespace lockstep
