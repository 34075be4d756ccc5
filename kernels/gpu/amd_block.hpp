// The interpreter's primitives on gfx942, gfx950 and gfx1250, from clang's builtins alone.
// "System scope" is the empty scope name here, and `sc0 sc1` or SCOPE_SYS in a disassembly.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/launch.hpp"
#include "kernels/pack.hpp"

namespace lockstep::kernels {

class AmdBlock {
 public:
  static constexpr bool kWholeLines = true;
  static constexpr bool kAnyAlignment = true;
  static constexpr std::uint32_t kSpinsPerCheck = 1024;

  /// Read where they lie, since indexing the kernel's parameter would copy it to scratch memory.
  /// As with `thread`, reading an argument again is cheaper than keeping it.
  LOCKSTEP_INLINE const Launch& launch() const {
    auto* arguments = __builtin_amdgcn_kernarg_segment_ptr();
    asm volatile("" : "+s"(arguments));
    return *(const Launch*)arguments;
  }

  LOCKSTEP_INLINE int id() const { return __builtin_amdgcn_workgroup_id_x(); }
  /// Hidden from the optimiser, which would otherwise work out every protocol's offsets and masks
  /// before the first step, and run out of registers to keep them in.
  LOCKSTEP_INLINE std::uint32_t thread() const {
    std::uint32_t index = __builtin_amdgcn_workitem_id_x();
    asm volatile("" : "+v"(index));
    return index;
  }
  LOCKSTEP_INLINE std::uint32_t threads() const { return launch().threads; }
  static constexpr std::uint32_t wave() { return kWave; }

  /// Successive barriers vote in different rows, since a wave may be one barrier ahead of another.
  LOCKSTEP_INLINE bool barrier(bool stop) {
    __attribute__((shared)) static bool votes[2][kWave];
    row_ ^= 1U;
    votes[row_][thread() / kWave] = any(stop);
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    return any(thread() % kWave < threads() / kWave && votes[row_][thread() % kWave]);
  }

  LOCKSTEP_INLINE bool any(bool vote) const { return __builtin_amdgcn_ballot_w64(vote) != 0; }
  LOCKSTEP_INLINE void converge() const { __builtin_amdgcn_wave_barrier(); }
  LOCKSTEP_INLINE std::uint32_t uniform(std::uint32_t value) const {
    return __builtin_amdgcn_readfirstlane(value);
  }

  LOCKSTEP_INLINE std::uint64_t load_flag(const std::uint64_t* word) const {
    return __hip_atomic_load(global<std::uint64_t>(word), __ATOMIC_RELAXED,
                             __HIP_MEMORY_SCOPE_SYSTEM);
  }
  LOCKSTEP_INLINE void store_flag(std::uint64_t* word, std::uint64_t value) const {
    __hip_atomic_store(global<std::uint64_t>(word), value, __ATOMIC_RELAXED,
                       __HIP_MEMORY_SCOPE_SYSTEM);
  }

  // Only buffer instructions let a builtin ask for 16 bytes at system scope.
  LOCKSTEP_INLINE Pack load_wire(const std::byte* slot, std::uint32_t offset) const {
    return bits_as<Pack>(__builtin_amdgcn_raw_buffer_load_b128(buffer(slot), offset, 0, kSystem));
  }
  LOCKSTEP_INLINE void store_wire(std::byte* slot, std::uint32_t offset, Pack pack) const {
    __builtin_amdgcn_raw_buffer_store_b128(bits_as<Vector>(pack), buffer(slot), offset, 0, kSystem);
  }

  LOCKSTEP_INLINE Pack load(const std::byte* from) const {
    const Vector value =
        __builtin_nontemporal_load(reinterpret_cast<const Unaligned*>(address(from)));
    return bits_as<Pack>(value);
  }
  LOCKSTEP_INLINE void store(std::byte* to, Pack pack) const {
    *reinterpret_cast<Unaligned*>(address(to)) = bits_as<Vector>(pack);
  }

  /// On gfx9 a workgroup fence waits for no store, as the waves share one cache. This is assembly
  /// because the compiler drops a wait that it thinks needless, and does not count a write-back.
  LOCKSTEP_INLINE void drain() const {
#ifdef __GFX9__
    asm volatile("s_waitcnt vmcnt(0)" : : : "memory");
#else
    asm volatile("s_wait_loadcnt 0\ns_wait_storecnt 0" : : : "memory");
#endif
  }
  LOCKSTEP_INLINE void release() const {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
    drain();
  }
  /// The other waves read next, and rely on this one's invalidation.
  LOCKSTEP_INLINE void acquire() const {
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
    drain();
  }

  LOCKSTEP_INLINE std::uint32_t count_up(std::uint32_t* counter) const {
    return __hip_atomic_fetch_add(global<std::uint32_t>(counter), 1U, __ATOMIC_RELAXED,
                                  __HIP_MEMORY_SCOPE_AGENT) +
           1;
  }

  /// The fence emits nothing, but keeps load_wire in its loop. And the compiler, unless it knows
  /// that no load is pending, waits between the sources of a poll.
  LOCKSTEP_INLINE void begin_poll() const {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
#ifdef __GFX9__
    __builtin_amdgcn_s_waitcnt(0);
#else
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
#endif
  }
  LOCKSTEP_INLINE void pause(std::uint32_t /*spins*/) const { __builtin_amdgcn_s_sleep(1); }

 private:
#ifdef __GFX9__
  static constexpr std::uint32_t kWave = 64;
  static constexpr int kSystem = 1 | 16;          // sc0 | sc1
  static constexpr int kRawBuffer = 0x0002'0000;  // DATA_FORMAT = 32 bits
#else
  static constexpr std::uint32_t kWave = 32;
  static constexpr int kSystem = 3 << 3;  // SCOPE_SYS
  static constexpr int kRawBuffer = 0;
#endif

  using Vector = std::uint32_t __attribute__((ext_vector_type(4)));
  typedef Vector __attribute__((aligned(1), address_space(1))) Unaligned;

  LOCKSTEP_INLINE static std::uintptr_t address(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  }

  /// A pointer of unknown address space would need the slower flat instructions.
  template <typename T>
  LOCKSTEP_INLINE static __attribute__((address_space(1))) T* global(const void* pointer) {
    return reinterpret_cast<__attribute__((address_space(1))) T*>(address(pointer));
  }

  /// The whole wave must name the same slot.
  LOCKSTEP_INLINE __amdgpu_buffer_rsrc_t buffer(const std::byte* slot) const {
    auto halves = bits_as<Array<std::uint32_t, 2>>(slot);
    halves = {uniform(halves[0]), uniform(halves[1])};
    return __builtin_amdgcn_make_buffer_rsrc(bits_as<void*>(halves), 0, 0x7fff'ffff, kRawBuffer);
  }

  std::uint32_t row_ = 0;
};

}  // namespace lockstep::kernels
