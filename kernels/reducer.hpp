// Arithmetic on packs. Type and operator are run-time values, the same for a whole step, so one
// kernel serves them all: the sums that training uses are inline, and the rest are one call away.
//
// Devices differ in which NaN an operation gives. So that results have the same bits everywhere, a
// NaN result has all its bits set but the sign, as on NVIDIA.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/launch.hpp"
#include "kernels/pack.hpp"
#include "kernels/small_float.hpp"

namespace lockstep::kernels {

/// An element type whose arithmetic is done as it is stored. Integers wrap, so they add and
/// multiply as `Wrapping`.
template <typename T, typename Wrapping = T>
struct Native {
  using Stored = T;
  using Value = T;
  static constexpr bool kIsInteger = static_cast<T>(0.5) == 0;

  LOCKSTEP_INLINE T load(T stored) const { return stored; }
  LOCKSTEP_INLINE T store(T value) const {
    if constexpr (kIsInteger) {
      return value;
    } else {
      using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
      // NOLINTNEXTLINE(misc-redundant-expression): NaN
      return value != value ? bits_as<T>(~Bits{0} >> 1U) : value;
    }
  }
  LOCKSTEP_INLINE static T add(T a, T b) { return static_cast<T>(Wrapping(a) + Wrapping(b)); }
  LOCKSTEP_INLINE static T multiply(T a, T b) { return static_cast<T>(Wrapping(a) * Wrapping(b)); }
};

template <typename Code, typename Codec>
struct Widened {
  using Stored = Code;
  using Value = float;
  static constexpr bool kIsInteger = false;

  LOCKSTEP_INLINE explicit Widened(Codec with = {}) : codec(with) {}
  LOCKSTEP_INLINE float load(Code stored) const { return codec.decode(stored); }
  LOCKSTEP_INLINE Code store(float value) const { return static_cast<Code>(codec.encode(value)); }
  LOCKSTEP_INLINE static float add(float a, float b) { return a + b; }
  LOCKSTEP_INLINE static float multiply(float a, float b) { return a * b; }

  Codec codec;
};

/// Returns `use(element)`, where the element's type describes `type`.
template <typename Use>
LOCKSTEP_INLINE auto with_element(DataType type, bool fp8_fnuz, Use use) {
  switch (type) {
    case DataType::int8: return use(Native<std::int8_t, std::int32_t>{});
    case DataType::uint8: return use(Native<std::uint8_t, std::uint32_t>{});
    case DataType::int32: return use(Native<std::int32_t, std::uint32_t>{});
    case DataType::uint32: return use(Native<std::uint32_t>{});
    case DataType::int64: return use(Native<std::int64_t, std::uint64_t>{});
    case DataType::uint64: return use(Native<std::uint64_t>{});
    case DataType::float32: return use(Native<float>{});
    case DataType::float64: return use(Native<double>{});
    case DataType::float16: return use(Widened<std::uint16_t, Half>{});
    case DataType::bfloat16: return use(Widened<std::uint16_t, Bfloat16>{});
    default: return use(Widened<std::uint8_t, SmallFloat>(SmallFloat::fp8(type, fp8_fnuz)));
  }
}

template <typename Element, typename Bits, typename Function>
LOCKSTEP_INLINE Bits zip(const Element& element, Bits a, Bits b, Function function) {
  constexpr std::size_t kWidth = sizeof(typename Element::Stored);
  using Elements = Array<typename Element::Stored, sizeof(Bits) / kWidth>;
  auto left = bits_as<Elements>(a);
  const auto right = bits_as<Elements>(b);
  LOCKSTEP_UNROLL
  for (int i = 0; i < Elements::size(); ++i) {
    left[i] = element.store(function(element.load(left[i]), element.load(right[i])));
  }
  return bits_as<Bits>(left);
}

/// As `zip`, but a word at a time, or for wide elements two. That takes few registers, and those
/// of a function that is called are lost to its callers.
template <typename Element, typename Function>
LOCKSTEP_INLINE Pack zip_frugally(const Element& element, Pack a, Pack b, Function function) {
  if constexpr (sizeof(typename Element::Stored) == 8) {
    using Halves = Array<std::uint64_t, 2>;
    auto left = bits_as<Halves>(a);
    auto right = bits_as<Halves>(b);
    LOCKSTEP_NO_UNROLL
    for (int i = 0; i < Halves::size(); ++i) {
      left = {left[1], zip(element, left[0], right[0], function)};
      right[0] = right[1];
    }
    return bits_as<Pack>(left);
  } else {
    LOCKSTEP_NO_UNROLL
    for (int i = 0; i < Pack::size(); ++i) {
      a = {a[1], a[2], a[3], zip(element, a[0], b[0], function)};
      b = {b[1], b[2], b[3], b[0]};
    }
    return a;
  }
}

/// The inline sums. A chain of `add` may leave any NaN, and `finish` makes it the usual one.
struct FloatSum {
  LOCKSTEP_INLINE static Pack add(Pack a, Pack b) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < Pack::size(); ++i) {
      a[i] = bits_as<std::uint32_t>(bits_as<float>(a[i]) + bits_as<float>(b[i]));
    }
    return a;
  }
  LOCKSTEP_INLINE static Pack finish(Pack a) {
    return zip(Native<float>{}, a, a, [](float x, float) { return x; });
  }
};

