// The primitives of kernels/block.hpp on gfx942, gfx950 and gfx1250, from clang's builtins alone.
// "System scope" is the empty scope name here, and `sc0 sc1` or SCOPE_SYS in a disassembly.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/block.hpp"

namespace lockstep::kernels {

class AmdBlock {
#ifdef __GFX9__
  static constexpr std::uint32_t kWave = 64;
  static constexpr int kSystem = 1 | 16;          // sc0 | sc1
  static constexpr int kRawBuffer = 0x0002'0000;  // DATA_FORMAT = 32 bits
#else
  static constexpr std::uint32_t kWave = 32;
  static constexpr int kSystem = 3 << 3;  // SCOPE_SYS
  static constexpr int kRawBuffer = 0;
#endif

 public:
  static constexpr bool kWholeLines = true;
  static constexpr bool kAnyAlignment = true;
  static constexpr std::uint32_t kSpinsPerCheck = 1024;
  static constexpr int kPortSeats = kWave;

  LOCKSTEP_INLINE explicit AmdBlock(const void* /*arguments*/) {
    const Launch& arguments = launch();
    threads_ = arguments.threads;
    prefetch<argument_bytes(Kernel::run)>(&arguments);
    own_vote_ = thread() / kWave * sizeof(std::uint32_t);
    const std::uint32_t last_wave = threads_ / kWave - 1;
    seen_vote_ =
        (thread() % kWave < last_wave ? thread() % kWave : last_wave) * sizeof(std::uint32_t);
  }

  /// Read where they lie, since indexing the kernel's parameter would copy it to scratch memory.
  /// Hidden from the optimiser, which would keep every argument in a register and run out of them.
  LOCKSTEP_INLINE const Launch& launch() const {
    auto* arguments = __builtin_amdgcn_kernarg_segment_ptr();
    asm volatile("" : "+s"(arguments));
    return *(const Launch*)arguments;
  }

  LOCKSTEP_INLINE int id() const { return __builtin_amdgcn_workgroup_id_x(); }
  LOCKSTEP_INLINE std::uint32_t thread() const { return __builtin_amdgcn_workitem_id_x(); }
  LOCKSTEP_INLINE std::uint32_t threads() const { return threads_; }
  static constexpr std::uint32_t wave() { return kWave; }

  /// A wave that wants to stop says so in its row of this barrier. Successive barriers have
  /// different rows, since a wave may be one barrier ahead of another.
  LOCKSTEP_INLINE bool barrier(bool stop) {
    constexpr std::uint32_t kRowBytes = kMaxThreads / kWave * sizeof(std::uint32_t);
    __attribute__((shared)) static std::uint32_t votes[2 * kMaxThreads / kWave];
    const auto vote_at = [](std::uint32_t offset) -> std::uint32_t& {
      return *reinterpret_cast<std::uint32_t*>(reinterpret_cast<std::byte*>(votes) + offset);
    };
    vote_at(own_vote_ ^= kRowBytes) = stop ? 1 : 0;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    return any(vote_at(seen_vote_ ^= kRowBytes) != 0);
  }

  LOCKSTEP_INLINE bool any(bool vote) const { return __builtin_amdgcn_ballot_w64(vote) != 0; }
  LOCKSTEP_INLINE void converge() const { __builtin_amdgcn_wave_barrier(); }
  LOCKSTEP_INLINE std::uint32_t uniform(std::uint32_t value) const {
    return __builtin_amdgcn_readfirstlane(value);
  }

  LOCKSTEP_INLINE std::uint32_t broadcast(std::uint32_t value, int seat) const {
    return __builtin_amdgcn_readlane(value, seat & (kWave - 1));
  }
  LOCKSTEP_INLINE bool any_seat(bool vote) const { return any(vote); }
  LOCKSTEP_INLINE void converge_seats() const {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  }

