// What the reader and the writer of RCCL/NCCL topology files both need to know.
#pragma once

#include <string_view>
#include <utility>

#include "base/time.hpp"

namespace lockstep::xml {

inline constexpr const char* kBridgeClass = "0x060400";
inline constexpr const char* kNvSwitchClass = "0x068000";
inline constexpr const char* kAinicVendor = "0x1dd8";

/// Presets that share an architecture with another, by PCI device id.
inline constexpr std::pair<std::string_view, std::string_view> kPresetOfDevice[] = {
    {"0x74a5", "mi325x"}, {"0x75a0", "mi350x"}};

/// What a copy gets from a PCIe link: TransferBench reaches 55.2 of the 64 GB/s of 16 x 32 GT/s.
constexpr Rate pcie_payload_rate(double gigatransfers_per_s, int width) {
  return Rate::gb_per_s(gigatransfers_per_s * width / 8 * (55.2 / 64));
}

}  // namespace lockstep::xml
