// A benchmark runs a call many times in a row, and prints the mean. For most collectives that is
// the time of one call, since no rank can end before all have started. A broadcast or a reduce
// along a ring is a *chain*, whose first ranks are done long before its last. They go on to the
// next call, so the benchmark prints the pace of the busiest rank, with hardly any of the latency.
//
// That holds only while all channels follow one ring. Otherwise a rank that is early in one chain
// is late in another, and its next call waits for both.
#pragma once

#include "model/machine/topology.hpp"
#include "model/plan/call.hpp"

namespace lockstep {

/// Whether the call is one chain.
bool overlaps_in_a_row(const Topology& topology, const Call& call, Choice choice);

/// The mean time of calls in a row, where one alone takes `alone`. Whatever `alone` has beyond the
/// cost model's time, as from a fault, is left in. `choice` has the channels that the plan uses.
Time time_in_a_row(const Topology& topology, const Call& call, Choice choice, Time alone);

/// The least time of calls in a row where one host thread issues each of them for several GPUs in
/// turn. It does so while they run the call before, so this is a floor and adds nothing. For one
/// GPU the launch time includes it. Throws BadInput if no node has so many ranks.
Time time_to_issue(const Topology& topology, int gpus_per_thread);

}  // namespace lockstep
