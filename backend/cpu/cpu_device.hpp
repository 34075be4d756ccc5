// The CPU as a device: the same kernel on host threads, and host memory for buffers.
#pragma once

#include <functional>
#include <memory>

#include "backend/device.hpp"

namespace lockstep::backend {

class Workers;

/// Runs a launch to its end.
using LaunchRunner = std::function<void(const kernels::Launch&, Workers&)>;

/// Each rank opens its own, since each has a null stream of its own. A stream that one CPU device
/// made works with any other.
std::shared_ptr<Device> open_cpu();

/// With one of the runners of wide_thread_blocks.hpp in place of the fast one.
std::shared_ptr<Device> open_cpu(LaunchRunner runner);

}  // namespace lockstep::backend
