// The kernels' entry points on a GPU, for clang (AMD) and for nvcc.
#include "kernels/run.hpp"

namespace kernels = lockstep::kernels;

/// The first bytes of a Launch.
template <kernels::Kernel kKernel>
struct alignas(kernels::Launch) Arguments {
  std::byte bytes[kernels::argument_bytes(kKernel)];
};

#ifdef __HIP__
#include "kernels/gpu/amd_block.hpp"

#define LOCKSTEP_SHARED __attribute__((shared))
#define LOCKSTEP_GLOBAL \
  __attribute__((global, amdgpu_flat_work_group_size(1, kernels::kMaxThreads))) void
#define LOCKSTEP_ARGUMENTS
using Block = kernels::AmdBlock;
#else
#include "kernels/gpu/nvidia_block.hpp"

#define LOCKSTEP_SHARED __shared__
#define LOCKSTEP_GLOBAL __global__ void __launch_bounds__(kernels::kMaxNvidiaThreads, 1)
#define LOCKSTEP_ARGUMENTS __grid_constant__
using Block = kernels::NvidiaBlock;
#endif

struct Storage {
  LOCKSTEP_INLINE kernels::SharedStorage& operator()() const {
    LOCKSTEP_SHARED static kernels::SharedStorage storage;
    return storage;
  }
};

#define LOCKSTEP_ENTRY(name)                                                 \
  extern "C" LOCKSTEP_GLOBAL lockstep_##name(                                \
      const LOCKSTEP_ARGUMENTS Arguments<kernels::Kernel::name> arguments) { \
    Block block(&arguments);                                                 \
    kernels::run_kernel<kernels::Kernel::name>(block, Storage{});            \
  }

LOCKSTEP_KERNELS(LOCKSTEP_ENTRY)
