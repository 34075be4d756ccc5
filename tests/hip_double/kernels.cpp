// Modules, and how a kernel runs: not from its code object, but as the same source built for the
// CPU.
#include <elf.h>

#include <cstdlib>
#include <string_view>
#include <utility>

#include "backend/cpu/wide_thread_blocks.hpp"
#include "tests/hip_double/state.hpp"

// HIP's header leaves these types to the runtime.
struct ihipModuleSymbol_t {  // NOLINT(readability-identifier-naming)
  std::string_view name;
  int gpu;
};
struct ihipModule_t {  // NOLINT(readability-identifier-naming)
  ihipModuleSymbol_t run{"lockstep_run", hip_double::current_gpu()};
};

namespace hip_double {
namespace {

#ifdef STAND_IN_KERNEL_FILE
// This build has no code objects, and the double runs none.
[[maybe_unused]] const int stood_in = setenv("LOCKSTEP_KERNEL_FILE", STAND_IN_KERNEL_FILE, 0);
#endif

void require_on_device(std::initializer_list<const void*> addresses) {
  for (const void* address : addresses) {
    require(range_at(address).has_value(), hipErrorIllegalAddress);
  }
}

/// Follows the first loop of each thread block to its FIFOs.
void check_addresses(const lockstep::kernels::Launch& launch) {
  if (launch.calls == 0) {
    const lockstep::kernels::Signals& signals = launch.signals;
    require_on_device({signals.accounts, signals.proxied, signals.abandoned, signals.doorbell});
    for (int i = 0; i < signals.raises; ++i) require_on_device({signals.raise[i].counter});
    return;
  }
  const lockstep::Program& program = launch.program;
  require_on_device({launch.context.counters, launch.context.status,
                     launch.context.thread_block_status, program.thread_blocks, program.loops,
                     static_cast<const void*>(launch.endpoints)});
  for (int thread_block = 0; thread_block < launch.thread_blocks; ++thread_block) {
    const lockstep::Cursor at(program, thread_block);
    for (int port = 0; !at.done() && port < at.instruction().ports(); ++port) {
      if (const auto* end = launch.endpoints[at.instruction().first_port + port]) {
        require_on_device({end, end->slots, end->headers, end->head});
      }
    }
  }
}

}  // namespace

Arch arch() { return {.major = 9, .minor = 4, .compute_units = 304}; }

hipError_t load_module(hipModule_t* module) {
  *module = new ihipModule_t;
  return hipSuccess;
}

}  // namespace hip_double

using hip_double::enter;
using hip_double::require;

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return enter(__func__, [&] {
    require(image != nullptr);
#ifndef STAND_IN_KERNEL_FILE
    constexpr unsigned kGfx942 = 0x4c;
    constexpr unsigned kVersion5 = 3;
    const auto& header = *static_cast<const Elf64_Ehdr*>(image);
    require(header.e_machine == EM_AMDGPU && (header.e_flags & 0xffU) == kGfx942 &&
                header.e_ident[EI_ABIVERSION] == kVersion5,
            hipErrorNoBinaryForGpu);
#endif
    require(hip_double::load_module(module) == hipSuccess);
  });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return enter(__func__, [&] {
    require(name == module->run.name, hipErrorNotFound);
    *function = &module->run;
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void** arguments, void** extra) {
  return enter(__func__, [&] {
    const int gpu = hip_double::gpu_of(stream);
    require(function->gpu == gpu && gpu == hip_double::current_gpu(), hipErrorInvalidHandle);
    require(blocks_y * blocks_z * threads_y * threads_z == 1 && shared_bytes == 0 && !extra);
    const auto& launch = *static_cast<const lockstep::kernels::Launch*>(arguments[0]);
    require(blocks > 0 && std::cmp_equal(blocks, launch.thread_blocks) &&
            std::cmp_equal(threads, launch.threads));
    hip_double::check_addresses(launch);
    // Even one thread takes the GPU's path through tiles here.
    hip_double::enqueue(stream, [launch] { lockstep::backend::run_wide(launch, {}); });
  });
}