/// Two to an instruction where the GPU can. Each sum is rounded once, which gives the same bits as
/// rounding a float's sum.
template <typename Codec>
struct PairSum {
  LOCKSTEP_INLINE static Pack add(Pack a, Pack b) {
    [[maybe_unused]] constexpr bool kIsHalf = std::is_same_v<Codec, Half>;
#ifdef __HIP__
    using Vector =
        std::conditional_t<kIsHalf, _Float16, __bf16> __attribute__((ext_vector_type(8)));
    return bits_as<Pack>(bits_as<Vector>(a) + bits_as<Vector>(b));
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    LOCKSTEP_UNROLL
    for (int i = 0; i < Pack::size(); ++i) {
      if constexpr (kIsHalf) {
        asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a[i]) : "r"(b[i]));
      } else {
        asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(a[i]) : "r"(b[i]));
      }
    }
    return a;
#else
    return zip(Widened<std::uint16_t, Codec>{}, a, b, [](float x, float y) { return x + y; });
#endif
  }

  /// A magnitude above infinity's carries into the sign's place, in both halves of a word at once.
  LOCKSTEP_INLINE static Pack finish(Pack a) {
    constexpr std::uint32_t kSigns = 0x8000'8000;
    LOCKSTEP_UNROLL
    for (int i = 0; i < Pack::size(); ++i) {
      const std::uint32_t nans =
          ((a[i] & ~kSigns) + (0x7fff - Codec::kInfinity) * 0x1'0001) & kSigns;
      a[i] = (a[i] | (nans - (nans >> 15U))) & ~nans;
    }
    return a;
  }
};

/// A minimum or maximum passes over a NaN.
LOCKSTEP_OUT_OF_LINE Pack combine(Pack a, Pack b, DataType type, Operator op, bool fp8_fnuz) {
  return with_element(type, fp8_fnuz, [=](auto element) {
    return zip_frugally(element, a, b, [=](auto x, auto y) {
      const bool replace = (op == Operator::max ? x < y : y < x) ||
                           x != x;  // NOLINT(misc-redundant-expression): NaN
      if (op == Operator::max || op == Operator::min) return replace ? y : x;
      return op == Operator::prod ? element.multiply(x, y) : element.add(x, y);
    });
  });
}

/// For an average, `operand` is the rank count; otherwise its low bytes are a factor.
LOCKSTEP_OUT_OF_LINE Pack rescale(Pack a, std::uint64_t operand, DataType type, Operator op,
                                  bool fp8_fnuz) {
  return with_element(type, fp8_fnuz, [=](auto element) {
    using Element = decltype(element);
    using Value = typename Element::Value;
    using Operands = Array<typename Element::Stored, 8 / sizeof(typename Element::Stored)>;
    const auto ranks = static_cast<std::int32_t>(operand);
    Value factor = element.load(bits_as<Operands>(operand)[0]);
    if (op == Operator::avg) {
      if constexpr (Element::kIsInteger) {
        return zip_frugally(element, a, a,
                            [=](Value x, Value) { return static_cast<Value>(x / ranks); });
      } else {
        factor = 1 / static_cast<Value>(ranks);
      }
    }
    return zip_frugally(element, a, a,
                        [=](Value x, Value) { return Element::multiply(x, factor); });
  });
}

