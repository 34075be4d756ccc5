// What a kernel asks of its `Block`, the type that holds all that differs between AMD, NVIDIA and
// the CPU (gpu/amd_block.hpp, gpu/nvidia_block.hpp and backend/cpu/host_block.hpp).
//
// Threads
//   launch, id, thread     the kernel's arguments, the thread block's index and the thread's
//   threads, wave          the widths of a thread block and of a wave
//   barrier(stop)          joins the thread block; true if any wave passed true
//   any, converge          a wave's vote, and its meeting point
//   uniform                tells the compiler that the whole wave shares a value
// Ports
//   kPortSeats             the threads that share out a step's ports: on a GPU a wave, on a CPU one
//   broadcast              a value from one of those threads
//   any_seat, converge_seats  their vote, and their meeting point
// Memory. All of these accesses have system scope, so no cache hides them from another device.
//   load_flag, store_flag  8 bytes, whole
//   flags                  an object that has those two, to pass to a function that is out of line
//   load_wire, store_wire  16 bytes of LL or LL128; each half is whole
//   load, store            16 bytes of bare payload
//   load_ragged, store_ragged  up to 16 bytes of it, at any alignment
//   kAnyAlignment          whether `load` and `store` take any address
//   kWholeLines            whether a wave writes an LL128 line at once
// Order. Payload is written, each wave calls `drain`, a barrier follows, and one wave calls
// `before_header` and writes the header. A wave that sees it calls `after_header`, and reads.
//   release, acquire       the full fences, for memory that was accessed in any other way
// The rest
//   global                 marks a pointer as one to device or host memory
//   constant, prefetch     mark memory that no kernel changes, and start to fetch it
//   await_loads, pin, pinned, start_life  steer the compiler, and change no result
//   begin_poll, pause      come before and after each round of a spin loop
//   count_up               an atomic increment among thread blocks
// A Block that has `move_simple(moves)` does the moves of Simple steps itself.
#pragma once

#include "kernels/launch.hpp"
#include "kernels/pack.hpp"

namespace lockstep::kernels {

/// The *publisher* writes a thread block's headers, credits and reports. It is the last wave, or on
/// the CPU the last thread. A small step gives it no data to move, so its work overlaps the
/// others'.
template <typename Block>
LOCKSTEP_INLINE bool is_publisher(Block& block) {
  return block.uniform(block.thread()) + Block::kPortSeats >= Block::pinned(block.threads());
}

template <typename Block>
LOCKSTEP_INLINE bool is_last_thread(Block& block) {
  return block.thread() + 1 == block.threads();
}

/// Whether a wait for ports went well for all threads of the wave. On a GPU they have waited as
/// one.
template <typename Block>
LOCKSTEP_INLINE bool in_whole_wave(Block& block, bool fine) {
  return Block::kPortSeats > 1 ? fine : !block.any(!fine);
}

/// One wait. Host memory is far away, so only a wait that has lasted looks at the abort flag.
template <typename Block>
class SpinWait {
 public:
  /// Pauses after a poll that failed. Now and then returns true.
  LOCKSTEP_INLINE bool should_check_abort(Block& block) {
    block.pause(spins_);
    // The count never comes round to 0.
    spins_ = (spins_ + 1) | (spins_ & 1U << 31U);
    return spins_ % Block::kSpinsPerCheck == 0;
  }

  constexpr bool has_lasted() const { return spins_ >= Block::kSpinsPerCheck; }

 private:
  std::uint32_t spins_ = 0;
};

template <typename Block>
LOCKSTEP_INLINE bool is_aborted(Block& block) {
  return block.load_flag(&block.launch().context.status->abort) != 0;
}

}  // namespace lockstep::kernels
