// The choice of RCCL or NCCL, told as Lockstep's own are.
#pragma once

#include "tuner/select/select.hpp"

namespace lockstep::tuner {

Choice stock_choice(const Topology& topology, const Settings& settings, const Call& call,
                    const Situation& situation);

/// The candidates' costs are the cost model's, not those that the library expects.
Explanation stock_explanation(const Topology& topology, const Settings& settings, const Call& call,
                              const Situation& situation);

}  // namespace lockstep::tuner
