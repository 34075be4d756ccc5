// The kernel's entry point on a GPU, for clang (AMD) and for nvcc.
#include "kernels/interpreter.hpp"

namespace kernels = lockstep::kernels;

#ifdef __HIP__
#include "kernels/gpu/amd_block.hpp"

extern "C"
    __attribute__((global, amdgpu_flat_work_group_size(1, kernels::kMaxThreads))) void lockstep_run(
        kernels::Launch /*launch*/) {
  __attribute__((shared)) static kernels::SharedStorage shared;
  kernels::AmdBlock block;
  kernels::Interpreter(block, shared).run();
}
#else
#include "kernels/gpu/nvidia_block.hpp"

extern "C" __global__ void __launch_bounds__(kernels::kMaxThreads, 1)
    lockstep_run(const __grid_constant__ kernels::Launch launch) {
  __shared__ kernels::SharedStorage shared;
  kernels::NvidiaBlock block(launch);
  kernels::Interpreter(block, shared).run();
}
#endif
