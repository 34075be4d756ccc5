// From a schedule to a plan. A chunk becomes a block, and each <tb> a thread block with one wide
// loop.
//
// The plan has one of two forms. If the longest run of chunks fits a slot, each step is one move
// and the loop has one pass: the *whole* form. Otherwise each chunk of a run is a step of its own,
// and the program runs once for each slice: the *sliced* form. Only the sizes differ between plans
// of one form, so a schedule is proved once for each.
#pragma once

#include "model/plan/builder.hpp"
#include "model/schedule/schedule.hpp"

namespace lockstep {

/// Why the machine cannot run the schedule, or nothing if it can.
std::optional<std::string> machine_obstacle(const Schedule& schedule, const Topology& topology);

/// The largest chunk of the whole form, and the largest slice of the sliced one.
Bytes largest_whole_chunk(const Schedule& schedule, const Capabilities& capabilities);
Bytes largest_slice(const Schedule& schedule, const Capabilities& capabilities);

/// The steps that an instruction comes from. It has several if they add up one sum.
struct StepRange {
  int thread_block;
  int first;
  int last;
};

/// Adds the rank's thread blocks. Returns the steps of each of their instructions.
std::vector<StepRange> translate(const Schedule& schedule, const Topology& topology,
                                 const Call& call, Rank rank, PlanBuilder& builder);

}  // namespace lockstep
