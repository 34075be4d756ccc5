// Times as a reader wants them.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <string>

#include "base/time.hpp"

namespace lockstep {

/// Four digits, in the largest unit that fits: "86.02 us", "1.250 ms", "17.63 s", "2.500 min".
inline std::string readable(Time time) {
  struct Unit {
    const char* name;
    double us;
    double from_us;
  };
  Unit unit{"us", 1, 0};
  for (const Unit larger :
       {Unit{"ms", 1e3, 1e3}, {"s", 1e6, 1e6}, {"min", 60e6, 120e6}, {"h", 3600e6, 7200e6}}) {
    if (std::abs(time.count()) >= larger.from_us) unit = larger;
  }
  const double number = time.count() / unit.us;
  if (number == 0) return "0";
  const int decimals = std::abs(number) >= 100 ? 1 : std::abs(number) >= 10 ? 2 : 3;
  return fmt::format("{:.{}f} {}", number, decimals, unit.name);
}

}  // namespace lockstep
