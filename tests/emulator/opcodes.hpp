// What each opcode does, after AMD's CDNA3 and CDNA4 instruction set reference guides. The tables
// cover what the compiler makes of our kernels and of the yardsticks.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "tests/emulator/instruction.hpp"

namespace lockstep::emulator {

using Opcodes = std::map<std::string, Execute, std::less<>>;

const Opcodes& opcodes();

void add_scalar_opcodes(Opcodes& table);
void add_vector_opcodes(Opcodes& table);
void add_memory_opcodes(Opcodes& table);

// The ISA's names for its types.
using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using f16 = _Float16;
using f32 = float;
using f64 = double;

constexpr u32 reversed(u32 bits) {
  u32 result = 0;
  for (int i = 0; i < 32; ++i) result |= (bits >> i & 1U) << (31 - i);
  return result;
}

/// Most table entries are lambdas, whose parameters give the types of the instruction's sources.
template <typename Lambda>
struct SourcesOf : SourcesOf<decltype(&Lambda::operator())> {};
template <typename Lambda, typename Result, typename... Sources>
struct SourcesOf<Result (Lambda::*)(Sources...) const> {
  /// Calls `use` with the result of read(Source{}, i) for each source i.
  static auto apply(auto read, auto use) {
    return [&]<std::size_t... kNumbers>(std::index_sequence<kNumbers...>) {
      return use(read(Sources{}, kNumbers)...);
    }(std::index_sequence_for<Sources...>{});
  }
};

}  // namespace lockstep::emulator
