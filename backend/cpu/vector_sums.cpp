#include "backend/cpu/vector_sums.hpp"

#include <immintrin.h>

#define LOCKSTEP_AVX2 __attribute__((target("avx2,f16c")))

namespace lockstep::backend {
namespace {

/// A NaN sum has all bits set but the sign, and keeps that form when it is narrowed.
LOCKSTEP_AVX2 __m256 add_floats(__m256 a, __m256 b) {
  const __m256 sum = _mm256_add_ps(a, b);
  return _mm256_blendv_ps(sum, _mm256_castsi256_ps(_mm256_set1_epi32(0x7fff'ffff)),
                          _mm256_cmp_ps(sum, sum, _CMP_UNORD_Q));
}

LOCKSTEP_AVX2 __m256i add_fp32(__m256i a, __m256i b) {
  return _mm256_castps_si256(add_floats(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b)));
}

LOCKSTEP_AVX2 __m128i add_eight_halves(__m128i a, __m128i b) {
  return _mm256_cvtps_ph(add_floats(_mm256_cvtph_ps(a), _mm256_cvtph_ps(b)),
                         _MM_FROUND_TO_NEAREST_INT);
}

LOCKSTEP_AVX2 __m256i add_fp16(__m256i a, __m256i b) {
  return _mm256_set_m128i(
      add_eight_halves(_mm256_extracti128_si256(a, 1), _mm256_extracti128_si256(b, 1)),
      add_eight_halves(_mm256_castsi256_si128(a), _mm256_castsi256_si128(b)));
}

/// The terms are in the high halves of their words, and so is the sum, rounded to nearest even.
LOCKSTEP_AVX2 __m256i add_high_halves(__m256i a, __m256i b) {
  const __m256i sum = add_fp32(a, b);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(sum, 16), _mm256_set1_epi32(1));
  const __m256i rounded = _mm256_add_epi32(sum, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
  return _mm256_blendv_epi8(rounded, sum, _mm256_cmpeq_epi32(sum, _mm256_set1_epi32(0x7fff'ffff)));
}

LOCKSTEP_AVX2 __m256i add_bf16(__m256i a, __m256i b) {
  constexpr int kLowHalves = 0x55;
  const __m256i zero = _mm256_setzero_si256();
  const __m256i high = add_high_halves(_mm256_blend_epi16(a, zero, kLowHalves),
                                       _mm256_blend_epi16(b, zero, kLowHalves));
  const __m256i low = add_high_halves(_mm256_slli_epi32(a, 16), _mm256_slli_epi32(b, 16));
  return _mm256_blend_epi16(high, _mm256_srli_epi32(low, 16), kLowHalves);
}

template <__m256i kAdd(__m256i, __m256i)>
LOCKSTEP_AVX2 std::size_t add_all(std::byte* to, const std::byte* a, const std::byte* b,
                                  std::size_t bytes) {
  std::size_t done = 0;
  for (; done + sizeof(__m256i) <= bytes; done += sizeof(__m256i)) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + done),
                        kAdd(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(a + done)),
                             _mm256_loadu_si256(reinterpret_cast<const __m256i*>(b + done))));
  }
  return done;
}

}  // namespace

std::size_t add_in_vectors(DataType type, std::byte* to, const std::byte* a, const std::byte* b,
                           std::size_t bytes) {
  // Every processor with AVX2 has F16C.
  if (!__builtin_cpu_supports("avx2")) return 0;
  if (type == DataType::float32) return add_all<add_fp32>(to, a, b, bytes);
  return type == DataType::float16 ? add_all<add_fp16>(to, a, b, bytes)
                                   : add_all<add_bf16>(to, a, b, bytes);
}

}  // namespace lockstep::backend
