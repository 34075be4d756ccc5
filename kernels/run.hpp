// One thread's part in any of the kernels.
#pragma once

#include "kernels/interpreter.hpp"
#include "kernels/short_fifo_kernel.hpp"
#include "kernels/short_window_kernel.hpp"
#include "kernels/signals.hpp"

namespace lockstep::kernels {

/// `storage()` gives the thread block's SharedStorage, which only the interpreter has.
template <Kernel kKernel, typename Block, typename Storage>
LOCKSTEP_INLINE void run_kernel(Block& block, Storage storage) {
  using enum Kernel;
  constexpr bool kGeneral = is_general(kKernel);
  if constexpr (kKernel == run || kKernel == run_group) {
    Interpreter<Block>(block, storage()).run();
  } else if constexpr (kKernel == signals) {
    Signaller<Block>(block).run();
  } else if constexpr (kKernel == short_ll || kKernel == short_ll_general) {
    run_through_fifos<LlFormat<Block, 1>, kGeneral>(block);
  } else if constexpr (kKernel == short_ll128 || kKernel == short_ll128_general) {
    run_through_fifos<Ll128Format<Block, 1>, kGeneral>(block);
  } else if constexpr (kKernel == short_simple || kKernel == short_simple_general) {
    run_through_fifos<SimpleFormat<Block, 2>, kGeneral>(block);
  } else {
    run_in_windows<kGeneral>(block);
  }
}

}  // namespace lockstep::kernels
