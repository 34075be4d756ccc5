// How healthy each reading is: its rate over the expected one, relative to its healthy peers.
#pragma once

#include "probe/survey.hpp"

namespace lockstep::probe {

struct ScoredReading {
  Reading* reading;
  double score;  ///< 1 if healthy, and 0 if it failed
};

struct Scores {
  /// Leaves out the sound readings of a sweep's small sizes, in which latency hides a slow link.
  std::vector<ScoredReading> evidence;
  /// For each sort of transfer that is slow as a whole: its usual share of the expected rate.
  std::vector<double> shortfalls;
};

Scores scores_of(std::span<Series> all, const Site& site, double tolerance);

}  // namespace lockstep::probe
