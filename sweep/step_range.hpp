// The range that should hold 80% of the measurements of a whole step.
//
// Each call has the range that model/cost/range.hpp gives it. The calls of a step are taken to err
// together, since they share their links and their library, and its computation to err apart from
// them.
#pragma once

#include "backend/sim/replay.hpp"

namespace lockstep::sweep {

/// Factors on the times that these figures give kernels.
Range kernel_range(const ComputeFigures& figures);

/// Factors on the job's step. `computation` has those on its kernels, whose times are exact if the
/// workload states them.
Range step_range(const Workload& workload, const sim::JobReplay& job, Range computation = {});

}  // namespace lockstep::sweep
