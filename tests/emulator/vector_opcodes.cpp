// Arithmetic in each lane. Floating point rounds to nearest even and keeps denormals, which is the
// mode that the kernels ask for and the host's too.
#include <algorithm>
#include <cmath>
#include <functional>

#include "base/error.hpp"
#include "tests/emulator/lanes.hpp"

namespace lockstep::emulator {
namespace {

/// A source that is one bit of a scalar mask, such as a carry.
struct Bit {
  bool set = false;
};
/// A source that is the lane's own number.
struct LaneNumber {
  u32 value = 0;
};
/// A result with a carry, which goes to the mask in the second operand.
template <typename T>
struct WithCarry {
  T value;
  bool carry;
};

WithCarry<u32> with_carry(u64 wide) { return {static_cast<u32>(wide), wide >> 32U != 0}; }

template <typename T>
Lanes<T> read_source(const Wave& wave, const Instruction& in, std::size_t operand) {
  Lanes<T> lanes;
  if constexpr (std::is_same_v<T, Bit>) {
    const u64 mask = wave.scalar<u64>(in.operands[operand]);
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane].set = (mask >> lane & 1U) != 0;
  } else if constexpr (std::is_same_v<T, LaneNumber>) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane].value = lane;
  } else {
    lanes = read_lanes<T>(wave, in.operands[operand]);
  }
  return lanes;
}

/// The sources are the operands from kFirst on. A lambda that returns a bool writes a mask.
template <std::size_t kFirst = 1, typename Lambda>
Execute vector(Lambda /*lambda*/) {
  return [](Wave& wave, const Instruction& in) {
    const auto read = [&]<typename T>(T, std::size_t i) {
      return read_source<T>(wave, in, kFirst + i);
    };
    SourcesOf<Lambda>::apply(read, [&](const auto&... sources) {
      const auto in_lane = [&](int lane) { return Lambda{}(sources[lane]...); };
      using Result = decltype(in_lane(0));
      if constexpr (std::is_same_v<Result, bool>) {
        wave.set_scalar(in.operands[0], mask_where(wave, in_lane));
      } else if constexpr (requires { Result::carry; }) {
        Lanes<decltype(Result::value)> values;
        for (int lane = 0; lane < kLanes; ++lane) values[lane] = in_lane(lane).value;
        write_lanes(wave, in, values);
        wave.set_scalar(in.operands[1],
                        mask_where(wave, [&](int lane) { return in_lane(lane).carry; }));
      } else {
        Lanes<Result> values;
        for (int lane = 0; lane < kLanes; ++lane) values[lane] = in_lane(lane);
        write_lanes(wave, in, values);
      }
    });
  };
}

Execute carrying(auto lambda) { return vector<2>(lambda); }
/// The destination is the first source.
Execute accumulating(auto lambda) { return vector<0>(lambda); }

/// One half of each lane of a packed source.
template <typename T>
Lanes<T> read_half(const Wave& wave, const Instruction& in, std::size_t source, u32 selects,
                   u32 negates) {
  Operand half = in.operands[1 + source];
  half.negated = half.negated || (negates >> source & 1U) != 0;
  // To packed integers, a floating-point constant is the bits of a float.
  if (std::is_same_v<T, u16> && half.kind == Operand::Kind::real) {
    half = {.kind = Operand::Kind::integer,
            .value = std::bit_cast<u32>(static_cast<f32>(half.real))};
  }
  if ((selects >> source & 1U) == 0) return read_lanes<T>(wave, half);
  if (half.count == 0 && sizeof(T) == 4)
    throw Failure("the high half of a constant, which is not documented");
  if (sizeof(T) == 4) {
    ++half.first;
  } else {
    half.shift = half.width = 16;
    if (half.count == 0)
      half = {.kind = Operand::Kind::integer,
              .value = half.value >> 16U & 0xffff,
              .negated = half.negated};
  }
  return read_lanes<T>(wave, half);
}

template <typename T>
void write_halves(Wave& wave, const Instruction& in, const Lanes<T>& low, const Lanes<T>& high) {
  Lanes<std::conditional_t<sizeof(T) == 4, u64, u32>> both;
  for (int lane = 0; lane < kLanes; ++lane) {
    both[lane] =
        std::bit_cast<typename decltype(both)::value_type>(std::array{low[lane], high[lane]});
  }
  write_bits(wave, in, both);
}

