// Discovery writes RCCL's topology XML, so that one reader makes a Machine of a file or of a host.
#include "runtime/discovery/discovery.hpp"

#include <pugixml.hpp>
#include <sstream>

#include "base/files.hpp"
#include "model/machine/machine_file.hpp"
#include "model/machine/xml_names.hpp"
#include "runtime/discovery/sysfs.hpp"

namespace lockstep::runtime {
namespace {

class PciTree {
 public:
  /// Starts from the file's tree if it is a topology with no GPUs, and says whether it is.
  bool start_from_skeleton(const std::string& path) {
    const std::string text = read_file(path, kMaxMachineFileBytes);
    if (!document_.load_buffer(text.data(), text.size())) return false;
    if (document_.child("system").empty() || !document_.select_nodes("//gpu").empty()) return false;
    for (const pugi::xpath_node& net : document_.select_nodes("//nic")) {
      net.parent().remove_child(net.node());
    }
    return true;
  }

  pugi::xml_node add_gpu(const PciPath& path, std::string_view arch) {
    const bool nvidia = arch.starts_with("sm_");
    const pugi::xml_node gpu = place(path).append_child("gpu");
    set(gpu, "dev", gpus_++);
    set(gpu, nvidia ? "sm" : "gcn", arch.substr(nvidia ? 3 : 0));
    return gpu;
  }

  static void add_link(pugi::xml_node gpu, const char* kind, const FoundGpu::Link& link,
                       const char* target_class = "") {
    const pugi::xml_node element = gpu.append_child(kind);
    set(element, "target", link.target);
    set(element, "count", link.width);
    set(element, "tclass", target_class);
  }

  void add_nic(const FoundNic& nic) {
    const pugi::xml_node net = place(nic.path).append_child("nic").append_child("net");
    set(net, "dev", nics_++);
    set(net, "name", nic.name);
    set(net, "speed", nic.mbit_per_s);
  }

  bool has_gpus() const { return gpus_ > 0; }

  std::string text() const {
    std::ostringstream out;
    document_.save(out);
    return out.str();
  }

 private:
  template <typename Value>
  static void set(pugi::xml_node node, const char* name, const Value& value) {
    if (node.attribute(name).empty()) node.append_attribute(name) = fmt::to_string(value).c_str();
  }

  pugi::xml_node pci_element(const std::string& bus_id) const {
    return document_.find_node([&](pugi::xml_node node) {
      return canonical(node.attribute("busid").value()) == canonical(bus_id);
    });
  }

  pugi::xml_node cpu_element(int numa) {
    pugi::xml_node system = document_.child("system");
    if (system.empty()) system = document_.append_child("system");
    pugi::xml_node cpu =
        system.find_child_by_attribute("cpu", "numaid", std::to_string(numa).c_str());
    if (cpu.empty()) cpu = system.append_child("cpu");
    set(cpu, "numaid", numa);
    return cpu;
  }

  /// The element of the path's last device. What the tree already has stays where it is.
  pugi::xml_node place(PciPath path) {
    if (path.devices.empty()) return cpu_element(path.numa);
    const PciDevice device = path.devices.back();
    path.devices.pop_back();
    pugi::xml_node pci = pci_element(device.bus_id);
    if (pci.empty()) pci = place(std::move(path)).append_child("pci");
    set(pci, "busid", device.bus_id);
    set(pci, "class", device.kind);
    set(pci, "vendor", device.vendor);
    set(pci, "device", device.device);
    set(pci, "link_speed", device.link_speed);
    set(pci, "link_width", device.link_width);
    return pci;
  }

  pugi::xml_document document_;
  int gpus_ = 0;
  int nics_ = 0;
};

void add_gpus(const Sysfs& host, std::string_view arch, PciTree& tree) {
  if (arch.starts_with("sm_")) {
    const std::vector<std::string> switches = host.nvswitches();
    for (const FoundGpu& found : host.nvidia_gpus()) {
      const pugi::xml_node gpu = tree.add_gpu(found.path, arch);
      for (const std::string& id : switches) {
        // sysfs shows the switches, but not how many links lead to each.
        PciTree::add_link(gpu, "nvlink", {id, 0}, xml::kNvSwitchClass);
      }
    }
    return;
  }
  for (const FoundGpu& found : host.amd_gpus()) {
    if (!arch.empty() && found.arch != arch) continue;  // a processor's own graphics, say
    const pugi::xml_node gpu = tree.add_gpu(found.path, found.arch);
    for (const FoundGpu::Link& link : found.links) PciTree::add_link(gpu, "xgmi", link);
  }
}

}  // namespace

Machine discover_machine(const tuner::Settings& settings, std::string_view arch,
                         const std::filesystem::path& sysfs) {
  PciTree tree;
  const std::string& file = settings.topo_file;
  if (!file.empty() && !tree.start_from_skeleton(file)) return load_machine(file);

  const Sysfs host(sysfs);
  add_gpus(host, arch, tree);
  if (!tree.has_gpus()) tree.add_gpu({}, arch.empty() ? "cpu" : arch);
  std::vector<FoundNic> nics;
  if (!settings.ib_disable) nics = host.rdma_nics(net::NameFilter(settings.ib_hca));
  if (nics.empty()) nics = host.ip_nics(net::NameFilter(settings.socket_ifname));
  for (const FoundNic& nic : nics) tree.add_nic(nic);

  Machine machine = parse_topology_xml(tree.text(), file.empty() ? "sysfs" : file);
  machine.name = "discovered";
  return machine;
}

bool file_replaces_discovery(const tuner::Settings& settings) {
  return !settings.topo_file.empty() && !PciTree().start_from_skeleton(settings.topo_file);
}

}  // namespace lockstep::runtime
