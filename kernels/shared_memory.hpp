// A thread block's shared memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/ports.hpp"
#include "kernels/reducer.hpp"

namespace lockstep::kernels {

/// Enough for a direct plan whose ranks have 128 thread blocks among them.
inline constexpr std::uint32_t kPlanPacks = 2176;

struct Position {
  Cursor at;
  bool keeps_ports = false;  ///< the step before had the same instruction
  /// The ports' threads open them while the others move the data of the step before. A signal has
  /// no data, and is not kept waiting for that.
  bool opens_early = false;
};

struct StepState {
  Position position;
  PortStates ports;
};

/// What a thread block's threads share.
struct SharedMemory {
  Array<StepState, 2> steps;  ///< this one and the next, by turns; registers are for data
  Reducer reducer;            ///< of this step
  Program program;            ///< the launch's, or its copy in `plan`
  Endpoint* const* endpoints;
  alignas(kPackBytes) Array<Pack, kPlanPacks> plan;
};

/// Room for that. It starts as garbage: a GPU runs no constructor for shared memory.
struct alignas(SharedMemory) SharedStorage {
  std::byte bytes[sizeof(SharedMemory)];
};

static_assert(sizeof(SharedStorage) <= (48_KiB).count, "CUDA's limit for a block");

/// A cursor follows a chain of four records to an instruction's endpoints. In device memory each
/// would be a round trip, and again after each acquire, so a small plan is copied to the thread
/// block.
template <typename Block>
LOCKSTEP_INLINE void fetch_plan(Block& block, SharedMemory& shared) {
  const Program& far = block.launch().program;
  const auto* first = reinterpret_cast<const std::byte*>(far.thread_blocks);
  const bool fits = block.threads() > 1 && block.launch().plan_packs <= kPlanPacks;
  const std::uint32_t packs = fits ? block.launch().plan_packs : 0;
  const std::uint32_t stride = block.threads();
  LOCKSTEP_NO_UNROLL
  for (std::uint32_t pack = block.thread(); pack < packs; pack += 3 * stride) {
    const auto nth = [&](int i) { return pack + i * stride < packs ? pack + i * stride : pack; };
    Array<Pack, 3> read;
    LOCKSTEP_UNROLL
    for (int i = 0; i < read.size(); ++i)
      read[i] = block.load(first + std::size_t{nth(i)} * kPackBytes);
    LOCKSTEP_UNROLL
    for (int i = 0; i < read.size(); ++i) shared.plan[nth(i)] = read[i];
  }
  if (block.thread() == 0) {
    const auto* copy = packs > 0 ? reinterpret_cast<const std::byte*>(&shared.plan) : first;
    const auto near = [&](auto* records) {
      return reinterpret_cast<decltype(records)>(reinterpret_cast<std::uintptr_t>(records) -
                                                 reinterpret_cast<std::uintptr_t>(first) +
                                                 reinterpret_cast<std::uintptr_t>(copy));
    };
    shared.program = {near(far.thread_blocks), near(far.loops), near(far.instructions),
                      near(far.walks),         near(far.ports), far.order_table};
    shared.endpoints = near(block.launch().endpoints);
  }
  block.barrier(false);
}

}  // namespace lockstep::kernels
