// Instructions that run once for a wave: scalar arithmetic, branches, waits and barriers.
#include <algorithm>
#include <functional>

#include "tests/emulator/wave.hpp"

namespace lockstep::emulator {
namespace {

/// A result, and the condition code that goes with it.
template <typename T>
struct Flagged {
  T value;
  bool scc;
};

template <typename T>
Flagged<T> nonzero(T value) {
  return {value, value != 0};
}

/// Of an unsigned sum or difference that was worked out in 64 bits.
Flagged<u32> carried(u64 wide) { return {static_cast<u32>(wide), wide >> 32U != 0}; }
Flagged<i32> overflowed(i64 wide) {
  return {static_cast<i32>(wide), wide != static_cast<i32>(wide)};
}

/// A source that is the condition code.
struct Scc {
  bool set = false;
};
/// A source that is a signed 16-bit immediate.
struct Short {
  i32 value = 0;
};

/// The sources are the operands from kFirst on. A lambda that returns a bool sets only SCC.
template <std::size_t kFirst, typename Lambda>
Execute scalar_from(Lambda /*lambda*/) {
  return [](Wave& wave, const Instruction& in) {
    const auto read = [&]<typename T>(T, std::size_t i) {
      if constexpr (std::is_same_v<T, Scc>) {
        return Scc{wave.scc};
      } else if constexpr (std::is_same_v<T, Short>) {
        return Short{static_cast<i16>(in.operands[kFirst + i].value)};
      } else {
        return wave.scalar<T>(in.operands[kFirst + i]);
      }
    };
    const auto result = SourcesOf<Lambda>::apply(read, Lambda{});
    if constexpr (std::is_same_v<decltype(result), const bool>) {
      wave.scc = result;
    } else if constexpr (requires { result.scc; }) {
      wave.set_scalar(in.operands[0], result.value);
      wave.scc = result.scc;
    } else {
      wave.set_scalar(in.operands[0], result);
    }
  };
}

Execute scalar(auto lambda) { return scalar_from<1>(lambda); }
/// The first operand is a source too.
Execute scalar_in_place(auto lambda) { return scalar_from<0>(lambda); }

template <typename Logic>
void add_logic(Opcodes& table, const std::string& name, Logic /*logic*/) {
  table["s_" + name + "_b32"] = scalar([](u32 a, u32 b) { return nonzero<u32>(Logic{}(a, b)); });
  table["s_" + name + "_b64"] = scalar([](u64 a, u64 b) { return nonzero<u64>(Logic{}(a, b)); });
  table["s_" + name + "_saveexec_b64"] = [](Wave& wave, const Instruction& in) {
    const u64 before = wave.exec();
    wave.set_pair(kExec, Logic{}(wave.scalar<u64>(in.operands[1]), before));
    wave.set_scalar(in.operands[0], before);
    wave.scc = wave.exec() != 0;
  };
}

template <typename Relation>
void add_scalar_comparison(Opcodes& table, const std::string& name) {
  table["s_cmp_" + name + "_i32"] = scalar_in_place([](i32 a, i32 b) { return Relation{}(a, b); });
  table["s_cmp_" + name + "_u32"] = scalar_in_place([](u32 a, u32 b) { return Relation{}(a, b); });
  table["s_cmp_" + name + "_u64"] = scalar_in_place([](u64 a, u64 b) { return Relation{}(a, b); });
  table["s_cmpk_" + name + "_u32"] = scalar_in_place([](u32 a, u32 b) { return Relation{}(a, b); });
  table["s_cmpk_" + name + "_i32"] =
      scalar_in_place([](i32 a, Short b) { return Relation{}(a, b.value); });
}

/// The field's offset is in the low bits of `where`, and its width from bit 16 on.
template <typename T>
Flagged<T> bit_field(T value, u32 where) {
  constexpr u32 kBits = 8 * sizeof(T);
  const u32 width = std::min(where >> 16U & 127U, kBits - where % kBits);
  if (width == 0) return {0, false};
  const auto at_top =
      static_cast<T>(static_cast<BitsOf<T>>(value) << (kBits - width - where % kBits));
  return nonzero<T>(at_top >> (kBits - width));
}

template <u32 kShift>
Execute shift_and_add() {
  return scalar([](u32 a, u32 b) { return carried((u64{a} << kShift) + b); });
}

void add_scalar_arithmetic(Opcodes& table) {
  table.insert({
      {"s_mov_b32", scalar([](u32 a) { return a; })},
      {"s_mov_b64", scalar([](u64 a) { return a; })},
      {"s_movk_i32", scalar([](Short a) { return a.value; })},
      {"s_cselect_b32", scalar([](u32 a, u32 b, Scc c) { return c.set ? a : b; })},
      {"s_cselect_b64", scalar([](u64 a, u64 b, Scc c) { return c.set ? a : b; })},
      {"s_add_u32", scalar([](u32 a, u32 b) { return carried(u64{a} + b); })},
      {"s_sub_u32", scalar([](u32 a, u32 b) { return carried(u64{a} - b); })},
      {"s_addc_u32", scalar([](u32 a, u32 b, Scc c) { return carried(u64{a} + b + c.set); })},
      {"s_subb_u32", scalar([](u32 a, u32 b, Scc c) { return carried(u64{a} - b - c.set); })},
      {"s_add_i32", scalar([](i32 a, i32 b) { return overflowed(i64{a} + b); })},
      {"s_sub_i32", scalar([](i32 a, i32 b) { return overflowed(i64{a} - b); })},
      {"s_addk_i32", scalar_in_place([](i32 a, Short b) { return overflowed(i64{a} + b.value); })},
      {"s_mul_i32", scalar([](u32 a, u32 b) { return a * b; })},
      {"s_mulk_i32", scalar_in_place([](u32 a, Short b) { return a * b.value; })},
      {"s_mul_hi_u32", scalar([](u32 a, u32 b) { return static_cast<u32>(u64{a} * b >> 32U); })},
      {"s_mul_hi_i32", scalar([](i32 a, i32 b) { return static_cast<i32>(i64{a} * b >> 32U); })},
      {"s_min_u32", scalar([](u32 a, u32 b) { return Flagged<u32>{std::min(a, b), a < b}; })},
      {"s_min_i32", scalar([](i32 a, i32 b) { return Flagged<i32>{std::min(a, b), a < b}; })},
      {"s_max_u32", scalar([](u32 a, u32 b) { return Flagged<u32>{std::max(a, b), a >= b}; })},
      {"s_max_i32", scalar([](i32 a, i32 b) { return Flagged<i32>{std::max(a, b), a >= b}; })},
      {"s_abs_i32", scalar([](i32 a) { return nonzero(static_cast<u32>(std::abs(i64{a}))); })},
      {"s_lshl_b32", scalar([](u32 a, u32 n) { return nonzero(a << n % 32); })},
      {"s_lshl1_add_u32", shift_and_add<1>()},
      {"s_lshl2_add_u32", shift_and_add<2>()},
      {"s_lshl3_add_u32", shift_and_add<3>()},
      {"s_lshl4_add_u32", shift_and_add<4>()},
      {"s_lshl_b64", scalar([](u64 a, u32 n) { return nonzero(a << n % 64); })},
      {"s_lshr_b32", scalar([](u32 a, u32 n) { return nonzero(a >> n % 32); })},
      {"s_lshr_b64", scalar([](u64 a, u32 n) { return nonzero(a >> n % 64); })},
      {"s_ashr_i32", scalar([](i32 a, u32 n) { return nonzero(a >> n % 32); })},
      {"s_ashr_i64", scalar([](i64 a, u32 n) { return nonzero(a >> n % 64); })},
      {"s_bfe_u32", scalar([](u32 a, u32 where) { return bit_field(a, where); })},
      {"s_bfe_i32", scalar([](i32 a, u32 where) { return bit_field(a, where); })},
      {"s_bfe_u64", scalar([](u64 a, u32 where) { return bit_field(a, where); })},
      {"s_bfe_i64", scalar([](i64 a, u32 where) { return bit_field(a, where); })},
      {"s_not_b32", scalar([](u32 a) { return nonzero(~a); })},
      {"s_not_b64", scalar([](u64 a) { return nonzero(~a); })},
      {"s_brev_b32", scalar([](u32 a) { return reversed(a); })},
      {"s_bcnt1_i32_b64", scalar([](u64 a) { return nonzero(std::popcount(a)); })},
      {"s_ff1_i32_b32", scalar([](u32 a) { return a == 0 ? -1 : std::countr_zero(a); })},
      {"s_ff1_i32_b64", scalar([](u64 a) { return a == 0 ? -1 : std::countr_zero(a); })},
      {"s_sext_i32_i16", scalar([](i16 a) { return i32{a}; })},
      {"s_pack_ll_b32_b16", scalar([](u32 a, u32 b) { return (a & 0xffffU) | b << 16U; })},
      {"s_bitset0_b32", scalar_in_place([](u32 a, u32 n) { return a & ~(1U << n % 32); })},
      {"s_bitset1_b32", scalar_in_place([](u32 a, u32 n) { return a | 1U << n % 32; })},
      {"s_bitcmp0_b32", scalar_in_place([](u32 a, u32 n) { return (a >> n % 32 & 1U) == 0; })},
      {"s_bitcmp1_b32", scalar_in_place([](u32 a, u32 n) { return (a >> n % 32 & 1U) != 0; })},
  });
}

template <typename Condition>
Execute branch_if(Condition /*condition*/) {
  return [](Wave& wave, const Instruction& in) {
    if (Condition{}(wave)) wave.pc += i64{4} * static_cast<i16>(in.operands[0].value);
  };
}

void wait_for_counts(Wave& wave, const Instruction& in) {
  if (wave.is_patient && wave.requests.would_land_stores(in.vmcnt)) {
    wave.pc = wave.last_pc;
    wave.state = Wave::State::stalled;
    return;
  }
  const auto [memory, lds, scalar] = wave.requests.wait(in.vmcnt, in.lgkmcnt);
  wave.clock.wait(memory, lds, scalar);
}

void end_program(Wave& wave, const Instruction& /*in*/) {
  wave.requests.wait(0, 0);
  wave.clock.end();
  wave.state = Wave::State::ended;
  wave.block.try_to_leave_barrier();
  Dispatch& dispatch = wave.block.dispatch;
  if (--dispatch.live_waves > 0) return;
  for (Cache& l2 : dispatch.l2_caches) l2.write_back();
}

void add_control(Opcodes& table) {
  table.insert({
      {"s_branch", branch_if([](const Wave&) { return true; })},
      {"s_cbranch_scc0", branch_if([](const Wave& wave) { return !wave.scc; })},
      {"s_cbranch_scc1", branch_if([](const Wave& wave) { return wave.scc; })},
      {"s_cbranch_vccz", branch_if([](const Wave& wave) { return wave.pair(kVcc) == 0; })},
      {"s_cbranch_vccnz", branch_if([](const Wave& wave) { return wave.pair(kVcc) != 0; })},
      {"s_cbranch_execz", branch_if([](const Wave& wave) { return wave.exec() == 0; })},
      {"s_cbranch_execnz", branch_if([](const Wave& wave) { return wave.exec() != 0; })},
      {"s_waitcnt", wait_for_counts},
      {"s_endpgm", end_program},
  });
  table["s_nop"] = [](Wave&, const Instruction&) {};
  table["s_getpc_b64"] = [](Wave& wave, const Instruction& in) {
    wave.set_scalar(in.operands[0], wave.pc);
  };
  table["s_setpc_b64"] = [](Wave& wave, const Instruction& in) {
    wave.pc = wave.scalar<u64>(in.operands[0]);
  };
  table["s_swappc_b64"] = [](Wave& wave, const Instruction& in) {
    wave.set_scalar(in.operands[0], std::exchange(wave.pc, wave.scalar<u64>(in.operands[1])));
  };
  table["s_sleep"] = [](Wave& wave, const Instruction&) {
    wave.state = Wave::State::asleep;
    wave.clock.sleep();
  };
  table["s_barrier"] = [](Wave& wave, const Instruction&) {
    wave.state = Wave::State::at_barrier;
    wave.block.try_to_leave_barrier();
  };
}

}  // namespace

void add_scalar_opcodes(Opcodes& table) {
  add_scalar_arithmetic(table);
  add_control(table);
  add_logic(table, "and", std::bit_and());
  add_logic(table, "or", std::bit_or());
  add_logic(table, "xor", std::bit_xor());
  add_logic(table, "andn2", [](auto a, auto b) { return a & ~b; });
  add_logic(table, "orn2", [](auto a, auto b) { return a | ~b; });
  add_logic(table, "nand", [](auto a, auto b) { return ~(a & b); });
  add_logic(table, "nor", [](auto a, auto b) { return ~(a | b); });
  add_logic(table, "xnor", [](auto a, auto b) { return ~(a ^ b); });
  add_scalar_comparison<std::equal_to<>>(table, "eq");
  add_scalar_comparison<std::not_equal_to<>>(table, "lg");
  add_scalar_comparison<std::less<>>(table, "lt");
  add_scalar_comparison<std::less_equal<>>(table, "le");
  add_scalar_comparison<std::greater<>>(table, "gt");
  add_scalar_comparison<std::greater_equal<>>(table, "ge");
}

}  // namespace lockstep::emulator
