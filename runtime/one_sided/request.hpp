// A one-sided call, from the C ABI to the end of its group.
#pragma once

#include <cstddef>

#include "base/units.hpp"

namespace lockstep::runtime {

struct OneSidedRequest {
  Rank peer{};
  std::uint64_t awaited = 0;     ///< the signals that a wait is for; 0 for a put or a signal
  const void* window = nullptr;  ///< a put's ncclWindow_t; the rest is only for a put
  const std::byte* source = nullptr;
  Bytes bytes;
  Bytes offset;  ///< in the peer's part of the window
};

}  // namespace lockstep::runtime
