// The interpreter's primitives on NVIDIA GPUs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/launch.hpp"
#include "kernels/pack.hpp"

namespace lockstep::kernels {

class NvidiaBlock {
 public:
  static constexpr bool kWholeLines = true;
  static constexpr bool kAnyAlignment = false;
  static constexpr std::uint32_t kSpinsPerCheck = 1024;

  LOCKSTEP_INLINE explicit NvidiaBlock(const Launch& launch) : launch_(launch) {}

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

  LOCKSTEP_INLINE bool barrier(bool stop) const { return __syncthreads_or(stop) != 0; }
  LOCKSTEP_INLINE bool any(bool vote) const { return __any_sync(~0U, vote) != 0; }
  LOCKSTEP_INLINE void converge() const { __syncwarp(); }
  LOCKSTEP_INLINE std::uint32_t uniform(std::uint32_t value) const { return value; }

  LOCKSTEP_INLINE std::uint64_t load_flag(const std::uint64_t* word) const {
    std::uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
  }
  LOCKSTEP_INLINE void store_flag(std::uint64_t* word, std::uint64_t value) const {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
  }

  LOCKSTEP_INLINE Pack load_wire(const std::byte* slot, std::uint32_t offset) const {
    Halves halves;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(halves[0]), "=l"(halves[1])
                 : "l"(slot + offset));
    return bits_as<Pack>(halves);
  }
  LOCKSTEP_INLINE void store_wire(std::byte* slot, std::uint32_t offset, Pack pack) const {
    const auto halves = bits_as<Halves>(pack);
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(slot + offset), "l"(halves[0]), "l"(halves[1]));
  }

  // Payload is used once, so it passes by the first-level cache.
  LOCKSTEP_INLINE Pack load(const std::byte* from) const {
    const uint4 value = __ldcg(reinterpret_cast<const uint4*>(from));
    return {value.x, value.y, value.z, value.w};
  }
  LOCKSTEP_INLINE void store(std::byte* to, Pack pack) const {
    __stcg(reinterpret_cast<uint4*>(to), make_uint4(pack[0], pack[1], pack[2], pack[3]));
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

  LOCKSTEP_INLINE std::uint32_t count_up(std::uint32_t* counter) const {
    return atomicAdd(counter, 1U) + 1;
  }
  LOCKSTEP_INLINE void begin_poll() const {}
  LOCKSTEP_INLINE void pause(std::uint32_t /*spins*/) const {}

 private:
  using Halves = Array<std::uint64_t, 2>;

  const Launch& launch_;
};

}  // namespace lockstep::kernels
