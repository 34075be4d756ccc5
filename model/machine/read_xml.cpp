#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <pugixml.hpp>

#include "model/machine/machine_file.hpp"
#include "model/machine/xml_names.hpp"

namespace lockstep {
namespace {

class TopologyReader {
 public:
  TopologyReader(std::string_view text, std::string_view origin) : text_(text), origin_(origin) {
    const pugi::xml_parse_result result = document_.load_buffer(text.data(), text.size());
    if (!result) refuse_at(result.offset, fmt::format("malformed XML: {}", result.description()));
  }

  Machine read() {
    const pugi::xml_node root = document_.document_element();
    if (root.name() == std::string_view("graphs")) {
      refuse(root,
             "this is a channel graph (NCCL_GRAPH_DUMP_FILE), not a topology: give the file that "
             "NCCL_TOPO_DUMP_FILE writes");
    }
    if (root.name() != std::string_view("system")) {
      refuse(root, fmt::format("expected a <system> element, not <{}>", root.name()));
    }
    const std::vector<pugi::xml_node> gpus = devices("//gpu");
    if (gpus.empty()) {
      refuse(root,
             "the topology has no <gpu> elements, only a PCI skeleton: give the file that "
             "NCCL_TOPO_DUMP_FILE writes on such a node, or a preset");
    }
    Machine machine = preset_for(gpus.front());
    machine.source = fmt::format("Devices and links from {}; the rest from preset {}. {}",
                                 std::filesystem::path(origin_).filename().string(), machine.name,
                                 machine.source);
    machine.name = std::filesystem::path(origin_).stem().string();
    machine.gpus.clear();
    for (const pugi::xml_node gpu : gpus) machine.gpus.push_back(attachment(gpu));
    machine.nics.clear();
    for (const pugi::xml_node net : devices("//nic/net")) machine.nics.push_back(nic(net));
    read_links(gpus, machine);
    read_pcie_rate(gpus.front().parent(), machine.performance);
    return machine;
  }

 private:
  [[noreturn]] void refuse_at(std::ptrdiff_t offset, std::string_view problem) const {
    const std::string_view before = text_.substr(0, std::max<std::ptrdiff_t>(offset, 0));
    throw BadInput("{}:{}: {}", origin_, std::ranges::count(before, '\n') + 1, problem);
  }
  [[noreturn]] void refuse(pugi::xml_node node, std::string_view problem) const {
    refuse_at(node.offset_debug(), problem);
  }

  /// NCCL writes some integers in hexadecimal.
  int integer(pugi::xml_node node, const char* name, int least, int most) const {
    const char* text = node.attribute(name).value();
    char* end = nullptr;
    const long value = std::strtol(text, &end, std::string_view(text).starts_with("0x") ? 16 : 10);
    if (end == text || *end != '\0' || value < least || value > most) {
      refuse(node, fmt::format("<{}> needs {} to be a whole number from {} to {}, not '{}'",
                               node.name(), name, least, most, text));
    }
    return static_cast<int>(value);
  }

  /// In the order of their `dev` numbers.
  std::vector<pugi::xml_node> devices(const char* path) const {
    std::map<int, pugi::xml_node> by_number;
    for (const pugi::xpath_node& found : document_.select_nodes(path)) {
      const pugi::xml_node node = found.node();
      const int number = integer(node, "dev", 0, kMaxDevicesPerNode - 1);
      if (!by_number.emplace(number, node).second) {
        refuse(node, fmt::format("a second <{}> has dev {}", node.name(), number));
      }
    }
    std::vector<pugi::xml_node> nodes;
    nodes.reserve(by_number.size());
    for (const auto& [number, node] : by_number) nodes.push_back(node);
    return nodes;
  }

  Machine preset_for(pugi::xml_node gpu) const {
    for (const auto& [device, name] : xml::kPresetOfDevice) {
      if (gpu.parent().attribute("device").value() == device) return preset(name);
    }
    // RCCL once wrote architectures as numbers, with 910 for gfx90a.
    const std::string gcn = gpu.attribute("gcn").value();
    if (gcn.empty()) return preset_for_arch(fmt::format("sm_{}", integer(gpu, "sm", 1, 9999)));
    if (gcn.starts_with("gfx") || gcn == "cpu") return preset_for_arch(gcn);
    const int number = integer(gpu, "gcn", 1, 9999);
    return preset_for_arch(number == 910 ? "gfx90a" : fmt::format("gfx{}", number));
  }

