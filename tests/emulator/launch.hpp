// A kernel launch as the emulator takes it.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "tests/emulator/code_object.hpp"

namespace lockstep::emulator {

struct Allocation {
  static constexpr int kHost = -1;

  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  int gpu = kHost;
  bool cached = false;  ///< in the L2: all device memory but what was allocated as uncached
};

/// The allocation that holds an address, if a kernel may use it.
using FindAllocation = std::function<std::optional<Allocation>(std::uint64_t address)>;

struct KernelLaunch {
  const Kernel* kernel = nullptr;
  std::vector<std::byte> arguments;
  int thread_blocks = 1;
  int threads = 1;
  int gpu = 0;
  FindAllocation find_allocation;
};

}  // namespace lockstep::emulator
