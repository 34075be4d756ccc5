// With TEST_ON_HIP_DOUBLE set, the jobs that would run on the CPU run on the HIP double's GPUs.
#pragma once

#include <map>
#include <string>

#include "tests/runtime/processes.hpp"

namespace lockstep::test {

bool is_on_double();

/// Adds the variables that put a rank's process on the double.
void place_on_double(int rank, std::map<std::string, std::string>& variables);

/// A job whose processes each see every GPU, rather than one, if it runs on the double.
JobShape seeing_all_gpus(int ranks);

/// On the CPU each communicator has a null stream of its own. On the double it needs a GPU of its
/// own for that: the process's `nth`.
ncclComm_t join_on_nth_gpu(Process& self, int nth);

}  // namespace lockstep::test