constexpr bool is_integer(DataType type) { return type <= DataType::uint64; }

constexpr bool has_inline_sum(DataType type) {
  return type == DataType::float32 || type == DataType::float16 || type == DataType::bfloat16;
}

/// Calls `use(sum)` with the inline sum of a type that has one.
template <typename Use>
LOCKSTEP_INLINE void with_inline_sum(DataType type, Use use) {
  if (type == DataType::float32) {
    use(FloatSum{});
  } else if (type == DataType::bfloat16) {
    use(PairSum<Bfloat16>{});
  } else {
    use(PairSum<Half>{});
  }
}

/// Any other fold, in the form of the inline sums.
struct AnyFold {
  DataType type;
  Operator op;
  bool fp8_fnuz;

  LOCKSTEP_INLINE Pack add(Pack a, Pack b) const { return combine(a, b, type, op, fp8_fnuz); }
  LOCKSTEP_INLINE static Pack finish(Pack a) { return a; }
};

/// The arithmetic of one call.
class Reducer {
 public:
  template <typename Block>
  LOCKSTEP_INLINE Reducer(Block& block, int binding) {
    const Binding call = read_whole(block.launch().bindings[binding]);
    const Context context = read_whole(block.launch().context);
    const Signature& signature = call.signature;
    fold_ = {signature.type, reduces(signature.collective) ? signature.op : Operator::sum,
             context.fp8_fnuz};
    has_bias_ = call.bias != nullptr;
    operand_ = fold_.op == Operator::avg ? context.ranks : call.scalar;
    if (fold_.op != Operator::premulsum || !call.scalar_is_address) return;
    const Pack factor = Block::load_ragged(reinterpret_cast<const std::byte*>(call.scalar),
                                           static_cast<std::uint32_t>(size_of(fold_.type).count));
    operand_ = std::uint64_t{block.uniform(factor[1])} << 32U | block.uniform(factor[0]);
  }

  /// A copy for one use in a loop: see Block::pinned.
  template <typename Block>
  LOCKSTEP_INLINE Reducer pinned() const {
    Reducer copy = *this;
    copy.fold_.type = Block::pinned(fold_.type);
    copy.fold_.op = Block::pinned(fold_.op);
    return copy;
  }

  constexpr bool has_bias() const { return has_bias_; }
  constexpr DataType type() const { return fold_.type; }
  constexpr bool folds_inline() const {
    return has_inline_sum(fold_.type) && (fold_.op == Operator::sum || fold_.op >= Operator::avg);
  }

  /// Whether `rescaled` applies to what is read from an input, or to a finished result.
  constexpr bool rescales_inputs() const {
    return fold_.op == Operator::premulsum ||
           (fold_.op == Operator::avg && !is_integer(fold_.type));
  }
  constexpr bool rescales_results() const {
    return fold_.op == Operator::avg && is_integer(fold_.type);
  }

  LOCKSTEP_INLINE Pack rescaled(Pack pack) const {
    return rescale(pack, operand_, fold_.type, fold_.op, fold_.fp8_fnuz);
  }

  /// Calls `loop(fold)`, where fold.add(a, b) combines two packs and fold.finish(a) ends a chain of
  /// those. The choice is made outside the loop.
  template <typename Loop>
  LOCKSTEP_INLINE void with_fold(Loop loop) const {
    if (folds_inline()) {
      with_inline_sum(fold_.type, loop);
    } else {
      loop(fold_);
    }
  }

  /// As in RCCL, the call's operator joins a result and its bias.
  LOCKSTEP_INLINE Pack biased(Pack result, Pack bias) const { return fold_.add(result, bias); }

 private:
  std::uint64_t operand_;
  AnyFold fold_;
  bool has_bias_;
};

struct NoReducer {
  template <typename Block>
  constexpr NoReducer(Block& /*block*/, int /*binding*/) {}
};

template <bool kGeneral>
using ReducerIf = std::conditional_t<kGeneral, Reducer, NoReducer>;

}  // namespace lockstep::kernels
