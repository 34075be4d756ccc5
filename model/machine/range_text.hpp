// A machine's calibrated range, in words.
#pragma once

#include "base/plural.hpp"
#include "model/machine/machine.hpp"
#include "model/names.hpp"

namespace lockstep {

/// "16 MiB to 2 GiB, 2 to 8 ranks, 1 node"
inline std::string range_text(const CalibratedRange& range) {
  const auto counts = [](int least, int most, std::string_view what) {
    return least == most ? counted(most, what) : fmt::format("{} to {} {}s", least, most, what);
  };
  return fmt::format("{} to {}, {}, {}", readable(range.min_bytes), readable(range.max_bytes),
                     counts(range.min_ranks, range.max_ranks, "rank"),
                     counts(range.min_nodes, range.max_nodes, "node"));
}

}  // namespace lockstep
