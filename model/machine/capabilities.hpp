// Everything about a target that may change a schedule. All ranks hold the same value.
#pragma once

#include <optional>
#include <string>

#include "model/kinds.hpp"

namespace lockstep {

/// A number of blocks that may grow with the job.
struct BlockCount {
  double fixed = 0;
  double per_rank = 0;

  double with(int ranks) const { return fixed + per_rank * ranks; }
};

/// A ring takes one more channel for each channel_grain in this many blocks. The defaults are what
/// a machine file that does not say has always meant, so they must not change.
struct RingBlocks {
  PerProtocol<BlockCount> allreduce{{1, 0}, {0, 1}, {0, 1}};
  PerProtocol<BlockCount> allgather{{0.5, 0}, {1, 0}, {0, 0.5}};  ///< and reduce-scatter
};

/// How RCCL or NCCL cut a channel's window into steps: see model/plan/stock_slicing.hpp.
struct StockSlicing {
  Bytes ring_slice;                ///< a Simple ring sends a larger chunk in two slices or more
  PerProtocol<Bytes> least_chunk;  ///< a tree halves its chunks down to this
  Bytes message_chunk;             ///< of a send to one peer

  friend bool operator==(const StockSlicing&, const StockSlicing&) = default;
};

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
  /// A rank's thread blocks mostly share one core. The cost model takes them to run side by side,
  /// so it is then no judge of how many channels to use.
  bool thread_blocks_take_turns = false;
  RingBlocks ring_blocks;
  std::optional<StockSlicing> stock;  ///< set if plans stand for RCCL's or NCCL's; no file holds it
};

}  // namespace lockstep
