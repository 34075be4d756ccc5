// The interpreter's primitives that all CPU blocks share (see kernels/interpreter.hpp).
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/cpu/scheduler.hpp"
#include "kernels/launch.hpp"
#include "kernels/pack.hpp"

namespace lockstep::backend {

/// Flags carry the ordering themselves, since ThreadSanitizer does not understand fences.
template <bool kPreempts>
class HostBlock {
 public:
  static constexpr bool kWholeLines = false;
  static constexpr std::uint32_t kSpinsPerCheck = 64;

  HostBlock(const kernels::Launch& launch, int thread_block, Scheduler& scheduler)
      : launch_(launch), thread_block_(thread_block), scheduler_(scheduler) {}

  const kernels::Launch& launch() const { return launch_; }
  int id() const { return thread_block_; }
  std::uint32_t uniform(std::uint32_t value) const { return value; }

  std::uint64_t load_flag(const std::uint64_t* word) const {
    preempt();
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
  }
  void store_flag(std::uint64_t* word, std::uint64_t value) const {
    preempt();
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
  }

  kernels::Pack load_wire(const std::byte* slot, std::uint32_t offset) const {
    const auto* words = reinterpret_cast<const std::uint64_t*>(slot + offset);
    return kernels::bits_as<kernels::Pack>(Halves{load_flag(words), load_flag(words + 1)});
  }
  void store_wire(std::byte* slot, std::uint32_t offset, kernels::Pack pack) const {
    note_store();
    auto* words = reinterpret_cast<std::uint64_t*>(slot + offset);
    const auto halves = kernels::bits_as<Halves>(pack);
    store_flag(words, halves[0]);
    store_flag(words + 1, halves[1]);
  }

  kernels::Pack load(const std::byte* from) const {
    preempt();
    kernels::Pack pack;
    std::memcpy(&pack, from, sizeof pack);
    return pack;
  }
  void store(std::byte* to, kernels::Pack pack) const {
    note_store();
    preempt();
    std::memcpy(to, &pack, sizeof pack);
  }

  void drain() const {}
  void release() const {}
  void acquire() const {}

  std::uint32_t count_up(std::uint32_t* counter) const {
    return __atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL);
  }

  void begin_poll() const {}
  void pause(std::uint32_t spins) const {
    if (spins == 0) scheduler_.note_progress();
    scheduler_.pause();
  }

 protected:
  Scheduler& scheduler() const { return scheduler_; }

 private:
  using Halves = kernels::Array<std::uint64_t, 2>;

  void preempt() const {
    if constexpr (kPreempts) scheduler_.preempt();
  }

  /// Moving data counts as progress, however many meetings of the wave it takes.
  void note_store() const {
    if constexpr (kPreempts) scheduler_.note_progress();
  }

  const kernels::Launch& launch_;
  int thread_block_;
  Scheduler& scheduler_;
};

}  // namespace lockstep::backend
