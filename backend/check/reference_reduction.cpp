#include "backend/check/reference_reduction.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/hash.hpp"
#include "kernels/reducer.hpp"

namespace lockstep::check {
namespace {

/// The bits that the type holds exactly, capped at 24: test values need no more.
int precision_of(DataType type) {
  switch (type) {
    case DataType::fp8_e5m2: return 3;
    case DataType::fp8_e4m3: return 4;
    case DataType::int8:
    case DataType::uint8: return 6;
    case DataType::bfloat16: return 8;
    case DataType::float16: return 11;
    default: return 24;
  }
}

bool is_unsigned(DataType type) {
  return type == DataType::uint8 || type == DataType::uint32 || type == DataType::uint64;
}

/// A number below `limit`, from the high half of `bits`.
std::uint64_t below(std::uint64_t limit, std::uint64_t bits) {
  return (bits >> 32U) * limit >> 32U;
}

}  // namespace

ReferenceReduction::ReferenceReduction(const Pattern& pattern)
    : pattern_(pattern),
      op_(pattern.call.op),
      stream_(scramble(pattern.seed)),
      precision_(precision_of(pattern.call.type)),
      wraps_(kernels::is_integer(pattern.call.type) && op_ != Operator::avg) {
  for (int rank = 0; rank < pattern.ranks; ++rank) keys_.push_back(hash_of(stream_, rank) | 1U);
  // No partial sum may pass 2^precision, so in a large job the ranks take turns to give zero.
  const int room = (1 << precision_) / (op_ == Operator::premulsum ? 2 : 1);
  const bool orders = op_ == Operator::max || op_ == Operator::min;
  contributors_ = orders || wraps_ ? pattern.ranks : std::min(pattern.ranks, room / 2);
  if (op_ == Operator::prod && !wraps_) contributors_ = std::min(pattern.ranks, 6);
  largest_ = orders ? room : room / contributors_;
}

std::int64_t ReferenceReduction::term(std::uint64_t noise, int rank) const {
  const std::uint64_t bits = noise * keys_[rank];
  // Odd factors keep a product from wrapping to zero.
  if (wraps_) return static_cast<std::int64_t>((bits ^ bits >> 32U) | (op_ == Operator::prod));
  const bool contributes = contributors_ == pattern_.ranks ||
                           static_cast<int>((noise + rank) % pattern_.ranks) < contributors_;
  if (op_ == Operator::prod) {
    constexpr std::array kFactors{1, -1, 2, -2};
    return kFactors[below(contributes ? 4 : 2, bits)];
  }
  if (!contributes) return 0;
  if (op_ == Operator::avg) {
    // One sign for all ranks, so that the tolerance is a share of the result.
    const auto magnitude = static_cast<std::int64_t>(1 + below(largest_, bits));
    return noise % 2 == 0 || is_unsigned(pattern_.call.type) ? magnitude : -magnitude;
  }
  return static_cast<std::int64_t>(below(2 * largest_ + 1, bits) - largest_);
}

std::int64_t ReferenceReduction::factor(int rank) const {
  constexpr std::array kFactors{2, -1, -2, 1};
  return op_ == Operator::premulsum ? kFactors[(pattern_.seed + rank) % kFactors.size()] : 1;
}

template <typename Value>
Value ReferenceReduction::result(std::uint64_t noise) const {
  const auto ranks = pattern_.ranks;
  if (op_ == Operator::max || op_ == Operator::min) {
    auto best = static_cast<Value>(term(noise, 0));
    for (int rank = 1; rank < ranks; ++rank) {
      const auto value = static_cast<Value>(term(noise, rank));
      best = op_ == Operator::max ? std::max(best, value) : std::min(best, value);
    }
    return best;
  }
  std::uint64_t total = op_ == Operator::prod ? 1 : 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto value = static_cast<std::uint64_t>(term(noise, rank));
    total = op_ == Operator::prod ? total * value : total + value * factor(rank);
  }
  return static_cast<Value>(static_cast<std::int64_t>(total));
}

std::uint64_t ReferenceReduction::scalar() const {
  return kernels::with_element(pattern_.call.type, pattern_.fp8_fnuz, [&](auto element) {
    using Value = typename decltype(element)::Value;
    const auto stored = element.store(static_cast<Value>(factor(index(pattern_.rank))));
    std::uint64_t bits = 0;
    std::memcpy(&bits, &stored, sizeof stored);
    return bits;
  });
}

void ReferenceReduction::write(std::uint64_t first, std::span<std::byte> part) const {
  kernels::with_element(pattern_.call.type, pattern_.fp8_fnuz, [&](auto element) {
    using Element = decltype(element);
    constexpr std::size_t kSize = sizeof(typename Element::Stored);
    for (std::size_t i = 0; i < part.size() / kSize; ++i) {
      const std::int64_t value = term(scramble(stream_ + first + i), index(pattern_.rank));
      const auto stored = element.store(static_cast<typename Element::Value>(value));
      std::memcpy(&part[i * kSize], &stored, kSize);
    }
  });
}

Wrong ReferenceReduction::check(std::uint64_t first, std::span<const std::byte> part) const {
  // Each term of an average is rounded when it is scaled, and again when it is added. Small fp8
  // values are subnormal, and their rounding error is absolute rather than relative.
  const double relative = std::ldexp(contributors_ + 2, -precision_);
  const double absolute = precision_ <= 4 ? std::ldexp(contributors_, -10) : 0;
  Wrong wrong;
  kernels::with_element(pattern_.call.type, pattern_.fp8_fnuz, [&](auto element) {
    using Element = decltype(element);
    using Value = typename Element::Value;
    typename Element::Stored stored{};
    for (std::size_t i = 0; i < part.size() / sizeof stored; ++i) {
      std::memcpy(&stored, &part[i * sizeof stored], sizeof stored);
      const Value found = element.load(stored);
      const auto total = result<Value>(scramble(stream_ + first + i));
      bool right = found == total;
      if (op_ == Operator::avg) {
        const double mean = static_cast<double>(total) / pattern_.ranks;
        const auto value = static_cast<double>(found);
        right = Element::kIsInteger
                    ? value == std::trunc(mean)
                    : std::abs(value - mean) <= relative * std::abs(mean) + absolute;
      }
      if (!right && wrong.elements++ == 0) wrong.first = Bytes{i * sizeof stored};
    }
  });
  return wrong;
}

}  // namespace lockstep::check