/// The same operation on both halves of a register, or of a pair of them.
template <typename Lambda>
Execute packed(Lambda /*lambda*/) {
  return [](Wave& wave, const Instruction& in) {
    const auto half = [&](u32 selects, u32 negates) {
      const auto read = [&]<typename T>(T, std::size_t i) {
        return read_half<T>(wave, in, i, selects, negates);
      };
      return SourcesOf<Lambda>::apply(read, [](const auto&... sources) {
        Lanes<decltype(Lambda{}(sources[0]...))> values;
        for (int lane = 0; lane < kLanes; ++lane) values[lane] = Lambda{}(sources[lane]...);
        return values;
      });
    };
    write_halves(wave, in, half(in.op_sel, in.neg_lo), half(in.op_sel_hi, in.neg_hi));
  };
}

void move_packed(Wave& wave, const Instruction& in) {
  write_halves(wave, in, read_half<u32>(wave, in, 0, in.op_sel, 0),
               read_half<u32>(wave, in, 1, in.op_sel, 0));
}

/// Sources that op_sel_hi marks are halves, and the others floats. The rest of the register stays.
template <int kShift>
void fma_mix_to_half(Wave& wave, const Instruction& in) {
  const u32 halves = in.text.find("op_sel_hi") == std::string::npos ? 0 : in.op_sel_hi;
  std::array<Lanes<f32>, 3> sources;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    sources[i] = read_lanes<f32>(wave, in.operands[1 + i]);
    if ((halves >> i & 1U) != 0)
      std::ranges::copy(read_half<f16>(wave, in, i, in.op_sel, 0), sources[i].begin());
  }
  Lanes<u32> bits = read_lanes<u32>(wave, in.operands[0]);
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto half =
        static_cast<f16>(std::fma(sources[0][lane], sources[1][lane], sources[2][lane]));
    bits[lane] = (bits[lane] & ~(0xffffU << kShift)) | u32{std::bit_cast<u16>(half)} << kShift;
  }
  write_bits(wave, in, bits);
}

/// Bit 4a + 2b + c of the truth table is the result for the bits a, b and c.
template <typename T>
void three_input_logic(Wave& wave, const Instruction& in) {
  if (in.op_sel != 0) throw Failure("unknown modifier op_sel");
  const Lanes<T> a = read_lanes<T>(wave, in.operands[1]);
  const Lanes<T> b = read_lanes<T>(wave, in.operands[2]);
  const Lanes<T> c = read_lanes<T>(wave, in.operands[3]);
  Lanes<T> result{};
  for (u32 row = 0; row < 8; ++row) {
    if ((in.truth_table >> row & 1U) == 0) continue;
    const auto flip = [&](u32 bit) { return static_cast<T>((row & bit) != 0 ? 0 : ~0); };
    for (int i = 0; i < kLanes; ++i)
      result[i] |= static_cast<T>((a[i] ^ flip(4)) & (b[i] ^ flip(2)) & (c[i] ^ flip(1)));
  }
  write_lanes(wave, in, result);
}

u32 permute_bytes(u32 high, u32 low, u32 selectors) {
  const u64 bytes = u64{high} << 32U | low;
  u32 result = 0;
  for (u32 shift = 0; shift < 32; shift += 8) {
    const u32 pick = selectors >> shift & 0xffU;
    const bool ones =
        pick > 12 || (pick >= 8 && pick < 12 && (bytes >> (16 * (pick - 8) + 15) & 1U) != 0);
    result |= (pick < 8 ? static_cast<u8>(bytes >> 8 * pick) : ones ? 0xffU : 0) << shift;
  }
  return result;
}

