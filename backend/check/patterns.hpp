// Test data for a call, and the results that it must give. Any rank can work out any other's data,
// so checking needs no communication. Data differs by seed, sender, receiver and index.
//
// A reduction's values are chosen so that no partial result is rounded, in whatever order they are
// combined. Only an average of floating-point values needs a tolerance.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "model/plan/call.hpp"

namespace lockstep::check {

/// What an output holds where nothing has been written.
inline constexpr std::byte kPoison{0xa5};

/// One rank's view. All ranks must have the same seed.
struct Pattern {
  Call call;
  int ranks = 1;
  Rank rank{};
  std::uint64_t seed = 0;
  bool fp8_fnuz = false;
};

/// This rank's factor in a pre-multiplied sum: one element, in the low bytes.
std::uint64_t scalar_of(const Pattern& pattern);

// In these, `part` is the stretch of the buffer that starts at `offset`, in whole elements.

void write_input(const Pattern& pattern, Bytes offset, std::span<std::byte> part);

struct Wrong {
  std::uint64_t elements = 0;
  Bytes first;  ///< from the start of the buffer
};

Wrong check_output(const Pattern& pattern, Bytes offset, std::span<const std::byte> part);

/// Whether the call has left the input as write_input made it.
Wrong check_input(const Pattern& pattern, Bytes offset, std::span<const std::byte> part);

}  // namespace lockstep::check
