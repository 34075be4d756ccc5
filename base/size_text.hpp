// Sizes rounded to four digits. For a size that must read back exactly, see readable().
#pragma once

#include <string>

#include "base/units.hpp"

namespace lockstep {

/// "1.75 GiB"
std::string approximate_size(Bytes bytes);

/// "64K", "1.5M": short enough for an axis.
std::string short_size(double bytes);

}  // namespace lockstep