u32 rounded_to_bfloat16(f32 value) {
  const auto bits = std::bit_cast<u32>(value);
  return std::isnan(value) ? bits >> 16U | 0x40U : (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
}

/// Division scales operands near the ends of the range, and mends special values afterwards. The
/// kernels only divide 1 by a count of ranks, which needs neither.
template <typename T>
void require_unscaled(T value) {
  if (std::abs(value) > 0x1p-40 && std::abs(value) < 0x1p40) return;
  throw Failure("a division with {}, which would have to be scaled", value);
}

template <typename T>
void add_division(Opcodes& table, const std::string& type) {
  table["v_div_scale_" + type] = carrying([](T a, T, T) { return WithCarry<T>{a, false}; });
  table["v_div_fmas_" + type] = vector([](T a, T b, T c) { return std::fma(a, b, c); });
  table["v_div_fixup_" + type] = [](Wave& wave, const Instruction& in) {
    for (const int source : {2, 3}) {
      const Lanes<T> values = read_lanes<T>(wave, in.operands[source]);
      for_each_lane(wave.exec(), [&](int lane) { require_unscaled(values[lane]); });
    }
    write_lanes(wave, in, read_lanes<T>(wave, in.operands[1]));
  };
  // The hardware's reciprocal may be one place off, and the code that uses it allows for that.
  table["v_rcp_" + type] = vector([](T a) { return 1 / a; });
  table["v_fma_" + type] = table["v_div_fmas_" + type];
  table["v_fmac_" + type] = accumulating([](T c, T a, T b) { return std::fma(a, b, c); });
}

i32 low_24(i32 value) { return value << 8U >> 8U; }
u32 low_24(u32 value) { return value & 0xffffffU; }
u32 bits_below(u32 mask, i32 count) {
  return std::popcount(mask & static_cast<u32>((u64{1} << std::clamp(count, 0, 32)) - 1));
}

void add_bitwise(Opcodes& table) {
  table.insert({
      {"v_mov_b32", vector([](u32 a) { return a; })},
      {"v_mov_b64", vector([](u64 a) { return a; })},
      {"v_pk_mov_b32", move_packed},
      {"v_cndmask_b32", vector([](u32 a, u32 b, Bit c) { return c.set ? b : a; })},
      {"v_not_b32", vector([](u32 a) { return ~a; })},
      {"v_and_b32", vector([](u32 a, u32 b) { return a & b; })},
      {"v_or_b32", vector([](u32 a, u32 b) { return a | b; })},
      {"v_xor_b32", vector([](u32 a, u32 b) { return a ^ b; })},
      {"v_xnor_b32", vector([](u32 a, u32 b) { return ~(a ^ b); })},
      {"v_or3_b32", vector([](u32 a, u32 b, u32 c) { return a | b | c; })},
      {"v_and_or_b32", vector([](u32 a, u32 b, u32 c) { return (a & b) | c; })},
      {"v_bfi_b32", vector([](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); })},
      {"v_bitop3_b32", three_input_logic<u32>},
      {"v_bitop3_b16", three_input_logic<u16>},
      {"v_lshlrev_b16", vector([](u16 n, u16 a) { return static_cast<u16>(a << n % 16); })},
      {"v_lshrrev_b16", vector([](u16 n, u16 a) { return static_cast<u16>(a >> n % 16); })},
      {"v_ashrrev_i16", vector([](u16 n, i16 a) { return static_cast<i16>(a >> n % 16); })},
      {"v_lshlrev_b32", vector([](u32 n, u32 a) { return a << n % 32; })},
      {"v_lshrrev_b32", vector([](u32 n, u32 a) { return a >> n % 32; })},
      {"v_ashrrev_i32", vector([](u32 n, i32 a) { return a >> n % 32; })},
      {"v_lshlrev_b64", vector([](u32 n, u64 a) { return a << n % 64; })},
      {"v_lshrrev_b64", vector([](u32 n, u64 a) { return a >> n % 64; })},
      {"v_ashrrev_i64", vector([](u32 n, i64 a) { return a >> n % 64; })},
      {"v_lshl_or_b32", vector([](u32 a, u32 n, u32 c) { return a << n % 32 | c; })},
      {"v_alignbit_b32",
       vector([](u32 a, u32 b, u32 n) { return static_cast<u32>((u64{a} << 32U | b) >> n % 32); })},
      {"v_perm_b32", vector([](u32 a, u32 b, u32 c) { return permute_bytes(a, b, c); })},
      {"v_bfe_u32",
       vector([](u32 a, u32 at, u32 n) { return a >> at % 32 & ((1U << n % 32) - 1); })},
      {"v_bfe_i32", vector([](i32 a, u32 at, u32 n) {
         return n % 32 == 0 ? 0 : a >> at % 32 << (32 - n % 32) >> (32 - n % 32);
       })},
      {"v_bfrev_b32", vector([](u32 a) { return reversed(a); })},
      {"v_ffbl_b32", vector([](u32 a) { return a == 0 ? -1 : std::countr_zero(a); })},
      {"v_mbcnt_lo_u32_b32", vector([](u32 a, u32 b, LaneNumber n) {
         return b + bits_below(a, static_cast<i32>(n.value));
       })},
      {"v_mbcnt_hi_u32_b32", vector([](u32 a, u32 b, LaneNumber n) {
         return b + bits_below(a, static_cast<i32>(n.value) - 32);
       })},
  });
}

