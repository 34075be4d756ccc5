// A workload from a file of any kind that has one. A new kind's reader is called from here.
#pragma once

#include "model/workload/workload.hpp"

namespace lockstep {

/// Reads a workload file, a call dump or an NCCL_DEBUG=INFO log, for a job of that shape. Throws
/// BadInput.
Workload load_workload(const std::string& path, int job_ranks, int ranks_per_node);

/// Likewise, but it takes no log, and so needs no job.
Workload load_workload(const std::string& path);

}  // namespace lockstep
