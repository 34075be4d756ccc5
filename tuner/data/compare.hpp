// What changed between two datasets.
#pragma once

#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

/// A band of sizes, both ends included, in which something is not as it was.
struct Change {
  enum class Kind : std::uint8_t {
    slower,
    faster,
    winner,  ///< another choice is the best, or is the one that runs: a crossover moved
    wrong,   ///< the new rows have wrong values
  };

  Kind kind = Kind::slower;
  std::string job;
  std::string series;  ///< what tells these rows from the job's others, such as "ring/ll"
  Bytes from;
  Bytes to;
  std::optional<double> ratio;  ///< of the new time to the old, as a geometric mean
  std::string before;           ///< the winner, or the time at the size that changed most
  std::string after;
  /// The 80% range of a ratio that is predicted.
  std::optional<double> ratio_low;
  std::optional<double> ratio_high;

  bool regression() const { return kind == Kind::slower || kind == Kind::wrong; }
};

struct Comparison {
  std::vector<Change> changes;
  int compared = 0;   ///< points that both datasets have
  int unmatched = 0;  ///< points that only one has
  double ratio = 1;   ///< of the new time to the old, as a geometric mean of all points
};

/// A band counts if it differs by more than `tolerance` (0.05 is 5%) and by more than the noise
/// that the data show. Throws BadInput if the datasets have nothing in common.
Comparison compare(const Dataset& before, const Dataset& after, double tolerance);

}  // namespace lockstep::tuner

template <>
struct lockstep::Spelling<lockstep::tuner::Change::Kind> {
  static constexpr std::string_view what = "change";
  static constexpr std::array names{"slower", "faster", "winner", "wrong"};
};