  /// Bridges nested in the outermost one are parts of that switch, or of the device.
  Attachment attachment(pugi::xml_node device) {
    Attachment place;
    pugi::xml_node outermost_bridge;
    for (pugi::xml_node above = device.parent(); !above.empty(); above = above.parent()) {
      if (above.name() == std::string_view("cpu")) {
        place.numa = std::max(0, integer(above, "numaid", -1, 1023));
      } else if (above.name() == std::string_view("pci")) {
        if (place.bus_id.empty()) {
          place.bus_id = above.attribute("busid").value();
        } else {
          outermost_bridge = above;
        }
      }
    }
    if (!outermost_bridge.empty()) {
      const int next = static_cast<int>(switches_.size());
      place.pcie_switch = switches_.emplace(outermost_bridge, next).first->second;
    }
    return place;
  }

  Nic nic(pugi::xml_node net) {
    // NCCL takes an adapter that reports no speed for 10 Gbit/s.
    const int reported = integer(net, "speed", -1, 100'000'000);
    const pugi::xml_attribute vendor = net.parent().parent().attribute("vendor");
    return {.name = net.attribute("name").value(),
            .attachment = attachment(net),
            .rate = Rate::gb_per_s((reported > 0 ? reported : 10'000) / 8000.0),
            .ainic = vendor.value() == std::string_view(xml::kAinicVendor)};
  }

  void read_links(const std::vector<pugi::xml_node>& gpus, Machine& machine) const {
    const bool preset_has_switch = machine.interconnect == Interconnect::nvswitch;
    machine.interconnect = Interconnect::pcie;
    machine.links.clear();
    bool switched = false;
    int most_links = 0;
    for (int from = 0; from < std::ssize(gpus); ++from) {
      int links = 0;
      for (const pugi::xpath_node& found : gpus[from].select_nodes("xgmi | nvlink")) {
        const pugi::xml_node link = found.node();
        const int width = integer(link, "count", 1, 64);
        links += width;
        switched |= link.attribute("tclass").value() == std::string_view(xml::kNvSwitchClass);
        // A job on some of a node's GPUs also lists its links to the others.
        const auto target =
            std::ranges::find(machine.gpus, canonical(link.attribute("target").value()),
                              [](const Attachment& at) { return canonical(at.bus_id); });
        const int to = static_cast<int>(target - machine.gpus.begin());
        if (target == machine.gpus.end() || to == from) continue;
        machine.links.push_back({from, to, width});
        machine.interconnect = parse<Interconnect>(link.name());
      }
      most_links = std::max(most_links, links);
    }
    if (switched) {
      machine.interconnect = Interconnect::nvswitch;
      machine.links.clear();
    } else if (preset_has_switch && !machine.links.empty()) {
      // The preset's rate is that of all of a GPU's links together.
      machine.performance.gpu_link_rate = machine.performance.gpu_link_rate / most_links;
    }
  }

  /// The slower of the GPU's own link and its switch's link to the CPU. The bridges between them
  /// report speeds that do not limit it.
  static void read_pcie_rate(pugi::xml_node own, Performance& performance) {
    pugi::xml_node outermost = own;
    while (outermost.parent().name() == std::string_view("pci")) outermost = outermost.parent();
    std::optional<Rate> slowest;
    for (const pugi::xml_node pci : {own, outermost}) {
      const Rate rate = xml::pcie_payload_rate(pci.attribute("link_speed").as_double(),
                                               pci.attribute("link_width").as_int());
      if (rate > Rate{} && std::isfinite(rate.bytes_per_s)) {
        slowest = std::min(rate, slowest.value_or(rate));
      }
    }
    performance.pcie_rate = slowest.value_or(performance.pcie_rate);
  }

  std::string_view text_;
  std::string_view origin_;
  pugi::xml_document document_;
  std::map<pugi::xml_node, int> switches_;
};

}  // namespace

Machine parse_topology_xml(std::string_view text, std::string_view origin) {
  return TopologyReader(text, origin).read();
}

}  // namespace lockstep
