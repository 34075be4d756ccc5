// What kernels tell the host while they run. All of it lies in pinned memory that starts as zeros.
// Hosts read it with kernels/host_access.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/endpoint.hpp"
#include "model/plan/program.hpp"

namespace lockstep::kernels {

/// The calls of one launch. The planner's kMaxCallsPerPlan may not exceed it.
inline constexpr int kMaxBindings = 48;

/// A port that has kept its thread block waiting for a while. It packs into one word, so it is
/// never torn.
struct Wait {
  /// As `call`: a one-sided wait, whose `step` is the number of the signal that it lacks.
  static constexpr int kSignal = 63;

  Rank peer{};
  bool sends = false;      ///< waits for room rather than for data
  int call = 0;            ///< index into Plan::calls
  std::uint32_t step = 0;  ///< the low bits of the FIFO's step

  constexpr std::uint64_t packed() const {
    return std::uint64_t{1} << 63U | std::uint64_t{sends} << 62U |
           static_cast<std::uint64_t>(call) << 56U | static_cast<std::uint64_t>(peer) << 32U | step;
  }
  static constexpr Wait unpacked(std::uint64_t word) {
    return {static_cast<Rank>(word >> 32U & 0xffffffU), (word >> 62U & 1U) != 0,
            static_cast<int>(word >> 56U & 0x3fU), static_cast<std::uint32_t>(word)};
  }
};

/// A step whose header was not the one that its receiver expected.
struct Mismatch {
  Rank peer{};
  int call = 0;  ///< index into Plan::calls
  std::uint64_t step = 0;
  StepLabel ours;
  StepLabel theirs;
};

struct ThreadBlockStatus {
  /// For each port of the current instruction, a packed Wait or 0. An abort leaves them standing.
  std::uint64_t waits[kMaxPorts];
  std::uint64_t mismatched;  ///< becomes 1 once `mismatch` is complete
  Mismatch mismatch;
};

/// A launch's announcement of itself. A graph replay makes no host call, so this is how the proxy
/// and the watchdog learn what runs.
struct Post {
  std::uint64_t sequence;  ///< written last; a communicator's launches count from 1
  std::uint64_t plan;      ///< Launch::plan
  std::uint64_t ticket;    ///< Launch::ticket
  std::uint64_t calls;     ///< 0 where there is no proxy, which alone needs the buffers
  struct Buffers {
    std::uint64_t input;
    std::uint64_t output;
    std::uint64_t nic_registered;  ///< Binding::nic_registered
  } buffers[kMaxBindings];
};

inline constexpr std::uint64_t kPostSlots = 64;

/// One for each communicator.
struct Status {
  /// Nonzero ends every wait of this and later launches. The host sets it, or a thread block that
  /// has found a mismatch. The FIFOs are unusable afterwards.
  alignas(64) std::uint64_t abort;
  alignas(64) std::uint64_t taken;  ///< the last post that the proxy has read
  /// The last launch whose thread blocks have all ended. With no proxy, the next launch says so.
  alignas(64) std::uint64_t finished;
  alignas(64) Post posts[kPostSlots];  ///< launch n is at n mod kPostSlots
};

}  // namespace lockstep::kernels
