#include "tests/emulator/lanes.hpp"

namespace lockstep::emulator {
namespace {

void write_register(Wave& wave, int number, const Lanes<u32>& bits) {
  Lanes<u32>& target = wave.vectors.at(number);
  if (~wave.exec() == 0) {
    target = bits;
  } else {
    for_each_lane(wave.exec(), [&](int lane) { target[lane] = bits[lane]; });
  }
}

}  // namespace

template <typename Bits>
Lanes<Bits> read_bits(const Wave& wave, const Operand& operand, Bits uniform, std::size_t bytes) {
  Lanes<Bits> bits;
  if (operand.kind != Operand::Kind::vector) {
    bits.fill(uniform);
  } else if constexpr (sizeof(Bits) == 4) {
    bits = wave.vectors.at(operand.first);
  } else {
    const Lanes<u32>& low = wave.vectors.at(operand.first);
    const Lanes<u32>& high = wave.vectors.at(operand.first + 1);
    for (int lane = 0; lane < kLanes; ++lane) bits[lane] = u64{high[lane]} << 32U | low[lane];
  }
  if (const int rest = 32 - operand.width; rest > 0) {
    for (Bits& each : bits) {
      const auto at_top = static_cast<u32>(each << (rest - operand.shift));
      each = operand.sign_extended ? static_cast<i32>(at_top) >> rest : at_top >> rest;
    }
  }
  if (operand.absolute || operand.negated) {
    const Bits sign = Bits{1} << (8 * bytes - 1);
    for (Bits& each : bits)
      each = (operand.absolute ? each & ~sign : each) ^ (operand.negated ? sign : 0);
  }
  return bits;
}

template Lanes<u32> read_bits(const Wave&, const Operand&, u32, std::size_t);
template Lanes<u64> read_bits(const Wave&, const Operand&, u64, std::size_t);

void write_bits(Wave& wave, const Instruction& in, const Lanes<u32>& bits) {
  const Operand& target = in.operands[0];
  if (target.width == 32) return write_register(wave, target.first, bits);
  const u32 part = ((1U << target.width) - 1) << target.shift;
  Lanes<u32> placed = wave.vectors.at(target.first);
  for (int lane = 0; lane < kLanes; ++lane) {
    placed[lane] =
        (in.preserves_unused ? placed[lane] & ~part : 0) | (bits[lane] << target.shift & part);
  }
  write_register(wave, target.first, placed);
}

void write_bits(Wave& wave, const Instruction& in, const Lanes<u64>& bits) {
  for (const int half : {0, 1}) {
    Lanes<u32> words;
    for (int lane = 0; lane < kLanes; ++lane)
      words[lane] = static_cast<u32>(bits[lane] >> 32 * half);
    write_register(wave, in.operands[0].first + half, words);
  }
}

}  // namespace lockstep::emulator
