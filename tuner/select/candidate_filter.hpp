// One selection: the candidates for a call, narrowed until one is left.
#pragma once

#include "tuner/select/select.hpp"

namespace lockstep::tuner {

/// Both throw BadInput, with each candidate's reason, if none is left.
Choice decide(const Topology& topology, const Settings& settings, const Call& call,
              const Situation& situation, const SizeBands& bands);
Explanation decide_with_reasons(const Topology& topology, const Settings& settings,
                                const Call& call, const Situation& situation,
                                const SizeBands& bands);

/// Whether each GPU of the job reaches each other one of its node without PCIe.
bool joined_by_gpu_links(const Topology& topology);

/// What the settings allow for the collective.
ChoiceSet forced_choices(const Settings& settings, Collective collective);

}  // namespace lockstep::tuner