  LOCKSTEP_INLINE static std::uint64_t load_flag(const std::uint64_t* word) {
    return __hip_atomic_load(in_memory(word), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
  }
  LOCKSTEP_INLINE static void store_flag(std::uint64_t* word, std::uint64_t value) {
    __hip_atomic_store(in_memory(word), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
  }
  struct Flags {
    LOCKSTEP_INLINE static std::uint64_t load_flag(const std::uint64_t* word) {
      return AmdBlock::load_flag(word);
    }
    LOCKSTEP_INLINE static void store_flag(std::uint64_t* word, std::uint64_t value) {
      AmdBlock::store_flag(word, value);
    }
  };
  static constexpr Flags flags() { return {}; }

  // Only buffer instructions let a builtin ask for 16 bytes at system scope. They check the range
  // as well. The whole wave must name the same span.
  LOCKSTEP_INLINE Pack load(Span span, std::uint32_t offset) const {
    return bits_as<Pack>(__builtin_amdgcn_raw_buffer_load_b128(buffer(span), offset, 0, kSystem));
  }
  LOCKSTEP_INLINE void store(Span span, std::uint32_t offset, Pack pack) const {
    __builtin_amdgcn_raw_buffer_store_b128(bits_as<Vector>(pack), buffer(span), offset, 0, kSystem);
  }
  LOCKSTEP_INLINE Pack load_wire(Span span, std::uint32_t offset) const {
    return load(span, offset);
  }
  LOCKSTEP_INLINE void store_wire(Span span, std::uint32_t offset, Pack pack) const {
    store(span, offset, pack);
  }

  /// It reads the last byte again rather than branch, so that all loads are in flight together.
  LOCKSTEP_OUT_OF_LINE static Pack load_ragged(const std::byte* from, std::uint32_t count) {
    Pack pack{};
    LOCKSTEP_UNROLL
    for (std::uint32_t i = 0; i < kPackBytes; ++i) {
      const auto* byte = reinterpret_cast<const std::uint8_t*>(from) + (i < count ? i : count - 1);
      pack[i / 4] |= std::uint32_t{__hip_atomic_load(in_memory(byte), __ATOMIC_RELAXED,
                                                     __HIP_MEMORY_SCOPE_SYSTEM)}
                     << i % 4 * 8;
    }
    return pack;
  }
  LOCKSTEP_OUT_OF_LINE static void store_ragged(std::byte* to, std::uint32_t count, Pack pack) {
    LOCKSTEP_UNROLL
    for (std::uint32_t i = 0; i < kPackBytes; ++i) {
      if (i < count)
        __hip_atomic_store(in_memory(reinterpret_cast<std::uint8_t*>(to) + i),
                           static_cast<std::uint8_t>(pack[i / 4] >> i % 4 * 8), __ATOMIC_RELAXED,
                           __HIP_MEMORY_SCOPE_SYSTEM);
    }
  }

  /// This is assembly because the compiler drops a wait that it thinks needless, and does not count
  /// a write-back.
  LOCKSTEP_INLINE void drain() const {
#ifdef __GFX9__
    asm volatile("s_waitcnt vmcnt(0)" : : : "memory");
#else
    asm volatile("s_wait_loadcnt 0\ns_wait_storecnt 0" : : : "memory");
#endif
  }
  // Payload passes by the caches, so there is nothing to write back or to invalidate. These only
  // keep the compiler from moving accesses across.
  LOCKSTEP_INLINE void before_header() const { converge_seats(); }
  LOCKSTEP_INLINE void after_header() const { converge_seats(); }

  LOCKSTEP_INLINE void release() const {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
    drain();
  }
  LOCKSTEP_INLINE void acquire() const {
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
    drain();
  }

  /// A pointer of unknown address space would need the slower flat instructions.
  template <typename T>
  LOCKSTEP_INLINE static T* global(T* pointer) {
    return (T*)in_memory(pointer);
  }

  /// Loads of it can go through the scalar unit, whose registers the whole wave shares.
  LOCKSTEP_INLINE static const std::byte* constant(const std::byte* pointer) {
    auto* marked = reinterpret_cast<__attribute__((address_space(4))) const std::byte*>(
        reinterpret_cast<std::uintptr_t>(pointer));
    asm("" : "+s"(marked));
    return (const std::byte*)marked;
  }

  /// Touches each line, so that the scalar cache misses on all of them at once.
  template <std::size_t kBytes>
  LOCKSTEP_INLINE static void prefetch(const void* start) {
    constexpr int kLineWords = 16;
    Array<std::uint32_t, (kBytes / 4 + kLineWords - 1) / kLineWords> words;
    LOCKSTEP_UNROLL
    for (int i = 0; i < words.size(); ++i)
      words[i] = static_cast<const std::uint32_t*>(start)[i * kLineWords];
    LOCKSTEP_UNROLL
    for (int i = 0; i < words.size(); ++i) asm volatile("" : : "s"(words[i]));
  }

  LOCKSTEP_INLINE std::uint32_t count_up(std::uint32_t* counter) const {
    return __hip_atomic_fetch_add(in_memory(counter), 1U, __ATOMIC_RELAXED,
                                  __HIP_MEMORY_SCOPE_AGENT) +
           1;
  }

  /// Where paths join, the compiler assumes the worst of each, and would wait later for the stores
  /// that have followed a load.
  LOCKSTEP_INLINE void await_loads() const {
#ifdef __GFX9__
    __builtin_amdgcn_s_waitcnt(0x0f70);  // vmcnt(0)
#endif
  }

  /// Puts the values in vector registers and makes the optimiser forget what it knows of them,
  /// which keeps their uses where they are.
  template <typename... Values>
  LOCKSTEP_INLINE static void pin(Values&... values) {
    (pin_one(values), ...);
  }

  /// Likewise for a word that the whole wave shares. Each comparison with it that the optimiser
  /// took out of a loop would keep two scalar registers.
  template <typename T>
  LOCKSTEP_INLINE static T pinned(T value) {
    std::uint32_t word = __builtin_amdgcn_readfirstlane(static_cast<std::uint32_t>(value));
    asm volatile("" : "+s"(word));
    return static_cast<T>(word);
  }

  template <typename T>
  LOCKSTEP_INLINE static void start_life(T& /*variable*/) {}

  /// The fence emits nothing, but keeps the loads in their loop.
  LOCKSTEP_INLINE void begin_poll() const { converge_seats(); }
  LOCKSTEP_INLINE void pause(std::uint32_t /*spins*/) const { __builtin_amdgcn_s_sleep(1); }

 private:
  using Vector = std::uint32_t __attribute__((ext_vector_type(4)));

  template <typename T>
  LOCKSTEP_INLINE static void pin_one(T& value) {
    asm volatile("" : "+v"(value));
  }

  template <typename T>
  LOCKSTEP_INLINE static __attribute__((address_space(1))) T* in_memory(T* pointer) {
    return reinterpret_cast<__attribute__((address_space(1))) T*>(
        reinterpret_cast<std::uintptr_t>(pointer));
  }

  LOCKSTEP_INLINE static __amdgpu_buffer_rsrc_t buffer(Span span) {
    return __builtin_amdgcn_make_buffer_rsrc(span.start, 0, span.bytes, kRawBuffer);
  }

  std::uint32_t threads_;
  /// Offsets in the row of the last barrier. Between them, a wave's threads see every wave's vote.
  std::uint32_t own_vote_;
  std::uint32_t seen_vote_;
};

}  // namespace lockstep::kernels
