// The primitives of kernels/block.hpp that all CPU blocks share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/cpu/scheduler.hpp"
#include "kernels/block.hpp"

namespace lockstep::backend {

/// Flags carry the ordering themselves, since ThreadSanitizer does not understand fences.
template <bool kPreempts>
class HostBlock {
 public:
  static constexpr bool kWholeLines = false;
  static constexpr std::uint32_t kSpinsPerCheck = 64;
  static constexpr int kPortSeats = 1;

  HostBlock(const kernels::Launch& launch, int thread_block, Scheduler& scheduler)
      : launch_(launch), thread_block_(thread_block), scheduler_(scheduler) {}

  const kernels::Launch& launch() const { return launch_; }
  int id() const { return thread_block_; }
  std::uint32_t uniform(std::uint32_t value) const { return value; }
  static constexpr bool any_seat(bool vote) { return vote; }
  static constexpr void converge_seats() {}

  std::uint64_t load_flag(const std::uint64_t* word) const {
    preempt();
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
  }
  void store_flag(std::uint64_t* word, std::uint64_t value) const {
    preempt();
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
  }

  HostBlock flags() const { return *this; }

  kernels::Pack load_wire(kernels::Span slot, std::uint32_t offset) const {
    if (offset >= slot.bytes) return {};
    const auto* words = reinterpret_cast<const std::uint64_t*>(slot.start + offset);
    return kernels::bits_as<kernels::Pack>(Halves{load_flag(words), load_flag(words + 1)});
  }
  void store_wire(kernels::Span slot, std::uint32_t offset, kernels::Pack pack) const {
    if (offset >= slot.bytes) return;
    note_store();
    auto* words = reinterpret_cast<std::uint64_t*>(slot.start + offset);
    const auto halves = kernels::bits_as<Halves>(pack);
    store_flag(words, halves[0]);
    store_flag(words + 1, halves[1]);
  }

  kernels::Pack load(kernels::Span span, std::uint32_t offset) const {
    if (offset >= span.bytes) return {};
    preempt();
    return load_ragged(span.start + offset, kernels::kPackBytes);
  }
  void store(kernels::Span span, std::uint32_t offset, kernels::Pack pack) const {
    if (offset >= span.bytes) return;
    note_store();
    preempt();
    store_ragged(span.start + offset, kernels::kPackBytes, pack);
  }
  static kernels::Pack load_ragged(const std::byte* from, std::uint32_t count) {
    kernels::Pack pack{};
    std::memcpy(&pack, from, std::min(count, kernels::kPackBytes));
    return pack;
  }
  static void store_ragged(std::byte* to, std::uint32_t count, kernels::Pack pack) {
    std::memcpy(to, &pack, std::min(count, kernels::kPackBytes));
  }

  void drain() const {}
  void before_header() const {}
  void after_header() const {}
  void release() const {}
  void acquire() const {}

  template <typename T>
  static T* global(T* pointer) {
    return pointer;
  }
  static const std::byte* constant(const std::byte* pointer) { return pointer; }
  template <std::size_t kBytes>
  static void prefetch(const void* /*start*/) {}

  std::uint32_t count_up(std::uint32_t* counter) const {
    return __atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL);
  }

  void await_loads() const {}
  template <typename... Values>
  static void pin(Values&... /*values*/) {}
  template <typename T>
  static T pinned(T value) {
    return value;
  }
  template <typename T>
  static void start_life(T& /*variable*/) {}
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
