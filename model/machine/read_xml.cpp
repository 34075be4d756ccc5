// The devices and links of an RCCL/NCCL topology file. topology_file.cpp reads their rates.
#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "model/machine/topology_file.hpp"
#include "model/machine/xml_names.hpp"

namespace lockstep {
namespace {

/// A NIC this many times slower than the node's fastest is not meant for collectives.
constexpr int kManagementNicFactor = 4;

class TopologyReader {
 public:
  TopologyReader(std::string_view text, std::string_view origin)
      : file_(text, origin), origin_(origin) {}

  Machine read() {
    check_root();
    keep_first_host();
    const std::vector<pugi::xml_node> gpus = devices("//gpu");
    if (gpus.empty()) {
      file_.refuse(file_.root(),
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
    read_nics(machine);
    read_links(gpus, machine);
    machine.performance.pcie_rate = xml::read_pcie_rate(file_, gpus, machine);
    machine.notes = file_.notes();
    return machine;
  }

 private:
  void check_root() const {
    const pugi::xml_node root = file_.root();
    if (root.name() == std::string_view("graphs")) {
      file_.refuse(
          root,
          "this is a channel graph (NCCL_GRAPH_DUMP_FILE), not a topology: give the file that "
          "NCCL_TOPO_DUMP_FILE writes");
    }
    if (root.name() != std::string_view("system")) {
      file_.refuse(root, fmt::format("expected a <system> element, not <{}>", root.name()));
    }
  }

  /// Where NVLink joins several hosts, NCCL writes them all into one file.
  void keep_first_host() {
    const std::string first = file_.root().child("cpu").attribute("host_hash").value();
    for (const pugi::xpath_node& cpu : file_.root().select_nodes("cpu[@host_hash]")) {
      if (first.empty() || cpu.node().attribute("host_hash").value() == first) continue;
      file_.note(cpu.node(), "the file has several hosts: the first is used, and NICs join them");
      file_.root().remove_child(cpu.node());
    }
  }

  /// In the order of their `dev` numbers. Each network plugin numbers its own NICs from 0, so those
  /// may repeat.
  std::vector<pugi::xml_node> devices(const char* path) const {
    std::multimap<int, pugi::xml_node> by_number;
    for (const pugi::xpath_node& found : file_.root().select_nodes(path)) {
      const pugi::xml_node node = found.node();
      const int number = file_.integer(node, "dev", 0, kMaxDevicesPerNode - 1);
      if (node.name() == std::string_view("gpu") && by_number.contains(number)) {
        file_.refuse(node, fmt::format("a second <gpu> has dev {}", number));
      }
      if (std::ssize(by_number) == kMaxDevicesPerNode) {
        file_.refuse(node, fmt::format("over {} <{}> elements", kMaxDevicesPerNode, node.name()));
      }
      by_number.emplace(number, node);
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
    if (gcn.empty())
      return preset_for_arch(fmt::format("sm_{}", file_.integer(gpu, "sm", 1, 9999)));
    if (gcn.starts_with("gfx") || gcn == "cpu") return preset_for_arch(gcn);
    const int number = file_.integer(gpu, "gcn", 1, 9999);
    return preset_for_arch(number == 910 ? "gfx90a" : fmt::format("gfx{}", number));
  }

  /// Bridges nested in the outermost one are parts of that switch, or of the device.
  Attachment attachment(pugi::xml_node device) {
    Attachment place;
    pugi::xml_node outermost_bridge;
    for (pugi::xml_node above = device.parent(); !above.empty(); above = above.parent()) {
      if (above.name() == std::string_view("cpu")) {
        place.numa = std::max(0, file_.integer(above, "numaid", -1, 1023));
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

  void read_nics(Machine& machine) {
    const std::vector<pugi::xml_node> nets = devices("//nic/net");
    Rate fastest;
    for (const pugi::xml_node net : nets) {
      fastest = std::max(fastest, xml::read_nic_rate(file_, net));
    }
    machine.nics.clear();
    for (const pugi::xml_node net : nets) {
      const char* name = net.attribute("name").value();
      const Rate rate = xml::read_nic_rate(file_, net);
      if (rate * kManagementNicFactor < fastest && !net.attribute("gdr").as_bool(true)) {
        file_.note(net, fmt::format("NIC {:.40} has {:g} Gbit/s beside one of {:g}, and cannot "
                                    "reach GPU memory: it is left out",
                                    name, rate.gb_per_s() * 8, fastest.gb_per_s() * 8));
        continue;
      }
      const pugi::xml_attribute vendor = net.parent().parent().attribute("vendor");
      machine.nics.push_back({.name = name,
                              .attachment = attachment(net),
                              .rate = rate,
                              .ainic = vendor.value() == std::string_view(xml::kAinicVendor)});
    }
  }

  void read_links(const std::vector<pugi::xml_node>& gpus, Machine& machine) {
    const Interconnect usual = std::exchange(machine.interconnect, Interconnect::pcie);
    machine.links.clear();
    bool switched = false;
    for (int from = 0; from < std::ssize(gpus); ++from) {
      for (const pugi::xpath_node& found : gpus[from].select_nodes("xgmi | nvlink")) {
        const pugi::xml_node link = found.node();
        const int width = file_.integer(link, "count", 0, xml::kMostLinks);
        switched |= link.attribute("tclass").value() == std::string_view(xml::kNvSwitchClass);
        // A job on some of a node's GPUs also lists its links to the others.
        const auto target =
            std::ranges::find(machine.gpus, canonical(link.attribute("target").value()),
                              [](const Attachment& at) { return canonical(at.bus_id); });
        const int to = static_cast<int>(target - machine.gpus.begin());
        if (target == machine.gpus.end() || to == from || width == 0) continue;
        machine.links.push_back({from, to, width});
        machine.interconnect = parse<Interconnect>(link.name());
      }
    }
    const std::string& arch = machine.capabilities.arch;
    if (switched) {
      machine.interconnect = Interconnect::nvswitch;
      machine.links.clear();
    }
    if (machine.interconnect == Interconnect::pcie) {
      if (gpus.size() == 1 || usual == Interconnect::pcie) return;
      file_.note(gpus.front(),
                 fmt::format("no links join the GPUs, though {} usually has {}: their "
                             "traffic goes over PCIe",
                             arch, usual));
    } else if (arch.starts_with("sm_")) {
      machine.performance.gpu_link_rate =
          switched ? xml::read_switch_port_rate(file_, gpus, arch) : xml::nvlink_of(arch).rate;
    }
  }

  xml::TopologyFile file_;
  std::string_view origin_;
  std::map<pugi::xml_node, int> switches_;
};

}  // namespace

Machine parse_topology_xml(std::string_view text, std::string_view origin) {
  return TopologyReader(text, origin).read();
}

}  // namespace lockstep
