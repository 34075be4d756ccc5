// The primitives of kernels/block.hpp on NVIDIA GPUs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/block.hpp"

namespace lockstep::kernels {

class NvidiaBlock {
 public:
  static constexpr bool kWholeLines = true;
  static constexpr bool kAnyAlignment = false;
  static constexpr std::uint32_t kSpinsPerCheck = 1024;
  static constexpr int kPortSeats = 32;

  LOCKSTEP_INLINE explicit NvidiaBlock(const void* arguments)
      : launch_(*static_cast<const Launch*>(arguments)) {}

  LOCKSTEP_INLINE const Launch& launch() const { return launch_; }
  LOCKSTEP_INLINE int id() const { return blockIdx.x; }
  /// Volatile, so that every protocol's offsets are not worked out early and kept in registers.
  LOCKSTEP_INLINE std::uint32_t thread() const {
    std::uint32_t index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
  }
  LOCKSTEP_INLINE std::uint32_t threads() const { return blockDim.x; }
  static constexpr std::uint32_t wave() { return 32; }

  /// Not __syncthreads_or, since a short kernel's publisher comes to it from other code.
  LOCKSTEP_INLINE bool barrier(bool stop) const {
    std::uint32_t stops = stop;
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; barrier.red.or.pred p, 0, p; selp.u32 %0, 1, 0, p; }"
        : "+r"(stops)
        :
        : "memory");
    return stops != 0;
  }
  LOCKSTEP_INLINE bool any(bool vote) const { return __any_sync(~0U, vote) != 0; }
  LOCKSTEP_INLINE void converge() const { __syncwarp(); }
  LOCKSTEP_INLINE std::uint32_t uniform(std::uint32_t value) const { return value; }

  LOCKSTEP_INLINE std::uint32_t broadcast(std::uint32_t value, int seat) const {
    return __shfl_sync(~0U, value, seat);
  }
  LOCKSTEP_INLINE bool any_seat(bool vote) const { return any(vote); }
  LOCKSTEP_INLINE void converge_seats() const { converge(); }

  LOCKSTEP_INLINE static std::uint64_t load_flag(const std::uint64_t* word) {
    std::uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
  }
  LOCKSTEP_INLINE static void store_flag(std::uint64_t* word, std::uint64_t value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
  }
  struct Flags {
    LOCKSTEP_INLINE static std::uint64_t load_flag(const std::uint64_t* word) {
      return NvidiaBlock::load_flag(word);
    }
    LOCKSTEP_INLINE static void store_flag(std::uint64_t* word, std::uint64_t value) {
      NvidiaBlock::store_flag(word, value);
    }
  };
  static constexpr Flags flags() { return {}; }

  LOCKSTEP_INLINE Pack load_wire(Span slot, std::uint32_t offset) const {
    if (offset >= slot.bytes) return {};
    Halves halves;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(halves[0]), "=l"(halves[1])
                 : "l"(slot.start + offset));
    return bits_as<Pack>(halves);
  }
  LOCKSTEP_INLINE void store_wire(Span slot, std::uint32_t offset, Pack pack) const {
    if (offset >= slot.bytes) return;
    const auto halves = bits_as<Halves>(pack);
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(slot.start + offset), "l"(halves[0]), "l"(halves[1]));
  }

  // Payload is used once, so it passes by the first-level cache.
  LOCKSTEP_INLINE Pack load(Span span, std::uint32_t offset) const {
    if (offset >= span.bytes) return {};
    const uint4 value = __ldcg(reinterpret_cast<const uint4*>(span.start + offset));
    return {value.x, value.y, value.z, value.w};
  }
  LOCKSTEP_INLINE void store(Span span, std::uint32_t offset, Pack pack) const {
    if (offset >= span.bytes) return;
    __stcg(reinterpret_cast<uint4*>(span.start + offset),
           make_uint4(pack[0], pack[1], pack[2], pack[3]));
  }

  /// A buffer off a 16-byte boundary goes through these altogether, so they try words before bytes.
  LOCKSTEP_OUT_OF_LINE static Pack load_ragged(const std::byte* from, std::uint32_t count) {
    Pack pack{};
    const bool in_words = is_whole_words(from, count);
    LOCKSTEP_UNROLL
    for (int i = 0; i < Pack::size(); ++i) {
      if (in_words) pack[i] = __ldcg(reinterpret_cast<const std::uint32_t*>(from) + i);
    }
    LOCKSTEP_UNROLL
    for (std::uint32_t i = 0; i < kPackBytes; ++i) {
      if (!in_words && i < count)
        pack[i / 4] |= std::uint32_t{__ldcg(reinterpret_cast<const std::uint8_t*>(from) + i)}
                       << i % 4 * 8;
    }
    return pack;
  }
  LOCKSTEP_OUT_OF_LINE static void store_ragged(std::byte* to, std::uint32_t count, Pack pack) {
    const bool in_words = is_whole_words(to, count);
    LOCKSTEP_UNROLL
    for (int i = 0; i < Pack::size(); ++i) {
      if (in_words) reinterpret_cast<std::uint32_t*>(to)[i] = pack[i];
    }
    LOCKSTEP_UNROLL
    for (std::uint32_t i = 0; i < kPackBytes; ++i) {
      if (!in_words && i < count) to[i] = static_cast<std::byte>(pack[i / 4] >> i % 4 * 8);
    }
  }

  /// PTX's fences are cumulative over a barrier, so there is nothing to wait for.
  LOCKSTEP_INLINE void drain() const {}
  LOCKSTEP_INLINE void release() const { asm volatile("fence.acq_rel.sys;" : : : "memory"); }
  LOCKSTEP_INLINE void acquire() const {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    // This only invalidates the first-level cache, where a full fence waits for every store.
    asm volatile("fence.acquire.sys;" : : : "memory");
#else
    release();
#endif
  }

  LOCKSTEP_INLINE void before_header() const { release(); }
  /// The threads that saw the headers pass their order on to the rest of the wave.
  LOCKSTEP_INLINE void after_header() const {
    acquire();
    converge();
  }

  template <typename T>
  LOCKSTEP_INLINE static T* global(T* pointer) {
    return pointer;
  }
  LOCKSTEP_INLINE static const std::byte* constant(const std::byte* pointer) { return pointer; }
  template <std::size_t kBytes>
  LOCKSTEP_INLINE static void prefetch(const void* /*start*/) {}

  LOCKSTEP_INLINE std::uint32_t count_up(std::uint32_t* counter) const {
    return atomicAdd(counter, 1U) + 1;
  }
  LOCKSTEP_INLINE void await_loads() const {}
  template <typename... Values>
  LOCKSTEP_INLINE static void pin(Values&... values) {
    ((values = pinned(values)), ...);
  }
  template <typename T>
  LOCKSTEP_INLINE static T pinned(T value) {
    if constexpr (sizeof(T) == 8) {
      asm volatile("" : "+l"(value));
      return value;
    } else {
      auto word = static_cast<std::uint32_t>(value);
      asm volatile("" : "+r"(word));
      return static_cast<T>(word);
    }
  }
  /// A register that only some paths set would be kept from the kernel's first instruction on.
  template <typename T>
  LOCKSTEP_INLINE static void start_life(T& variable) {
    variable = {};
  }
  LOCKSTEP_INLINE void begin_poll() const {}
  LOCKSTEP_INLINE void pause(std::uint32_t /*spins*/) const {}

 private:
  using Halves = Array<std::uint64_t, 2>;

  LOCKSTEP_INLINE static bool is_whole_words(const std::byte* start, std::uint32_t count) {
    return count >= kPackBytes && reinterpret_cast<std::uintptr_t>(start) % 4 == 0;
  }

  const Launch& launch_;
};

}  // namespace lockstep::kernels
