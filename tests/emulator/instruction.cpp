#include "tests/emulator/instruction.hpp"

#include <map>
#include <span>

#include "base/error.hpp"
#include "base/tokens.hpp"
#include "tests/emulator/opcodes.hpp"

namespace lockstep::emulator {
namespace {

int integer_in(std::string_view text) { return std::stoi(std::string(text), nullptr, 0); }

/// Takes `before` and `after` off `text`, if it has both.
bool unwrap(std::string_view& text, std::string_view before, std::string_view after = "") {
  if (!text.starts_with(before) || !text.ends_with(after)) return false;
  text = text.substr(before.size(), text.size() - before.size() - after.size());
  return true;
}

bool starts_with_digit(std::string_view text) {
  return text.find_first_of("0123456789") == (text.starts_with('-') ? 1 : 0);
}

Operand constant_in(std::string_view text) {
  if (mentions(text, ".")) return {.kind = Operand::Kind::real, .real = *number_in<double>(text)};
  const std::string digits(text);
  const auto value = static_cast<std::int64_t>(std::stoull(digits, nullptr, 0));
  return {.kind = mentions(text, "0x") ? Operand::Kind::literal : Operand::Kind::integer,
          .value = value};
}

Operand register_in(std::string_view text) {
  static const std::map<std::string_view, std::pair<int, int>> kSpecial{
      {"vcc", {kVcc, 2}},   {"vcc_lo", {kVcc, 1}},   {"vcc_hi", {kVcc + 1, 1}},   {"m0", {kM0, 1}},
      {"exec", {kExec, 2}}, {"exec_lo", {kExec, 1}}, {"exec_hi", {kExec + 1, 1}},
  };
  if (text == "off") return {};
  if (text == "src_shared_base") return {.kind = Operand::Kind::integer, .value = kSharedBase};
  if (const auto special = kSpecial.find(text); special != kSpecial.end()) {
    return {Operand::Kind::scalar, special->second.first, special->second.second};
  }
  std::string_view numbers = text.substr(1);
  unwrap(numbers, "[", "]");
  if (text.find_first_of("sv") != 0 || !starts_with_digit(numbers)) {
    throw Failure("unknown operand '{}'", text);
  }
  const Tokens ends = split_list(numbers, ':');
  return {text[0] == 's' ? Operand::Kind::scalar : Operand::Kind::vector, integer_in(ends.front()),
          integer_in(ends.back()) - integer_in(ends.front()) + 1};
}

Operand operand_in(std::string_view text) {
  unwrap(text, "lit(", ")");
  const bool negated = unwrap(text, "neg(", ")") || (!starts_with_digit(text) && unwrap(text, "-"));
  const bool absolute = unwrap(text, "|", "|");
  const bool sign_extended = unwrap(text, "sext(", ")");
  Operand operand = starts_with_digit(text) ? constant_in(text) : register_in(text);
  operand.negated = negated;
  operand.absolute = absolute;
  operand.sign_extended = sign_extended;
  return operand;
}

/// "[1,0,1]"
std::uint32_t bits_in(std::string_view list) {
  unwrap(list, "[", "]");
  std::uint32_t bits = 0;
  for (int bit = 0; const std::string_view item : split_list(list, ',')) {
    bits |= integer_in(item) << bit++;
  }
  return bits;
}

/// "BYTE_2", "WORD_1" or "DWORD"
void select_part(Operand& operand, std::string_view part) {
  if (part == "DWORD") return;
  operand.width = part.starts_with("BYTE") ? 8 : 16;
  operand.shift = operand.width * (part.back() - '0');
}

/// Returns false if the token is no modifier. Modifiers follow the operands.
bool take_modifier(Instruction& to, std::string_view token, bool has_two_sources) {
  const auto source = [&](int i) -> Operand& {
    return to.operands.at(to.operands.size() - (has_two_sources ? 2 : 1) + i);
  };
  const std::map<std::string_view, std::uint32_t*> lists{{"op_sel:", &to.op_sel},
                                                         {"op_sel_hi:", &to.op_sel_hi},
                                                         {"neg_lo:", &to.neg_lo},
                                                         {"neg_hi:", &to.neg_hi}};
  for (const auto& [name, bits] : lists) {
    if (unwrap(token, name)) return *bits = bits_in(token), true;
  }
  if (token == "sc0") return to.sc0 = true;
  if (token == "sc1") return to.sc1 = true;
  if (token == "offen") return to.offen = true;
  if (token == "dst_unused:UNUSED_PRESERVE") return to.preserves_unused = true;
  if (unwrap(token, "offset:")) return to.offset = integer_in(token), true;
  if (unwrap(token, "offset0:")) return to.offsets[0] = integer_in(token), true;
  if (unwrap(token, "offset1:")) return to.offsets[1] = integer_in(token), true;
  if (unwrap(token, "bitop3:")) return to.truth_table = integer_in(token), true;
  if (unwrap(token, "vmcnt(", ")")) return to.vmcnt = integer_in(token), true;
  if (unwrap(token, "lgkmcnt(", ")")) return to.lgkmcnt = integer_in(token), true;
  if (unwrap(token, "dst_sel:")) return select_part(to.operands.at(0), token), true;
  if (unwrap(token, "src0_sel:")) return select_part(source(0), token), true;
  if (unwrap(token, "src1_sel:")) return select_part(source(1), token), true;
  // `nt` is a hint to the caches, on which nothing may rely. No kernel exports anything.
  return token == "nt" || token == "dst_unused:UNUSED_PAD" || token.starts_with("expcnt(");
}

}  // namespace

RegisterSet Operand::registers() const {
  RegisterSet set;
  for (int i = 0; i < count; ++i)
    set.set(first + i + (kind == Kind::vector ? kScalarRegisters : 0));
  return set;
}

void Instruction::decode() {
  Tokens tokens = tokens_of(text);
  std::string_view opcode = tokens.front();
  for (const std::string_view encoding : {"_e32", "_e64", "_sdwa"}) unwrap(opcode, "", encoding);
  // A result that saturates makes another operation.
  const bool clamps = tokens.back() == "clamp";
  if (clamps) tokens.pop_back();
  const auto known = opcodes().find(std::string(opcode) + (clamps ? " clamp" : ""));
  if (known == opcodes().end()) throw Failure("unknown opcode {}", opcode);
  for (std::string_view token : std::span(tokens).subspan(1)) {
    unwrap(token, "", ",");
    if (take_modifier(*this, token, mentions(text, "src1_sel"))) continue;
    operands.push_back(operand_in(token));
    (operands.size() == 1 ? first_operand : other_operands) |= operands.back().registers();
  }
  execute = known->second;
}

const Opcodes& opcodes() {
  static const Opcodes all = [] {
    Opcodes table;
    add_scalar_opcodes(table);
    add_vector_opcodes(table);
    add_memory_opcodes(table);
    return table;
  }();
  return all;
}

}  // namespace lockstep::emulator
