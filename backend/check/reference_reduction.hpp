// The values that ranks put into a reduction, and their result, worked out in 64 bits and without
// the kernel's arithmetic.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/check/patterns.hpp"

namespace lockstep::check {

class ReferenceReduction {
 public:
  explicit ReferenceReduction(const Pattern& pattern);

  std::uint64_t scalar() const;
  /// This rank's elements from number `first` on.
  void write(std::uint64_t first, std::span<std::byte> part) const;
  /// Wrong::first counts from the start of `part`.
  Wrong check(std::uint64_t first, std::span<const std::byte> part) const;

 private:
  /// The value that `rank` gives an element. `noise` is random bits drawn for that element.
  std::int64_t term(std::uint64_t noise, int rank) const;
  std::int64_t factor(int rank) const;
  /// The element's result, before an average's division. `Value` is signed or unsigned, which
  /// matters to min and max.
  template <typename Value>
  Value result(std::uint64_t noise) const;

  const Pattern& pattern_;
  Operator op_;
  std::uint64_t stream_;
  std::vector<std::uint64_t> keys_;  ///< by rank
  int precision_;                    ///< bits that the type holds exactly
  bool wraps_;                 ///< integer arithmetic wraps exactly, so the values may be any bits
  int contributors_ = 0;       ///< how many ranks give an element a value other than the identity
  std::uint64_t largest_ = 0;  ///< the largest magnitude of such a value
};

}  // namespace lockstep::check
