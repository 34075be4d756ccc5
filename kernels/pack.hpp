// The 16 bytes that a thread moves at once, and the spellings that the three compilers differ on.
#pragma once

#include <cstdint>

#ifdef __HIP__
#define LOCKSTEP_INLINE __attribute__((device, always_inline)) inline
#define LOCKSTEP_OUT_OF_LINE __attribute__((device, noinline)) inline
#define LOCKSTEP_UNROLL _Pragma("unroll")
#define LOCKSTEP_NO_UNROLL _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define LOCKSTEP_INLINE __device__ __forceinline__
#define LOCKSTEP_OUT_OF_LINE __device__ __noinline__ inline
#define LOCKSTEP_UNROLL _Pragma("unroll")
#define LOCKSTEP_NO_UNROLL _Pragma("unroll 1")
#else
#define LOCKSTEP_INLINE inline
#define LOCKSTEP_OUT_OF_LINE __attribute__((noinline)) inline
#define LOCKSTEP_UNROLL
#define LOCKSTEP_NO_UNROLL
#endif

namespace lockstep::kernels {

/// On a GPU an array stays in registers only if every index is a constant, hence the unrolling.
template <typename T, int kCount>
struct Array {
  T items[kCount];

  static constexpr int size() { return kCount; }
  constexpr T& operator[](int i) { return items[i]; }
  constexpr const T& operator[](int i) const { return items[i]; }
};

using Pack = Array<std::uint32_t, 4>;

inline constexpr std::uint32_t kPackBytes = sizeof(Pack);

/// How many packs a thread asks for before it uses the first. It fills a GPU thread's registers.
inline constexpr int kLoadsInFlight = 8;

template <typename To, typename From>
LOCKSTEP_INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

/// A copy of a record, read in whole words: AMD's scalar unit cannot load single bytes.
template <typename Record>
LOCKSTEP_INLINE Record read_whole(const Record& record) {
#ifdef __HIP__
  Array<std::uint32_t, sizeof(Record) / 4> words;
  LOCKSTEP_UNROLL
  for (int i = 0; i < words.size(); ++i)
    words[i] = reinterpret_cast<const std::uint32_t*>(&record)[i];
  return bits_as<Record>(words);
#else
  return record;
#endif
}

/// What a wave may access of a buffer or a slot. Accesses past its end read zeros and write
/// nothing, so the edges of a message, and ports that are absent, need no branches.
struct Span {
  std::byte* start;
  std::uint32_t bytes;  ///< whole packs
};

/// An offset that is past every span's end, and stays so when another offset is added.
inline constexpr std::uint32_t kNoPack = 1U << 31U;

}  // namespace lockstep::kernels
