#include "runtime/discovery/sysfs.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>

#include "base/error.hpp"

namespace lockstep::runtime {
namespace {

namespace fs = std::filesystem;

/// What the amdgpu driver calls an xGMI link, and the most that it says one hop costs.
constexpr std::uint64_t kXgmiLinkType = 11;
constexpr std::uint64_t kOneHopWeight = 15;
/// When GPUs are partitioned (DPX, QPX, CPX), it adds 13 at each end of a hop between packages.
constexpr std::uint64_t kPartitionedHopWeight = 13 + kOneHopWeight + 13;

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

/// The number that a file starts with, or 0.
double number_in(const fs::path& file) { return std::strtod(first_line(file).c_str(), nullptr); }

/// In natural order: mlx5_2 before mlx5_10.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code absent;
  std::vector<fs::path> entries(fs::directory_iterator(folder, absent), fs::directory_iterator());
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return entries;
}

std::map<std::string, std::uint64_t> properties_of(const fs::path& folder) {
  std::map<std::string, std::uint64_t> properties;
  std::ifstream lines(folder / "properties");
  std::string name;
  for (std::uint64_t value = 0; lines >> name >> value;) properties[name] = value;
  return properties;
}

/// A link runs no faster than its slower end. Present speeds would mislead: idle GPUs lower theirs.
std::string lesser_of_link(const fs::path& device, const char* attribute) {
  const fs::path own = device / attribute;
  const fs::path port = device.parent_path() / attribute;
  return first_line(number_in(port) > 0 && number_in(port) < number_in(own) ? port : own);
}

}  // namespace

Sysfs::Sysfs(fs::path root) : root_(std::move(root)) {
  std::error_code error;
  if (!fs::is_directory(root_ / "class", error)) {
    throw BadInput("{}: not a sysfs tree: it has no folder 'class'", root_.string());
  }
}

/// A device's folder lies inside those of a root port and then, for each switch, of its upstream
/// and downstream ports. The upstream one stands for the switch.
PciPath Sysfs::path_of(const fs::path& device) const {
  std::error_code absent;
  std::vector<fs::path> chain;
  for (fs::path at = fs::canonical(device, absent); at.has_relative_path(); at = at.parent_path()) {
    if (fs::is_regular_file(at / "class", absent) && fs::exists(at / "config", absent)) {
      chain.insert(chain.begin(), at);
    }
  }
  PciPath path;
  for (std::size_t i = 0; i < chain.size(); ++i) {
    if (i % 2 == 0 && i + 1 < chain.size()) continue;
    const fs::path& at = chain[i];
    path.devices.push_back({at.filename(), first_line(at / "class"), first_line(at / "vendor"),
                            first_line(at / "device"), lesser_of_link(at, "max_link_speed"),
                            lesser_of_link(at, "max_link_width")});
    path.numa = std::max(0, static_cast<int>(number_in(at / "numa_node")));
  }
  return path;
}

std::vector<FoundGpu> Sysfs::amd_gpus() const {
  std::map<std::string, FoundGpu> by_node;
  const fs::path nodes = root_ / "class/kfd/kfd/topology/nodes";
  for (const fs::path& node : entries_of(nodes)) {
    auto properties = properties_of(node);
    if (properties["simd_count"] == 0) continue;  // a CPU
    const std::uint64_t location = properties["location_id"];
    const std::string slot = fmt::format("{:04x}:{:02x}:{:02x}", properties["domain"],
                                         location >> 8U, location >> 3U & 31U);
    // A GPU's partitions take the numbers of PCI functions that do not exist.
    const std::string bus_id = fmt::format("{}.{}", slot, location & 7U);
    PciPath path = path_of(root_ / "bus/pci/devices" / bus_id);
    if (path.devices.empty()) path = path_of(root_ / "bus/pci/devices" / (slot + ".0"));
    if (path.devices.empty()) path.devices.emplace_back();
    path.devices.back().bus_id = bus_id;
    const std::uint64_t version = properties["gfx_target_version"];
    by_node[node.filename()] = {
        path, fmt::format("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)};
  }

  std::vector<FoundGpu> gpus;
  for (const auto& [node, found] : by_node) {
    FoundGpu& gpu = gpus.emplace_back(found);
    for (const fs::path& folder : entries_of(nodes / node / "io_links")) {
      auto link = properties_of(folder);
      const auto peer = by_node.find(std::to_string(link["node_to"]));
      const bool direct =
          link["weight"] <= kOneHopWeight || link["weight"] == kPartitionedHopWeight;
      if (link["type"] != kXgmiLinkType || !direct || peer == by_node.end()) continue;
      // The least bandwidth is that of one link, and the most that of all between the pair.
      const std::uint64_t one = link["min_bandwidth"];
      const std::uint64_t width = one > 0 ? link["max_bandwidth"] / one : 1;
      gpu.links.push_back({peer->second.bus_id(), std::max(static_cast<int>(width), 1)});
    }
  }
  std::ranges::sort(gpus, {}, &FoundGpu::bus_id);
  return gpus;
}

std::vector<PciPath> Sysfs::nvidia_devices(std::string_view kind) const {
  std::vector<PciPath> paths;
  for (const fs::path& device : entries_of(root_ / "bus/pci/devices")) {
    if (first_line(device / "vendor") != "0x10de") continue;
    if (first_line(device / "class").starts_with(kind)) paths.push_back(path_of(device));
  }
  std::erase_if(paths, [](const PciPath& path) { return path.devices.empty(); });
  return paths;
}

std::vector<FoundGpu> Sysfs::nvidia_gpus() const {
  std::vector<FoundGpu> gpus;
  for (PciPath& path : nvidia_devices("0x03")) gpus.push_back({std::move(path)});
  std::ranges::sort(gpus, {}, &FoundGpu::bus_id);
  return gpus;
}

std::vector<std::string> Sysfs::nvswitches() const {
  std::vector<std::string> ids;
  for (const PciPath& path : nvidia_devices("0x0680")) ids.push_back(path.devices.back().bus_id);
  return ids;
}

std::vector<FoundNic> Sysfs::rdma_nics(const net::NameFilter& wanted) const {
  std::vector<FoundNic> nics;
  for (const fs::path& device : entries_of(root_ / "class/infiniband")) {
    const std::string name = device.filename();
    for (const fs::path& port : entries_of(device / "ports")) {
      const auto number = static_cast<int>(std::strtol(port.filename().c_str(), nullptr, 10));
      if (!wanted.accepts(name, number) || !first_line(port / "state").ends_with(" ACTIVE"))
        continue;
      nics.push_back(
          {path_of(device / "device"), name, static_cast<int>(number_in(port / "rate") * 1000)});
    }
  }
  return nics;
}

std::vector<FoundNic> Sysfs::ip_nics(const net::NameFilter& wanted) const {
  std::vector<FoundNic> nics;
  for (const fs::path& interface : entries_of(root_ / "class/net")) {
    const std::string name = interface.filename();
    std::error_code absent;
    if (!wanted.accepts(name) || first_line(interface / "operstate") != "up" ||
        !fs::exists(interface / "device", absent)) {
      continue;
    }
    nics.push_back(
        {path_of(interface / "device"), name, static_cast<int>(number_in(interface / "speed"))});
  }
  return nics;
}

}  // namespace lockstep::runtime
