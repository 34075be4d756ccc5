// The bridge from the meter to the cost model: the [metered] tables of a preset.
#pragma once

#include "model/cost/cost.hpp"
#include "tests/rig/metering.hpp"

namespace lockstep::test {

/// A call that the meter has timed, and that the cost model can price.
struct CostSample {
  std::string title;
  Demand demand;
  Time metered;

  /// The cost model's time over the meter's, less 1. Like the meter, it leaves out the dispatch and
  /// the links' bandwidth.
  double error(const MeteredCosts& costs) const;
};

/// Calls for each kernel and protocol, with few and many steps and bytes.
std::vector<CostSample> sample_costs(emulator::CodeObject& code);

/// The costs under which the cost model comes nearest to the meter.
MeteredCosts fit_costs(std::span<const CostSample> samples);

}  // namespace lockstep::test
