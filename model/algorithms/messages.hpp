// Plans for sends and receives.
#pragma once

#include <span>
#include <vector>

#include "model/plan/call.hpp"
#include "model/plan/plan.hpp"

namespace lockstep {

/// The channels that carry a message, given its call's kind and choice. Both ends get the same
/// number.
int message_channels(const Topology& topology, Collective collective, const Message& message,
                     Choice choice);

/// The launches for the messages of a group. Its other calls are ignored. If `beside` is a launch
/// of those, it comes first, with as many of the messages added as it has room for.
std::vector<Plan> plan_messages(const Topology& topology, std::span<const Call> calls,
                                std::span<const Choice> choices, Rank rank,
                                const Plan* beside = nullptr);

}  // namespace lockstep
