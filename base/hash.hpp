// A 64-bit hash that is the same on every host, so that ranks can compare values.
#pragma once

#include <cstdint>

namespace lockstep {

/// One output of SplitMix64 (Steele, Lea and Flood, 2014).
constexpr std::uint64_t scramble(std::uint64_t x) {
  x += 0x9e3779b97f4a7c15U;
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31U);
}

/// Hashes integers and enumerations, in order.
template <typename... Values>
constexpr std::uint64_t hash_of(Values... values) {
  std::uint64_t hash = 0;
  ((hash = scramble(hash + static_cast<std::uint64_t>(values))), ...);
  return hash;
}

}  // namespace lockstep
