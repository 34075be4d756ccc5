// Floating-point types narrower than float. Arithmetic on them is done in float and rounded back,
// to nearest even, which gives the same bits on every device.
#pragma once

#include <cstdint>

#include "kernels/pack.hpp"
#include "model/kinds.hpp"

namespace lockstep::kernels {

struct SmallFloat {
  std::uint32_t sign;  ///< the sign bit
  std::uint32_t mantissa_bits;
  std::uint32_t bias;
  std::uint32_t largest;   ///< the code of the largest finite value
  std::uint32_t infinity;  ///< 0 if there is none
  std::uint32_t overflow;  ///< what a value that is too large becomes
  std::uint32_t nan;       ///< where this is the sign bit alone, there is no negative zero

  static constexpr SmallFloat half() { return {0x8000, 10, 15, 0x7bff, 0x7c00, 0x7c00, 0x7fff}; }

  /// OCP's encodings, or gfx942's ("finite, NaN, unsigned zero"). Overflow saturates.
  static constexpr SmallFloat fp8(DataType type, bool fnuz) {
    if (type == DataType::fp8_e4m3) {
      return fnuz ? SmallFloat{0x80, 3, 8, 0x7f, 0, 0x7f, 0x80}
                  : SmallFloat{0x80, 3, 7, 0x7e, 0, 0x7e, 0x7f};
    }
    return fnuz ? SmallFloat{0x80, 2, 16, 0x7f, 0, 0x7f, 0x80}
                : SmallFloat{0x80, 2, 15, 0x7b, 0x7c, 0x7b, 0x7f};
  }

  LOCKSTEP_INLINE float decode(std::uint32_t code) const {
    const std::uint32_t magnitude = code & (sign - 1);
    std::uint32_t bits = (magnitude + rebias()) << dropped_bits();
    if (magnitude >> mantissa_bits == 0) {
      const auto unit = bits_as<float>(subnormal_unit());
      bits = bits_as<std::uint32_t>(bits_as<float>(subnormal_unit() + magnitude) - unit);
    }
    if (magnitude > largest) bits = magnitude == infinity ? kFloatInfinity : kFloatNan;
    if (code == nan) bits = kFloatNan;
    return bits_as<float>(bits | ((code & sign) != 0 ? kFloatSign : 0));
  }

  LOCKSTEP_INLINE std::uint32_t encode(float value) const {
    const auto bits = bits_as<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & ~kFloatSign;
    std::uint32_t code = rounded(magnitude, dropped_bits()) - rebias();
    if (magnitude < (128 - bias) << 23U) {
      const float sum = bits_as<float>(magnitude) + bits_as<float>(subnormal_unit());
      code = bits_as<std::uint32_t>(sum) - subnormal_unit();
    }
    if (code > largest) code = overflow;
    if (magnitude > kFloatInfinity) return nan;
    const bool negative = (bits & kFloatSign) != 0 && (code != 0 || nan != sign);
    return negative ? code | sign : code;
  }

  static constexpr std::uint32_t kFloatSign = 0x80000000;
  static constexpr std::uint32_t kFloatInfinity = 0x7f800000;
  static constexpr std::uint32_t kFloatNan = 0x7fc00000;

  /// Drops the low `count` bits, rounding to nearest even.
  static constexpr std::uint32_t rounded(std::uint32_t bits, std::uint32_t count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1U)) >> count;
  }

 private:
  constexpr std::uint32_t dropped_bits() const { return 23 - mantissa_bits; }
  constexpr std::uint32_t rebias() const { return (127 - bias) << mantissa_bits; }
  /// The bits of the float whose last place is worth one subnormal: adding it does the rounding.
  constexpr std::uint32_t subnormal_unit() const { return (128 - bias + dropped_bits()) << 23U; }
};

struct Half {
  static constexpr std::uint32_t kInfinity = 0x7c00;

#ifdef __HIP__
  LOCKSTEP_INLINE float decode(std::uint32_t code) const {
    return bits_as<_Float16>(static_cast<std::uint16_t>(code));
  }
  LOCKSTEP_INLINE std::uint32_t encode(float value) const {
    // Otherwise a product and its rounding become one multiply-add, whose +0 swallows a -0.
    asm("" : "+v"(value));
    return value != value ? SmallFloat::half().nan
                          : bits_as<std::uint16_t>(static_cast<_Float16>(value));
  }
#elif defined(__CUDACC__)
  LOCKSTEP_INLINE float decode(std::uint32_t code) const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<std::uint16_t>(code)));
    return value;
  }
  LOCKSTEP_INLINE std::uint32_t encode(float value) const {
    std::uint16_t code;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return code;
  }
#else
  float decode(std::uint32_t code) const { return SmallFloat::half().decode(code); }
  std::uint32_t encode(float value) const { return SmallFloat::half().encode(value); }
#endif
};

struct Bfloat16 {
  static constexpr std::uint32_t kInfinity = 0x7f80;

  LOCKSTEP_INLINE float decode(std::uint32_t code) const { return bits_as<float>(code << 16U); }
  LOCKSTEP_INLINE std::uint32_t encode(float value) const {
    return value != value ? 0x7fff : SmallFloat::rounded(bits_as<std::uint32_t>(value), 16);
  }
};

}  // namespace lockstep::kernels
