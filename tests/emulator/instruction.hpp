// One gfx942 or gfx950 instruction, read from the text of LLVM's disassembler.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::emulator {

struct Wave;
struct Instruction;

inline constexpr int kScalarRegisters = 128;
inline constexpr int kVectorRegisters = 256;
/// Special registers, by their numbers among the scalar ones.
inline constexpr int kVcc = 106;
inline constexpr int kM0 = 124;
inline constexpr int kExec = 126;

/// Flat addresses whose high half is this one's are offsets into the thread block's LDS.
inline constexpr std::uint64_t kSharedBase = std::uint64_t{1} << 48U;

/// The scalar registers, then the vector ones.
using RegisterSet = std::bitset<kScalarRegisters + kVectorRegisters>;

struct Operand {
  enum class Kind : std::uint8_t { off, scalar, vector, integer, literal, real };

  Kind kind = Kind::off;
  int first = 0;  ///< register
  int count = 0;
  std::int64_t value = 0;  ///< of a small inline integer, or of a 32-bit literal
  double real = 0;         ///< of an inline floating-point constant
  bool negated = false;
  bool absolute = false;
  bool sign_extended = false;
  /// The bits of the register that are meant. Only SDWA instructions take fewer than all.
  int shift = 0;
  int width = 32;

  RegisterSet registers() const;
};

using Execute = void (*)(Wave&, const Instruction&);

struct Instruction {
  std::string text;
  std::uint64_t address = 0;  ///< in the code object
  std::uint32_t bytes = 0;
  Execute execute = nullptr;  ///< null until `decode` has run

  std::vector<Operand> operands;
  RegisterSet first_operand;  ///< what a load writes
  RegisterSet other_operands;

  std::int32_t offset = 0;
  std::array<std::uint32_t, 2> offsets{};  ///< of the LDS instructions that have two addresses
  bool offen = false;
  bool sc0 = false;
  bool sc1 = false;
  bool preserves_unused = false;  ///< SDWA: the destination's other bits stay
  /// Bit i is for source i of a packed instruction.
  std::uint32_t op_sel = 0;
  std::uint32_t op_sel_hi = 7;
  std::uint32_t neg_lo = 0;
  std::uint32_t neg_hi = 0;
  std::uint32_t truth_table = 0;  ///< of v_bitop3
  /// How many requests an s_waitcnt leaves outstanding.
  std::size_t vmcnt = 63;
  std::size_t lgkmcnt = 15;

  /// Fills in the rest from `text`. Throws Failure for an opcode, operand or modifier that the
  /// emulator does not know.
  void decode();
};

}  // namespace lockstep::emulator