void add_integer(Opcodes& table) {
  table.insert({
      {"v_add_u16", vector([](u16 a, u16 b) { return static_cast<u16>(a + b); })},
      {"v_sub_u16", vector([](u16 a, u16 b) { return static_cast<u16>(a - b); })},
      {"v_mul_lo_u16", vector([](u16 a, u16 b) { return static_cast<u16>(u32{a} * b); })},
      {"v_pk_add_u16", packed([](u16 a, u16 b) { return static_cast<u16>(a + b); })},
      {"v_pk_max_u16", packed([](u16 a, u16 b) { return std::max(a, b); })},
      {"v_add_u32", vector([](u32 a, u32 b) { return a + b; })},
      {"v_sub_u32", vector([](u32 a, u32 b) { return a - b; })},
      {"v_sub_u32 clamp", vector([](u32 a, u32 b) { return a - std::min(a, b); })},
      {"v_subrev_u32", vector([](u32 a, u32 b) { return b - a; })},
      {"v_add3_u32", vector([](u32 a, u32 b, u32 c) { return a + b + c; })},
      {"v_xad_u32", vector([](u32 a, u32 b, u32 c) { return (a ^ b) + c; })},
      {"v_add_lshl_u32", vector([](u32 a, u32 b, u32 n) { return (a + b) << n % 32; })},
      {"v_lshl_add_u32", vector([](u32 a, u32 n, u32 c) { return (a << n % 32) + c; })},
      {"v_lshl_add_u64", vector([](u64 a, u32 n, u64 c) { return (a << n % 8) + c; })},
      {"v_add_co_u32", carrying([](u32 a, u32 b) { return with_carry(u64{a} + b); })},
      {"v_sub_co_u32", carrying([](u32 a, u32 b) { return with_carry(u64{a} - b); })},
      {"v_subrev_co_u32", carrying([](u32 a, u32 b) { return with_carry(u64{b} - a); })},
      {"v_addc_co_u32",
       carrying([](u32 a, u32 b, Bit c) { return with_carry(u64{a} + b + c.set); })},
      {"v_subb_co_u32",
       carrying([](u32 a, u32 b, Bit c) { return with_carry(u64{a} - b - c.set); })},
      {"v_subbrev_co_u32",
       carrying([](u32 a, u32 b, Bit c) { return with_carry(u64{b} - a - c.set); })},
      {"v_min_u32", vector([](u32 a, u32 b) { return std::min(a, b); })},
      {"v_max_u32", vector([](u32 a, u32 b) { return std::max(a, b); })},
      {"v_min_i32", vector([](i32 a, i32 b) { return std::min(a, b); })},
      {"v_max_i32", vector([](i32 a, i32 b) { return std::max(a, b); })},
      {"v_min3_u32", vector([](u32 a, u32 b, u32 c) { return std::min({a, b, c}); })},
      {"v_max3_u32", vector([](u32 a, u32 b, u32 c) { return std::max({a, b, c}); })},
      {"v_mul_lo_u32", vector([](u32 a, u32 b) { return a * b; })},
      {"v_mul_hi_u32", vector([](u32 a, u32 b) { return static_cast<u32>(u64{a} * b >> 32U); })},
      {"v_mul_u32_u24", vector([](u32 a, u32 b) { return low_24(a) * low_24(b); })},
      {"v_mad_u32_u24", vector([](u32 a, u32 b, u32 c) { return low_24(a) * low_24(b) + c; })},
      {"v_mul_i32_i24",
       vector([](i32 a, i32 b) { return static_cast<u32>(i64{low_24(a)} * low_24(b)); })},
      {"v_mad_i32_i24", vector([](i32 a, i32 b, u32 c) {
         return static_cast<u32>(i64{low_24(a)} * low_24(b) + c);
       })},
      {"v_mad_u64_u32", carrying([](u32 a, u32 b, u64 c) {
         return WithCarry<u64>{u64{a} * b + c, u64{a} * b + c < c};
       })},
      {"v_mad_i64_i32", carrying([](i32 a, i32 b, i64 c) {
         const __int128 sum = __int128{a} * b + c;
         return WithCarry<i64>{static_cast<i64>(sum), sum < 0};
       })},
  });
}

