// Independent pieces of work, shared among the host's processors.
#pragma once

#include <cstddef>

#include "base/progress.hpp"

namespace lockstep {

/// Calls `work` for each number below `count`, from several threads. `on_progress` is called on the
/// calling thread only, and may be empty. An exception from either stops the work and is rethrown.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                 const OnProgress& on_progress);

}  // namespace lockstep
