// The machine that this process runs on.
#pragma once

#include <filesystem>
#include <string_view>

#include "model/machine/machine.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::runtime {

/// Reads the devices from sysfs, and takes their rates and capabilities from the preset for the
/// GPUs. A host with none has one device, the CPU. `arch` is that of the GPUs as their driver
/// gives it, or empty if unknown; NVIDIA GPUs are listed only if it is theirs.
///
/// NCCL_TOPO_FILE replaces all that if it describes GPUs. If it is only a PCI tree, as cloud
/// providers ship, it says where the discovered devices really are. Throws BadInput.
Machine discover_machine(const tuner::Settings& settings, std::string_view arch,
                         const std::filesystem::path& sysfs = "/sys");

/// Whether NCCL_TOPO_FILE describes the whole machine. Throws BadInput if it cannot be read.
bool file_replaces_discovery(const tuner::Settings& settings);

}  // namespace lockstep::runtime
