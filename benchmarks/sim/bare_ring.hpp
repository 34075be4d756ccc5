#pragma once

#include "base/time.hpp"

namespace lockstep::benchmarks {

/// A ring all-reduce as one would write it straight on SimGrid: an actor for each rank, one
/// channel, one switch. Returns the simulated time. A process can do this once.
Time bare_ring_allreduce(int ranks, Bytes size);

}  // namespace lockstep::benchmarks
