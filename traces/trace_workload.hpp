// A profile as a workload, on the job that was traced or on another.
#pragma once

#include "model/machine/machine.hpp"
#include "traces/profile.hpp"

namespace lockstep::traces {

/// Computation keeps its time, scaled if `machine` has other GPUs than `traced_on`, which by
/// default is the preset that the trace names. Calls keep only their sizes. With more ranks than
/// were traced, the job is copied and its data-parallel communicators grow. The workload's notes
/// are the profile's and all else that had to be assumed. Throws BadInput.
Workload workload_of(const Profile& profile, const Machine& machine, int ranks,
                     const std::optional<Machine>& traced_on = {});

}  // namespace lockstep::traces
