// An operand's value in each lane of a wave.
#pragma once

#include "tests/emulator/wave.hpp"

namespace lockstep::emulator {

/// With the operand's modifiers applied. Bits is u32 or u64, and `bytes` the size of the value in
/// its low bits, which says what a floating-point constant and a sign are.
template <typename Bits>
Lanes<Bits> read_bits(const Wave& wave, const Operand& operand, Bits uniform, std::size_t bytes);

template <typename T>
Lanes<T> read_lanes(const Wave& wave, const Operand& operand) {
  using Wide = std::conditional_t<sizeof(T) == 8, u64, u32>;
  // SDWA may select the high half of a scalar register.
  const Wide uniform = operand.kind == Operand::Kind::scalar
                           ? wave.scalar<Wide>(operand)
                           : std::bit_cast<BitsOf<T>>(wave.scalar<T>(operand));
  const Lanes<Wide> bits = read_bits(wave, operand, uniform, sizeof(T));
  if constexpr (sizeof(T) == sizeof(Wide)) {
    return std::bit_cast<Lanes<T>>(bits);
  } else {
    Lanes<u16> low;
    for (int lane = 0; lane < kLanes; ++lane) low[lane] = static_cast<u16>(bits[lane]);
    return std::bit_cast<Lanes<T>>(low);
  }
}

/// Write the active lanes of the instruction's first operand.
void write_bits(Wave& wave, const Instruction& in, const Lanes<u32>& bits);
void write_bits(Wave& wave, const Instruction& in, const Lanes<u64>& bits);

/// A 16-bit result clears the high half of its register.
template <typename T>
void write_lanes(Wave& wave, const Instruction& in, const Lanes<T>& values) {
  Lanes<std::conditional_t<sizeof(T) == 8, u64, u32>> bits;
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = std::bit_cast<BitsOf<T>>(values[lane]);
  write_bits(wave, in, bits);
}

/// Bit i is set where lane i is active and `holds(i)`.
u64 mask_where(const Wave& wave, auto holds) {
  u64 mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= u64{holds(lane)} << lane;
  return mask & wave.exec();
}

void for_each_lane(u64 mask, auto visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

}  // namespace lockstep::emulator
