// What the reader and the writer of RCCL/NCCL topology files both need to know.
#pragma once

#include <string_view>
#include <utility>

#include "base/time.hpp"
#include "base/tokens.hpp"

namespace lockstep::xml {

inline constexpr const char* kBridgeClass = "0x060400";
inline constexpr const char* kNvSwitchClass = "0x068000";
inline constexpr const char* kAinicVendor = "0x1dd8";
/// The target that the writer gives to links to an NVSwitch.
inline constexpr std::string_view kSwitchBusId = "fff3:00:00.0";
inline constexpr int kMostLinks = 64;  ///< in one <xgmi> or <nvlink>

/// Presets that share an architecture with another, by PCI device id.
inline constexpr std::pair<std::string_view, std::string_view> kPresetOfDevice[] = {
    {"0x74a5", "mi325x"}, {"0x75a0", "mi350x"}};

/// NVIDIA's peak figures for the GPUs from compute capability `sm` on.
struct NvLinkGeneration {
  int sm;
  Rate rate;  ///< of one link, in one direction
  int links;  ///< the most that a GPU has
};

inline constexpr NvLinkGeneration kNvLinkGenerations[] = {
    {60, Rate::gb_per_s(20), 4}, {70, Rate::gb_per_s(25), 6},  {80, Rate::gb_per_s(25), 12},
    {86, Rate::gb_per_s(14), 4}, {90, Rate::gb_per_s(25), 18}, {100, Rate::gb_per_s(50), 18}};

/// `arch` is such as "sm_90".
inline const NvLinkGeneration& nvlink_of(std::string_view arch) {
  const int sm = number_in<int>(arch.substr(arch.find('_') + 1)).value_or(0);
  const NvLinkGeneration* found = kNvLinkGenerations;
  for (const NvLinkGeneration& generation : kNvLinkGenerations) {
    if (generation.sm <= sm) found = &generation;
  }
  return *found;
}

/// What a copy gets from a PCIe link: TransferBench reaches 55.2 of the 64 GB/s of 16 x 32 GT/s.
constexpr Rate pcie_payload_rate(double gigatransfers_per_s, int width) {
  return Rate::gb_per_s(gigatransfers_per_s * width / 8 * (55.2 / 64));
}

}  // namespace lockstep::xml
