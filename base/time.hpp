// Durations and rates.
#pragma once

#include <chrono>
#include <compare>

#include "base/units.hpp"

namespace lockstep {

/// Time{2.5} is 2.5 microseconds.
using Time = std::chrono::duration<double, std::micro>;

struct Rate {
  double bytes_per_s = 0;

  static constexpr Rate gb_per_s(double value) { return {value * 1e9}; }
  constexpr double gb_per_s() const { return bytes_per_s / 1e9; }

  friend constexpr auto operator<=>(Rate, Rate) = default;
  friend constexpr Rate operator*(Rate rate, double factor) { return {rate.bytes_per_s * factor}; }
  friend constexpr Rate operator/(Rate rate, double shares) { return {rate.bytes_per_s / shares}; }
};

constexpr Time operator/(Bytes bytes, Rate rate) {
  return Time{static_cast<double>(bytes.count) / rate.bytes_per_s * 1e6};
}

constexpr Rate operator/(Bytes bytes, Time time) {
  return {static_cast<double>(bytes.count) / time.count() * 1e6};
}

}  // namespace lockstep
