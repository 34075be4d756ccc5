// How a host thread reads and writes the memory that it shares with running kernels.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/status.hpp"

namespace lockstep::kernels {

/// For a head, and for the counters and the abort flag of a Status.
inline std::uint64_t load_acquire(const std::uint64_t& word) {
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}
inline void store_release(std::uint64_t& word, std::uint64_t value) {
  __atomic_store_n(&word, value, __ATOMIC_RELEASE);
}

/// The label of `step`, once it has been published; its payload may then be read.
std::optional<StepLabel> read_header(const SlotHeader* headers, std::uint64_t step);

/// Publishes `step`, after its payload.
void write_header(SlotHeader* headers, std::uint64_t step, const StepLabel& label);

/// Launch `sequence`'s post, unless that launch has not started or a later one has taken its slot.
/// Only the first `calls` buffers are filled.
std::optional<Post> read_post(const Status& status, std::uint64_t sequence);

std::vector<Wait> read_waits(const ThreadBlockStatus& thread_block);
std::optional<Mismatch> read_mismatch(const ThreadBlockStatus& thread_block);

}  // namespace lockstep::kernels
