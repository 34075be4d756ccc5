#include "model/plan/slicing.hpp"

#include <algorithm>
#include <cmath>

#include "model/fifo.hpp"

namespace lockstep {
namespace {

/// Large windows start on a boundary that keeps a wave's accesses in whole cache lines.
constexpr Bytes kLineAlignment = 256_B;
constexpr Bytes kLargeWindow = 16_KiB;

/// About `wanted` bytes, in whole frames, and no more than a slot holds.
Bytes fit_to_slot(const Capabilities& capabilities, Protocol protocol, Bytes wanted) {
  const Frame frame = frame_of(protocol, capabilities.ll128_line);
  const Bytes unit = frame.payload == kPack ? kLineAlignment : frame.payload;
  return least(round_up(wanted, unit), slot_payload(frame, capabilities.fifo_bytes[protocol]));
}

}  // namespace

int channels_for(const Capabilities& capabilities, Protocol protocol, Bytes block, int chosen,
                 int most) {
  const Bytes grain = chosen > 0 ? kPack : std::max(capabilities.channel_grain[protocol], kPack);
  const std::uint64_t limit = std::max(chosen > 0 ? chosen : most, 1);
  return static_cast<int>(std::clamp<std::uint64_t>(pieces_in(block, grain), 1, limit));
}

Window window_of(Bytes block, int channel, int channels) {
  const Bytes unit = block / channels >= kLargeWindow ? kLineAlignment : kPack;
  const std::uint64_t units = pieces_in(block, unit);
  const auto start_of = [&](std::uint64_t c) {
    return least(unit * (units / channels * c + std::min(c, units % channels)), block);
  };
  return {start_of(channel), start_of(channel + 1)};
}

Slicing slice_to_overlap(const Capabilities& capabilities, Protocol protocol, Bytes window) {
  const std::uint64_t steps = pieces_in(window, fit_to_slot(capabilities, protocol, window));
  const std::uint64_t slices = std::min(steps, kFifoSlots / 2);
  const Bytes even_slice{pieces_in(window, Bytes{slices})};
  return {fit_to_slot(capabilities, protocol, even_slice), static_cast<std::uint32_t>(slices)};
}

Slicing slice_to_pipeline(const Capabilities& capabilities, Protocol protocol, Bytes window,
                          int depth) {
  // Filling the pipeline costs depth * slice, and the steps cost about two grains each. The sum of
  // the two is least where they are equal.
  const Bytes grain = capabilities.channel_grain[protocol];
  const double area = 2 * static_cast<double>(window.count) * static_cast<double>(grain.count);
  const Bytes best =
      depth > 1 ? Bytes{static_cast<std::uint64_t>(std::sqrt(area / depth))} : window;
  const Bytes wanted = std::max({best, grain, kPack});
  return {fit_to_slot(capabilities, protocol, least(wanted, window))};
}

Bytes widest_slice(const Capabilities& capabilities, Protocol protocol, std::uint64_t widest,
                   std::uint64_t kept) {
  const Bytes slot =
      slot_payload(frame_of(protocol, capabilities.ll128_line), capabilities.fifo_bytes[protocol]);
  return round_down(least(slot / widest, kMaxScratch / std::max<std::uint64_t>(kept, 1)), kPack);
}

Slicing slice_evenly(Bytes window, Bytes most) {
  return {kPack * pieces_in(window, kPack * pieces_in(window, most))};
}

}  // namespace lockstep
