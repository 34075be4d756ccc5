// Runs the cases of backend/check through the C ABI, on real ranks, once for each choice.
#pragma once

#include "bench/participant.hpp"
#include "bench/ranks.hpp"

namespace lockstep::bench {

/// What one communicator, with its choice forced, got right. The counts are the whole job's.
struct Conformance {
  tuner::JobOptions forced;
  std::int64_t calls = 0;
  std::int64_t wrong = 0;  ///< values
};

/// Checks each algorithm and protocol that `setup` allows, on ordinary buffers and in a window,
/// with calls of up to `large` bytes. `sink` runs on rank 0, for each choice that the job can run.
void check_conformance(const Ranks& ranks, const Setup& setup, Bytes large,
                       const std::function<void(const Conformance&)>& sink);

}  // namespace lockstep::bench
