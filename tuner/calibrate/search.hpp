// The search for the lowest minimum of the objective, over variations and shifts together.
//
// Ceres finds only the nearest minimum, and there are many. The cost model takes the longest of
// several bounds, so a parameter that bounds nothing has no slope. And figures can bend to make up
// for a wrong idea of what the library chose. So several *hypotheses* compete, in rounds that give
// fewer of them more effort: every setup gets a short descent, the best try each threshold, and the
// best of those leap between basins.
#pragma once

#include "tuner/calibrate/objective.hpp"
#include "tuner/calibrate/variations.hpp"

namespace lockstep::tuner {

/// In a finished fit, errors beyond this share count for less and less.
inline constexpr double kSharp = 0.07;

struct Hypothesis {
  Machine machine;                  ///< with its variations, and its figures not yet shifted
  std::vector<Observation> sample;  ///< some of the rows, with what ran behind them on it
  Minimum minimum;
};

Hypothesis search(const Machine& start, std::span<const Parameter* const> free,
                  const Variations& variations, Observer& observer,
                  std::span<const Observation> observations);

}  // namespace lockstep::tuner