void add_floating_point(Opcodes& table) {
  table.insert({
      {"v_add_f16", vector([](f16 a, f16 b) { return static_cast<f16>(f64{a} + b); })},
      {"v_mul_f16", vector([](f16 a, f16 b) { return static_cast<f16>(f64{a} * b); })},
      {"v_pk_add_f16", packed([](f16 a, f16 b) { return static_cast<f16>(f64{a} + b); })},
      {"v_add_f32", vector([](f32 a, f32 b) { return a + b; })},
      {"v_sub_f32", vector([](f32 a, f32 b) { return a - b; })},
      {"v_mul_f32", vector([](f32 a, f32 b) { return a * b; })},
      {"v_pk_add_f32", packed([](f32 a, f32 b) { return a + b; })},
      {"v_pk_mul_f32", packed([](f32 a, f32 b) { return a * b; })},
      {"v_fmamk_f32", vector([](f32 a, f32 b, f32 c) { return std::fma(a, b, c); })},
      {"v_fma_mixlo_f16", fma_mix_to_half<0>},
      {"v_fma_mixhi_f16", fma_mix_to_half<16>},
      {"v_trunc_f32", vector([](f32 a) { return std::trunc(a); })},
      {"v_rcp_iflag_f32", vector([](f32 a) { return 1 / a; })},
      {"v_add_f64", vector([](f64 a, f64 b) { return a + b; })},
      {"v_mul_f64", vector([](f64 a, f64 b) { return a * b; })},
      {"v_cvt_f16_f32", vector([](f32 a) { return static_cast<f16>(a); })},
      {"v_cvt_f32_f16", vector([](f16 a) { return static_cast<f32>(a); })},
      {"v_cvt_f32_i32", vector([](i32 a) { return static_cast<f32>(a); })},
      {"v_cvt_f64_i32", vector([](i32 a) { return static_cast<f64>(a); })},
      {"v_cvt_f32_u32", vector([](u32 a) { return static_cast<f32>(a); })},
      {"v_cvt_u32_f32",
       vector([](f32 a) { return a > 0 ? static_cast<u32>(std::min<f64>(a, ~0U)) : 0; })},
      {"v_cvt_pk_bf16_f32",
       vector([](f32 a, f32 b) { return rounded_to_bfloat16(a) | rounded_to_bfloat16(b) << 16U; })},
  });
}

/// The comparisons of one type. They differ only in the outcomes for which they hold: less, equal,
/// greater and unordered are the bits 0 to 3.
template <typename T>
[[gnu::noinline]] void compare(Wave& wave, const Instruction& in, u32 outcomes) {
  const Lanes<T> a = read_lanes<T>(wave, in.operands[1]);
  const Lanes<T> b = read_lanes<T>(wave, in.operands[2]);
  wave.set_scalar(
      in.operands[0], mask_where(wave, [&](int i) {
        return (outcomes & (a[i] < b[i] ? 1U : a[i] == b[i] ? 2U : a[i] > b[i] ? 4U : 8U)) != 0;
      }));
}

template <typename T, u32 kOutcomes>
void comparison(Wave& wave, const Instruction& in) {
  compare<T>(wave, in, kOutcomes);
}

template <typename T>
void add_comparisons(Opcodes& table, const std::string& type) {
  static constexpr std::array kNames{"f", "lt",  "eq",  "le",  "gt",  "lg",  "ge",  "o",
                                     "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"};
  [&]<u32... kOutcomes>(std::integer_sequence<u32, kOutcomes...>) {
    ((table["v_cmp_" + std::string(kNames[kOutcomes]) + "_" + type] = comparison<T, kOutcomes>),
     ...);
  }(std::make_integer_sequence<u32, kNames.size()>{});
  table["v_cmp_ne_" + type] = table["v_cmp_lg_" + type];
}

void add_lane_moves(Opcodes& table) {
  table["v_readfirstlane_b32"] = [](Wave& wave, const Instruction& in) {
    const int lane = std::countr_zero(wave.exec()) % kLanes;
    wave.set_scalar(in.operands[0], wave.vectors.at(in.operands[1].first)[lane]);
  };
  table["v_readlane_b32"] = [](Wave& wave, const Instruction& in) {
    const u32 lane = wave.scalar<u32>(in.operands[2]) % kLanes;
    wave.set_scalar(in.operands[0], wave.vectors.at(in.operands[1].first)[lane]);
  };
  table["v_writelane_b32"] = [](Wave& wave, const Instruction& in) {
    const u32 lane = wave.scalar<u32>(in.operands[2]) % kLanes;
    wave.vectors.at(in.operands[0].first)[lane] = wave.scalar<u32>(in.operands[1]);
  };
}

}  // namespace

void add_vector_opcodes(Opcodes& table) {
  add_bitwise(table);
  add_integer(table);
  add_floating_point(table);
  add_division<f32>(table, "f32");
  add_division<f64>(table, "f64");
  add_lane_moves(table);
  add_comparisons<u16>(table, "u16");
  add_comparisons<i16>(table, "i16");
  add_comparisons<u32>(table, "u32");
  add_comparisons<i32>(table, "i32");
  add_comparisons<u64>(table, "u64");
  add_comparisons<i64>(table, "i64");
  add_comparisons<f16>(table, "f16");
  add_comparisons<f32>(table, "f32");
  add_comparisons<f64>(table, "f64");
}

}  // namespace lockstep::emulator
