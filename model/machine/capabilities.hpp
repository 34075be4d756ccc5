// Everything about a target that may change a schedule. All ranks hold the same value.
#pragma once

#include <string>

#include "model/kinds.hpp"

namespace lockstep {

struct Capabilities {
  std::string arch;                  ///< "gfx942", "sm_90", "cpu"
  int wave = 1;                      ///< threads that execute together
  int threads = 1;                   ///< threads that run one thread block
  Bytes ll128_line;                  ///< bytes that a link delivers whole: 64, 128, or 0 for none
  int max_thread_blocks = 0;         ///< thread blocks that one GPU keeps resident together
  int channels = 0;                  ///< channels that saturate the GPU's links
  PerProtocol<Bytes> fifo_bytes;     ///< one FIFO: all its slots
  PerProtocol<Bytes> channel_grain;  ///< bytes of a step that make one more channel worth using
  bool fp8_fnuz = false;             ///< fp8 has gfx942's encoding rather than OCP's
  bool net_offload = false;          ///< NICs move whole registered blocks; see Loop::offloaded
};

}  // namespace lockstep
