// How a block is shared among channels, and how a channel's window is cut into steps.
#pragma once

#include "model/machine/capabilities.hpp"
#include "model/plan/program.hpp"

namespace lockstep {

struct Window {
  Bytes begin;
  Bytes end;

  Bytes bytes() const { return end - begin; }
};

/// The channels to spread `block` over. With `chosen` 0, as many as have a grain each, up to
/// `most`.
int channels_for(const Capabilities& capabilities, Protocol protocol, Bytes block, int chosen,
                 int most);

/// The windows of all channels tile the block, and differ in size by a few packs at most.
Window window_of(Bytes block, int channel, int channels);

struct Slicing {
  Bytes slice;
  std::uint32_t slices = 1;
};

/// For steps that each wait on the one before, at another rank: slices as large as the slots, and
/// up to half a FIFO of them in flight to hide the wait.
Slicing slice_to_overlap(const Capabilities& capabilities, Protocol protocol, Bytes window);

/// For a pipeline of `depth` ranks: slices small enough that filling it takes little of the time.
Slicing slice_to_pipeline(const Capabilities& capabilities, Protocol protocol, Bytes window,
                          int depth);

/// The largest slice of a wide loop: `widest` of them fit a slot, and `kept` of them fit scratch.
Bytes widest_slice(const Capabilities& capabilities, Protocol protocol, std::uint64_t widest,
                   std::uint64_t kept);

/// For a wide loop: as few slices of at most `most` bytes as cover the window, all about equal.
Slicing slice_evenly(Bytes window, Bytes most);

}  // namespace lockstep
