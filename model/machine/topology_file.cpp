#include "model/machine/topology_file.hpp"

#include <algorithm>
#include <cmath>

#include "base/tokens.hpp"
#include "model/machine/cluster.hpp"
#include "model/machine/xml_names.hpp"

namespace lockstep::xml {
namespace {

constexpr std::size_t kMostTopologyNotes = 20;

/// The link from a <pci> element up to its parent.
struct PcieLink {
  pugi::xml_node pci;

  double speed() const { return pci.attribute("link_speed").as_double(); }
  /// NCCL takes a width of 0, which virtual machines report, for 16.
  int width() const {
    const int reported = pci.attribute("link_width").as_int();
    return reported == 0 ? 16 : reported;
  }
  Rate rate() const { return pcie_payload_rate(speed(), width()); }

  bool stated() const { return *pci.attribute("link_speed").value() != '\0'; }
  /// No GPU that RCCL or NCCL runs on has less than four lanes of PCIe 3. Slower figures come from
  /// emulated bridges, and from links that sleep while the GPU is idle.
  bool plausible() const { return speed() >= 8 && speed() <= 256 && width() >= 4 && width() <= 32; }
  std::string text() const {
    return fmt::format("{:.40} x{}", pci.attribute("link_speed").value(), width());
  }
};

/// The line rate of the NICs under the GPU's PCIe switch, shared among the GPUs there.
Rate nic_rate_beside(const Attachment& gpu, const Machine& machine) {
  const auto beside = [&](const Attachment& other) { return pcie_distance(gpu, other) == 0; };
  double bytes_per_s = 0;
  for (const Nic& nic : machine.nics) {
    if (beside(nic.attachment)) bytes_per_s += nic.rate.bytes_per_s;
  }
  const auto sharers = std::max<std::ptrdiff_t>(std::ranges::count_if(machine.gpus, beside), 1);
  return Rate{bytes_per_s / static_cast<double>(sharers)};
}

/// The slower of the GPU's own link and its switch's link to the CPU. The bridges between those two
/// report speeds that do not limit it.
Rate pcie_rate_of(TopologyFile& file, pugi::xml_node gpu, const Attachment& place,
                  const Machine& machine) {
  const PcieLink own{gpu.parent()};
  PcieLink uplink = own;
  while (uplink.pci.parent().name() == std::string_view("pci")) uplink.pci = uplink.pci.parent();

  const Rate rate = own.plausible() ? own.rate() : machine.performance.pcie_rate;
  if (own.stated() && !own.plausible()) {
    file.note(own.pci, fmt::format("a GPU reports a PCIe link of {}, which is not plausible: the "
                                   "preset's {:.1f} GB/s is used",
                                   own.text(), rate.gb_per_s()));
  }
  if (uplink.pci == own.pci || !uplink.stated()) return rate;
  if (!uplink.plausible()) {
    file.note(uplink.pci, fmt::format("a bridge reports a PCIe link of {}, as emulated ones do: "
                                      "the GPU's own {:.1f} GB/s is used",
                                      uplink.text(), rate.gb_per_s()));
    return rate;
  }
  // With links to its peers and a NIC under its own switch, a GPU sends nothing towards the CPU.
  const bool bypassed = machine.interconnect != Interconnect::pcie || machine.gpus.size() == 1;
  if (bypassed && uplink.rate() < std::min(rate, nic_rate_beside(place, machine))) {
    file.note(uplink.pci, fmt::format("a switch has a link of only {} to the CPU, but traffic from "
                                      "a GPU to the NIC beside it does not cross that: the GPU's "
                                      "own {:.1f} GB/s is used",
                                      uplink.text(), rate.gb_per_s()));
    return rate;
  }
  return std::min(rate, uplink.rate());
}

/// The rate that a driver meant by `reported`, which should be in Mbit/s; 0 if there is no telling.
double plausible_mbit_per_s(double reported) {
  constexpr double kFastest = 3'200'000;
  constexpr double kUnknownIn16Bits = 65'535;
  constexpr std::array kUsualGbitPerS{25.0, 40.0, 50.0, 200.0, 400.0, 800.0};
  if (!(reported >= 1) || reported == kUnknownIn16Bits) return 0;
  if (std::ranges::count(kUsualGbitPerS, reported) > 0) return reported * 1000;
  // Some give kbit/s or bit/s.
  while (reported > kFastest && std::fmod(reported, 1000) == 0) reported /= 1000;
  return reported <= kFastest ? reported : 0;
}

}  // namespace

void TopologyFile::note(pugi::xml_node node, const std::string& text) {
  const auto same = [&](const std::string& earlier) { return earlier.ends_with(text); };
  if (notes_.size() < kMostTopologyNotes && std::ranges::none_of(notes_, same)) {
    notes_.push_back(message_at(node, text));
  }
}

Rate read_nic_rate(TopologyFile& file, pugi::xml_node net) {
  constexpr double kNcclsGuess = 10'000;
  const pugi::xml_attribute speed = net.attribute("speed");
  const double meant = plausible_mbit_per_s(speed.as_double());
  if (meant == 0) {
    file.note(net, fmt::format("a NIC reports no usable speed ('{:.40}'): 10 Gbit/s is used, as in "
                               "NCCL; write the true one in Mbit/s",
                               speed.value()));
  } else if (meant != speed.as_double()) {
    file.note(net, fmt::format("a NIC reports a speed of {:.40} Mbit/s, which is not plausible: {} "
                               "Gbit/s is used",
                               speed.value(), meant / 1000));
  }
  return Rate::gb_per_s((meant > 0 ? meant : kNcclsGuess) / 8000);
}

Rate read_pcie_rate(TopologyFile& file, std::span<const pugi::xml_node> gpus,
                    const Machine& machine) {
  std::vector<Rate> rates;
  rates.reserve(gpus.size());
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    rates.push_back(pcie_rate_of(file, gpus[i], machine.gpus[i], machine));
  }
  const auto slowest = std::ranges::min_element(rates);
  const pugi::xml_node where = gpus[slowest - rates.begin()].parent();
  if (const Rate fastest = std::ranges::max(rates); *slowest * 1.01 < fastest) {
    file.note(where, fmt::format("the GPUs' PCIe links carry {:.1f} to {:.1f} GB/s: the slowest is "
                                 "used for all",
                                 slowest->gb_per_s(), fastest.gb_per_s()));
  }
  if (machine.nics.empty()) return *slowest;
  if (const Rate nic = std::ranges::max(machine.nics, {}, &Nic::rate).rate; *slowest * 2 < nic) {
    file.note(where, fmt::format("a GPU's PCIe link carries {:.1f} GB/s, under half of a NIC's "
                                 "{:.1f}: it is used as reported, and limits the network",
                                 slowest->gb_per_s(), nic.gb_per_s()));
  }
  return *slowest;
}

