// Running launches on the CPU the way a GPU does, with several threads to a thread block, in waves.
// It is slow, and exercises the barriers, votes and tiles that a thread block of one thread has no
// use for.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "backend/cpu/workers.hpp"
#include "kernels/launch.hpp"

namespace lockstep::backend {

struct Widths {
  int threads = 1;  ///< a multiple of `wave`
  int wave = 1;     ///< a power of two
};

/// Gives each thread of the kernel a thread of the system, so that ThreadSanitizer sees its races.
void run_wide_on_threads(const kernels::Launch& launch, Widths widths, Workers& workers);

/// Runs all threads of the kernel on the calling one.
void run_wide(const kernels::Launch& launch, Widths widths);

struct Interleaving {
  std::uint64_t switches = 0;
  std::uint64_t digest = 0;  ///< of who ran when
  bool stalled = false;      ///< nobody could go on, so all ranks were aborted
};

/// Runs each rank's launches in order, all on the calling thread, in an interleaving that depends
/// on the seed alone. A thread may lose its turn at any access to shared data, and some ranks get
/// far fewer turns than others. `observe` is called between turns, while nothing runs.
Interleaving run_seeded(std::span<const std::vector<kernels::Launch>> ranks, Widths widths,
                        std::uint64_t seed, const std::function<void()>& observe = {});

}  // namespace lockstep::backend
