// Finds the rows that must not be fitted.
#pragma once

#include <span>

#include "model/machine/machine.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

enum class Defect : std::uint8_t {
  wrong,       ///< the benchmark found wrong values
  stall,       ///< far slower than its repeats or than larger messages
  impossible,  ///< faster than the links allow, or than smaller messages
};

struct Flagged {
  Measurement row;
  Defect defect;
  std::string evidence;

  /// "path:line: stall: 20000 us at 4 KiB, where ..."
  std::string message() const;
};

struct FilteredRows {
  std::vector<Measurement> kept;
  std::vector<Flagged> flagged;
};

/// The channels that each row's run asked for. That is 0 where a sweep has one count at each size
/// and it changes with the size: the library then chose it.
std::vector<int> forced_channels(std::span<const Measurement> rows);

/// Keeps the order of the rows, and does not depend on it. Rows of no bytes time an empty call and
/// rows of a foreign algorithm fit no model, so neither list has them (the latter, unless asked).
/// With a machine, each row is also held to the bandwidth of its links.
FilteredRows filter_outliers(std::span<const Measurement> rows, const Machine* machine = nullptr,
                             bool keep_foreign = false);

}  // namespace lockstep::tuner

template <>
struct lockstep::Spelling<lockstep::tuner::Defect> {
  static constexpr std::string_view what = "defect";
  static constexpr std::array names{"wrong values", "stall", "impossible"};
};
