// What the tests of emulated kernels share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/rig/emulated_rig.hpp"

namespace lockstep::test {

/// LOCKSTEP_TEST_SEED changes every interleaving.
inline std::uint64_t test_seed() {
  const char* seed = std::getenv("LOCKSTEP_TEST_SEED");
  return seed != nullptr ? std::stoull(seed) : 1;
}

/// Slots that a few waves fill, on the GPU that `code` is for.
inline Topology emulated_job(const emulator::CodeObject& code,
                             const std::vector<int>& ranks_per_node, int threads = 128,
                             int scale = 16) {
  Machine machine = small_fifo_machine(scale);
  machine.capabilities.threads = threads;
  machine.capabilities.fp8_fnuz = code.arch() == "gfx942";
  return job_of(machine, ranks_per_node);
}

/// Skips its tests in a build that has no such kernels.
class OnKernels {
 protected:
  void load(const std::string& arch) {
    code = load_kernels(arch);
    if (code == nullptr) GTEST_SKIP() << "this build has no kernels for " << arch;
  }

  std::unique_ptr<emulator::CodeObject> code;
};

}  // namespace lockstep::test
