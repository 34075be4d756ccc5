// Modules, and how a kernel runs. With HIP_DOUBLE_EMULATE set to gfx942 or gfx950, its machine code
// runs on the emulator, under the seed in HIP_DOUBLE_SEED. Otherwise the GPUs are gfx942, and the
// same source runs as it was built for the CPU.
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>

#include "backend/cpu/wide_thread_blocks.hpp"
#include "kernels/port_record.hpp"
#include "tests/emulator/node.hpp"
#include "tests/hip_double/state.hpp"

// HIP's header leaves these types to the runtime.
struct ihipModuleSymbol_t {  // NOLINT(readability-identifier-naming)
  int gpu;
  lockstep::kernels::Kernel kernel;           ///< for the CPU
  const lockstep::emulator::Kernel* machine;  ///< for the emulator
};
struct ihipModule_t {  // NOLINT(readability-identifier-naming)
  int gpu = hip_double::current_gpu();
  lockstep::emulator::CodeObject* code = nullptr;
  std::map<std::string, ihipModuleSymbol_t> functions;
};

namespace hip_double {
namespace {

namespace emulator = lockstep::emulator;
namespace kernels = lockstep::kernels;

#ifdef STAND_IN_KERNEL_FILE
// This build has no code objects, and the double runs none.
[[maybe_unused]] const int stood_in = setenv("LOCKSTEP_KERNEL_FILE", STAND_IN_KERNEL_FILE, 0);
#endif

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

/// Empty if kernels run on the CPU.
const std::string& emulated_arch() {
  static const std::string name = variable("HIP_DOUBLE_EMULATE", "");
  return name;
}

/// A process loads one image for all its GPUs, and disassembling it once is enough.
emulator::CodeObject& code_object_at(const void* image) {
  static std::mutex mutex;
  static auto* const loaded = new std::map<const void*, emulator::CodeObject>;
  const std::scoped_lock lock(mutex);
  return loaded->try_emplace(image, image).first->second;
}

std::optional<emulator::Allocation> allocation_at(std::uint64_t address) {
  const std::optional<Range> range = range_at(reinterpret_cast<const void*>(address));
  if (!range) return std::nullopt;
  const auto begin = reinterpret_cast<std::uintptr_t>(range->memory.device);
  return emulator::Allocation{begin, begin + range->memory.size.count, range->gpu,
                              range->kind == Kind::ordinary || range->kind == Kind::fine_grained};
}

Task on_emulator(const ihipModuleSymbol_t& function, const void* arguments, unsigned blocks,
                 unsigned threads) {
  static auto* const node = new emulator::Node(
      std::stoull(variable("HIP_DOUBLE_SEED", "1")),
      std::chrono::seconds(std::stoi(variable("HIP_DOUBLE_DEADLOCK_SECONDS", "60"))));
  const auto* bytes = static_cast<const std::byte*>(arguments);
  return [launch = emulator::KernelLaunch{function.machine,
                                          {bytes, bytes + function.machine->argument_bytes},
                                          static_cast<int>(blocks),
                                          static_cast<int>(threads),
                                          function.gpu,
                                          allocation_at}] { node->run(launch); };
}

void require_on_device(std::initializer_list<const void*> addresses) {
  for (const void* address : addresses) {
    require(range_at(address).has_value(), hipErrorIllegalAddress);
  }
}

void check_fifo(const kernels::Endpoint* end) {
  require_on_device({end});
  require_on_device({end->slots, end->headers, end->head});
}

/// The emulator checks every access. The CPU would take any address, so this follows the launch to
/// the FIFOs of each thread block.
void check_addresses(const kernels::Launch& launch) {
  if (launch.kernel == kernels::Kernel::signals) {
    const kernels::Signals& signals = launch.signals;
    require_on_device({signals.accounts, signals.proxied, signals.abandoned, signals.doorbell});
    for (int i = 0; i < signals.raises; ++i) require_on_device({signals.raise[i].counter});
    return;
  }
  require_on_device(
      {launch.context.counters, launch.context.status, launch.context.thread_block_status});
  for (std::size_t block = 0; std::cmp_less(block, launch.thread_blocks); ++block) {
    if (kernels::is_short(launch.kernel)) {
      const kernels::ShortWork& shape = launch.shapes[std::min<std::size_t>(block, 1)];
      const kernels::Endpoint* row =
          shape.ends + (block - shape.first_thread_block) * kernels::kEndpointRow;
      const std::uint32_t used = shape.sends_to << lockstep::kShortRanks | shape.receives_from;
      for (int port = 0; port < kernels::kEndpointRow; ++port) {
        if ((used >> port & 1U) != 0) check_fifo(row + port);
      }
      continue;
    }
    const kernels::PlanImages& images = launch.images;
    require_on_device({images.first});
    const auto* records = reinterpret_cast<const kernels::PortRecord*>(
        images.first + block * images.stride + images.ports);
    for (const kernels::PortRecord& port : std::span(records, images.port_count)) {
      if (port.home != nullptr) check_fifo(port.home);
    }
  }
}

/// What the kernel does not take of a Launch reaches it as garbage.
Task on_cpu(const ihipModuleSymbol_t& function, const void* arguments, unsigned blocks,
            unsigned threads) {
  kernels::Launch launch;
  std::memset(static_cast<void*>(&launch), 0xcd, sizeof launch);
  std::memcpy(static_cast<void*>(&launch), arguments, kernels::argument_bytes(function.kernel));
  require(launch.kernel == function.kernel && std::cmp_equal(blocks, launch.thread_blocks) &&
          std::cmp_equal(threads, launch.threads));
  check_addresses(launch);
  // Even one thread takes the GPU's path through tiles here.
  return [launch] { lockstep::backend::run_wide(launch, {}); };
}

}  // namespace

Arch arch() {
  if (emulated_arch() == "gfx950") return {.major = 9, .minor = 5, .compute_units = 256};
  return {.major = 9, .minor = 4, .compute_units = 304};
}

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
    constexpr unsigned kVersion5 = 3;
    const unsigned machine = hip_double::arch().minor == 4 ? 0x4c : 0x4f;
    const auto& header = *static_cast<const Elf64_Ehdr*>(image);
    require(header.e_machine == EM_AMDGPU && (header.e_flags & 0xffU) == machine &&
                header.e_ident[EI_ABIVERSION] == kVersion5,
            hipErrorNoBinaryForGpu);
#endif
    require(hip_double::load_module(module) == hipSuccess);
    if (!hip_double::emulated_arch().empty()) (*module)->code = &hip_double::code_object_at(image);
  });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return enter(__func__, [&] {
    const std::span symbols = lockstep::kernels::kKernelSymbols;
    const auto ours = std::ranges::find(symbols, std::string_view(name));
    const auto* machine = module->code != nullptr ? module->code->find(name) : nullptr;
    require(module->code != nullptr ? machine != nullptr : ours != symbols.end(), hipErrorNotFound);
    *function = &(
        module->functions[name] = {
            module->gpu, static_cast<lockstep::kernels::Kernel>(ours - symbols.begin()), machine});
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void** arguments, void** extra) {
  return enter(__func__, [&] {
    const int gpu = hip_double::gpu_of(stream);
    require(function->gpu == gpu && gpu == hip_double::current_gpu(), hipErrorInvalidHandle);
    require(blocks > 0 && blocks_y * blocks_z * threads_y * threads_z == 1 && shared_bytes == 0 &&
            !extra);
    const auto task = function->machine != nullptr ? hip_double::on_emulator : hip_double::on_cpu;
    hip_double::enqueue(stream, task(*function, arguments[0], blocks, threads));
  });
}
