#include <algorithm>
#include <cmath>
#include <map>
#include <pugixml.hpp>
#include <sstream>

#include "model/machine/machine_file.hpp"
#include "model/machine/xml_names.hpp"

namespace lockstep {
namespace {

class TopologyWriter {
 public:
  explicit TopologyWriter(const Machine& machine)
      : machine_(machine),
        nvidia_(machine.capabilities.arch.starts_with("sm_")),
        system_(document_.append_child("system")) {}

  std::string write() {
    set(system_, "version", nvidia_ ? 1 : 2);
    for (int gpu = 0; gpu < std::ssize(machine_.gpus); ++gpu) add_gpu(gpu);
    for (int nic = 0; nic < std::ssize(machine_.nics); ++nic) add_nic(nic);
    std::ostringstream out;
    document_.save(out, "  ", pugi::format_indent | pugi::format_no_declaration);
    return out.str();
  }

 private:
  template <typename Value>
  static void set(pugi::xml_node node, const char* name, const Value& value) {
    node.append_attribute(name) = fmt::to_string(value).c_str();
  }

  /// Links name their targets by bus id, so a device with none gets one in a domain of its kind.
  static std::string bus_id(const Attachment& place, int domain, int number) {
    return place.bus_id.empty() ? fmt::format("{:04x}:{:02x}:00.0", domain, number) : place.bus_id;
  }
  std::string gpu_bus_id(int gpu) const { return bus_id(machine_.gpus[gpu], 0xfff0, gpu); }
  const char* gpu_class() const { return nvidia_ ? "0x030200" : "0x120000"; }

  /// The file counts physical NVLinks, of which a machine's link of width 1 may stand for several.
  int link_count(int width) const {
    if (!nvidia_) return width;
    const double each = machine_.performance.gpu_link_rate.bytes_per_s /
                        xml::nvlink_of(machine_.capabilities.arch).rate.bytes_per_s;
    return static_cast<int>(std::clamp<double>(std::round(each * width), 1, xml::kMostLinks));
  }

  pugi::xml_node add_pci(pugi::xml_node parent, const std::string& id, const char* kind) const {
    constexpr int kWidth = 16;
    const double speed =
        machine_.performance.pcie_rate.bytes_per_s / xml::pcie_payload_rate(1, kWidth).bytes_per_s;
    pugi::xml_node pci = parent.append_child("pci");
    set(pci, "busid", id);
    set(pci, "class", kind);
    set(pci, "link_speed",
        fmt::format("{:.1f} GT/s PCIe", std::exp2(std::round(std::log2(speed)))));
    set(pci, "link_width", kWidth);
    return pci;
  }

  pugi::xml_node parent_of(const Attachment& place) {
    pugi::xml_node& cpu = cpus_[place.numa];
    if (cpu.empty()) {
      cpu = system_.append_child("cpu");
      set(cpu, "numaid", place.numa);
    }
    if (place.pcie_switch < 0) return cpu;
    pugi::xml_node& bridge = bridges_[{place.numa, place.pcie_switch}];
    if (bridge.empty()) {
      bridge =
          add_pci(cpu, bus_id({}, 0xfff2, static_cast<int>(bridges_.size())), xml::kBridgeClass);
    }
    return bridge;
  }

  void add_gpu(int number) {
    pugi::xml_node pci = add_pci(parent_of(machine_.gpus[number]), gpu_bus_id(number), gpu_class());
    for (const auto& [device, name] : xml::kPresetOfDevice) {
      if (machine_.name == name) set(pci, "device", device);
    }
    const std::string& arch = machine_.capabilities.arch;
    pugi::xml_node gpu = pci.append_child("gpu");
    set(gpu, "dev", number);
    set(gpu, "sm",
        nvidia_ ? arch.substr(3) : fmt::to_string(machine_.capabilities.max_thread_blocks));
    if (!nvidia_) set(gpu, "gcn", arch);
    set(gpu, "rank", number);

    const auto add_link = [&](const std::string& target, int count, const char* kind) {
      const pugi::xml_node link =
          gpu.append_child(machine_.interconnect == Interconnect::xgmi ? "xgmi" : "nvlink");
      set(link, "target", target);
      set(link, "count", count);
      set(link, "tclass", kind);
    };
    if (machine_.interconnect == Interconnect::nvswitch) {
      add_link(std::string(xml::kSwitchBusId), link_count(1), xml::kNvSwitchClass);
    }
    for (const GpuLink& link : machine_.links) {
      if (link.from == number) add_link(gpu_bus_id(link.to), link_count(link.width), gpu_class());
    }
  }

  void add_nic(int number) {
    const Nic& nic = machine_.nics[number];
    pugi::xml_node pci =
        add_pci(parent_of(nic.attachment), bus_id(nic.attachment, 0xfff1, number), "0x020700");
    if (nic.ainic) set(pci, "vendor", xml::kAinicVendor);
    const pugi::xml_node net = pci.append_child("nic").append_child("net");
    set(net, "name", nic.name);
    set(net, "dev", number);
    set(net, "speed", std::lround(nic.rate.gb_per_s() * 8000));
  }

  const Machine& machine_;
  bool nvidia_;
  pugi::xml_document document_;
  pugi::xml_node system_;
  std::map<int, pugi::xml_node> cpus_;
  std::map<std::pair<int, int>, pugi::xml_node> bridges_;
};

}  // namespace

std::string topology_xml(const Machine& machine) { return TopologyWriter(machine).write(); }

}  // namespace lockstep
