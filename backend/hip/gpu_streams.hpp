// Lockstep's own streams, and events that are safe beside the program's graph captures.
#pragma once

#include "backend/hip/gpu_scope.hpp"

namespace lockstep::backend {

OwnedStream create_gpu_stream(Gpu gpu);

/// The one stream that all ranks on a GPU share for clearing and copying memory, where the driver
/// has no way to do that without a stream. It is made when first needed.
Stream helper_stream(Gpu gpu);

// As the functions of backend/device.hpp.

Event create_gpu_event(Gpu gpu, bool timed);
bool gpu_event_has_happened(Gpu gpu, const Event& event);
void wait_for_gpu_event(Gpu gpu, const Event& event, Stream stream);

/// Blocks the calling thread.
void await_gpu_event(Gpu gpu, const Event& event);

}  // namespace lockstep::backend
