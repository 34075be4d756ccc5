// Freeing GPU memory, unregistering host memory and closing an IPC mapping all wait until every
// stream of the GPU has run dry. Another communicator's kernel may be waiting for a peer that is
// waiting for us, or that has died. So these calls are made by a thread of their own.
#pragma once

#include <chrono>
#include <functional>

namespace lockstep::backend {

/// Runs `release`, which must not throw, after those that were handed over before it. The caller
/// waits a moment for it, so that on an idle GPU the memory is back on return.
void release_in_background(std::function<void()> release);

/// Waits until no release is left, or for `limit`. Returns whether there was any to wait for.
bool await_releases(std::chrono::milliseconds limit);

}  // namespace lockstep::backend
