// An RCCL/NCCL topology file while it is read: its elements, and messages that name their lines.
#pragma once

#include <pugixml.hpp>
#include <span>

#include "model/machine/machine_file.hpp"

namespace lockstep::xml {

class TopologyFile {
 public:
  /// Both texts must outlive it. Throws BadInput.
  TopologyFile(std::string_view text, std::string_view origin);

  pugi::xml_node root() const { return document_.document_element(); }

  /// Refuses the file unless the attribute is a whole number in that range.
  int integer(pugi::xml_node node, const char* name, int least, int most) const;

  [[noreturn]] void refuse(pugi::xml_node node, std::string_view problem) const;

  /// Records a figure that was not taken at its word. Devices repeat their figures, so each text is
  /// kept once, with the first line that it applies to.
  void note(pugi::xml_node node, const std::string& text);
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::string at(std::ptrdiff_t offset, std::string_view text) const;

  std::string_view text_;
  std::string_view origin_;
  pugi::xml_document document_;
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
