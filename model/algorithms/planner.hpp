// From calls to plans. Everything here is a pure function of its arguments.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/algorithms/traits.hpp"
#include "model/machine/topology.hpp"
#include "model/plan/call.hpp"
#include "model/plan/plan.hpp"

namespace lockstep {

/// The most calls that one plan serves: their buffers travel as kernel arguments.
inline constexpr int kMaxCallsPerPlan = 48;

/// Every algorithm, variant and protocol that exists for the collective, with channels left open.
/// Schedules from files are not among them.
std::vector<Choice> choices_for(Collective collective);

/// Why `choice` cannot run `call`, or nothing if it can. The same on every rank.
std::optional<std::string> obstacle(const Topology& topology, const Call& call, Choice choice);

/// Throws BadInput if there is an obstacle.
void require_runnable(const Topology& topology, const Call& call, Choice choice);

/// The channels that the plan has. For an open choice, as many as the size makes worth using;
/// otherwise the chosen number, or fewer if the message has too few packs to give each one some.
int channels_used(const Topology& topology, const Call& call, Choice choice);

const Traits& traits_of(Algorithm algorithm);

/// Throws BadInput if there is an obstacle. A call with no bytes has no thread blocks.
Plan plan(const Topology& topology, const Call& call, Choice choice, Rank rank);

/// The channels after which a collective's channels repeat the same steps between the same ranks.
int channel_period(const Topology& topology, const Call& call, Choice choice);

/// The ranks that a slice passes through in a pipeline; 0 if every rank works from the start.
int pipeline_depth(const Topology& topology, const Call& call, Choice choice);

/// Whether every node has the same plans, but for counting the other nodes from its own.
bool is_circulant(const Topology& topology, const Call& call, Choice choice);

/// The thread blocks that channels `first` to `last` - 1 have in a collective's plan. It checks
/// nothing.
Plan plan_channels(const Topology& topology, const Call& call, Choice choice, Rank rank, int first,
                   int last);

/// Plans a group as few launches, to be run in order. Its sends and receives cannot deadlock,
/// whatever their order. `choices` has one entry for each call.
std::vector<Plan> plan_group(const Topology& topology, std::span<const Call> calls,
                             std::span<const Choice> choices, Rank rank);

}  // namespace lockstep