Rate read_switch_port_rate(TopologyFile& file, std::span<const pugi::xml_node> gpus,
                           std::string_view arch) {
  const NvLinkGeneration& nvlink = nvlink_of(arch);
  std::vector<int> counts;
  for (const pugi::xml_node gpu : gpus) {
    int count = 0;
    for (const pugi::xml_node link : gpu.children("nvlink")) {
      if (link.attribute("tclass").value() != std::string_view(kNvSwitchClass)) continue;
      const int links = file.integer(link, "count", 0, kMostLinks);
      // Earlier releases of Lockstep wrote 1 for a whole port.
      if (links > 1 || link.attribute("target").value() != kSwitchBusId) count += links;
    }
    if (count == 0 || count > nvlink.links) {
      file.note(
          gpu, fmt::format("a GPU reports {} NVLinks to the switch: the {} of {} are used",
                           count == 0 ? "no count of" : std::to_string(count), nvlink.links, arch));
      count = nvlink.links;
    }
    counts.push_back(count);
  }
  const auto [fewest, most] = std::ranges::minmax_element(counts);
  if (*fewest < *most) {
    file.note(
        gpus[fewest - counts.begin()],
        fmt::format("the GPUs have {} to {} NVLinks: the fewest is used for all", *fewest, *most));
  }
  return nvlink.rate * *fewest;
}

}  // namespace lockstep::xml
