// An RCCL/NCCL topology file while it is read, and the figures that are not taken at their word.
#pragma once

#include <span>

#include "model/machine/machine_file.hpp"
#include "model/machine/xml_file.hpp"

namespace lockstep::xml {

class TopologyFile : public File {
 public:
  using File::File;

  /// Records a figure that was not taken at its word. Devices repeat their figures, so each text is
  /// kept once, with the first line that it applies to.
  void note(pugi::xml_node node, const std::string& text);
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::vector<std::string> notes_;
};

/// Virtual machines and some drivers report rates that no hardware has. These functions put a
/// plausible one in the place of such a figure, and note both. `gpus` are the <gpu> elements.

Rate read_nic_rate(TopologyFile& file, pugi::xml_node net);

/// `machine` has its devices and links, and otherwise the figures of its preset.
Rate read_pcie_rate(TopologyFile& file, std::span<const pugi::xml_node> gpus,
                    const Machine& machine);

/// Of each GPU's port on the NVSwitch.
Rate read_switch_port_rate(TopologyFile& file, std::span<const pugi::xml_node> gpus,
                           std::string_view arch);

}  // namespace lockstep::xml
