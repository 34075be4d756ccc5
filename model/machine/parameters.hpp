// Performance as a list of named numbers. Machine files are read and written, and machines are
// calibrated, through this one list.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "model/machine/performance.hpp"

namespace lockstep {

enum class Quantity : std::uint8_t {
  time,    ///< microseconds, 0 or more
  rate,    ///< GB/s, over 0
  share,   ///< over 0, and at most 1
  factor,  ///< over 0
  count,   ///< a threshold, which has no slope for a fit to follow
};

struct Parameter {
  std::string name;  ///< its dotted key in a machine file's [performance] table
  Quantity quantity;
  std::optional<Protocol> protocol;  ///< empty if all protocols share it
  bool essential = true;             ///< a machine file with no preset must have it
  bool fitted = true;                ///< a collective's time can show it
  std::function<double(const Performance&)> get;
  std::function<void(Performance&, double)> set;
};

std::span<const Parameter> parameters();

}  // namespace lockstep
