// A port as the interpreter finds it in a thread block's image, and as it keeps it in shared
// memory.
//
// No wave counts steps for another. A launch reads each Endpoint's count once, and a port's record
// says how many steps of the launch come before its own. So waves need no barrier to start a step.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/ports.hpp"

namespace lockstep::kernels {

struct alignas(kPackBytes) PortRecord {
  /// Further bits of `roles`, after PortState's.
  static constexpr std::uint32_t kLastUse = 32;  ///< of its FIFO end in the launch
  static constexpr std::uint32_t kProxied = 64;  ///< only the Endpoint knows
  static constexpr std::uint32_t kOffloaded = 128;
  static constexpr std::uint32_t kSimple = 256;
  static constexpr std::uint32_t kScratch = 512;
  static constexpr std::uint32_t kOwnBuffersShift = 10;  ///< own_buffers_of its move

  Endpoint* home = nullptr;  ///< null for a buffer
  /// The launch's steps on this end before the instruction's first: in the first pass, and in the
  /// last, which may have fewer slices. Each pass between adds `pass_steps`. A port in scratch has
  /// no steps, and keeps the address of its first block in `first_step`.
  std::uint64_t first_step = 0;
  std::uint64_t last_pass_step = 0;
  std::uint32_t pass_steps = 0;
  std::uint32_t roles = 0;
  Walk walk{};
  Rank peer{};
  std::int32_t first_block = 0;
  std::uint32_t call = 0;

  constexpr std::uint64_t step_at(const Cursor& at) const {
    return at.in_last_pass() ? last_pass_step : first_step + at.pass() * pass_steps;
  }
};

/// For a Cursor of the image's one thread block. Its ports and walks are in the PortRecords.
LOCKSTEP_INLINE Program program_of(const PlanImages& layout, const std::byte* image) {
  return {.thread_blocks = reinterpret_cast<const ThreadBlock*>(image),
          .loops = reinterpret_cast<const Loop*>(image + sizeof(ThreadBlock)),
          .instructions = reinterpret_cast<const Instruction*>(image + layout.instructions)};
}

/// A record joined to what only a launch knows. Its steps count from the FIFO's first.
struct StagedPort {
  PortRecord record;
  /// The address of the slots. For a peer's buffer, its distance from this rank's.
  std::uintptr_t start;
  SlotHeader* headers;
  std::uint64_t* head;
  std::uint64_t known_head;
  std::uint32_t slot_bytes;
};

/// An image is at least this long, and is fetched this far at once. A ring's records fit.
inline constexpr std::size_t kFetchedImageBytes = 192;

/// A thread block with more ports stages them a part at a time.
inline constexpr std::uint32_t kStagedPorts = 128;

/// A thread block's shared memory. It starts as garbage: a GPU runs no constructor for it.
struct alignas(StagedPort) SharedStorage {
  std::byte bytes[kStagedPorts * sizeof(StagedPort)];
};

}  // namespace lockstep::kernels
