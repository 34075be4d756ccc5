// Running a launch on the CPU at full speed: one thread of the kernel for each thread block.
#pragma once

#include "backend/cpu/workers.hpp"
#include "kernels/launch.hpp"

namespace lockstep::backend {

/// Returns when the launch has ended. Thread blocks share the calling thread, unless there is
/// enough work to pay for waking others and the rank's share of the cores allows it.
void run_thread_blocks(const kernels::Launch& launch, Workers& workers);

}  // namespace lockstep::backend
