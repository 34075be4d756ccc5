// Sizes and ranks. Kernels include this header, so it holds only constexpr code.
#pragma once

#include <cstdint>

namespace lockstep {

struct Bytes {
  std::uint64_t count = 0;

  friend constexpr bool operator==(Bytes a, Bytes b) { return a.count == b.count; }
  friend constexpr bool operator<(Bytes a, Bytes b) { return a.count < b.count; }
  friend constexpr bool operator>(Bytes a, Bytes b) { return b < a; }
  friend constexpr bool operator<=(Bytes a, Bytes b) { return !(b < a); }
  friend constexpr bool operator>=(Bytes a, Bytes b) { return !(a < b); }
  friend constexpr Bytes operator+(Bytes a, Bytes b) { return {a.count + b.count}; }
  friend constexpr Bytes operator-(Bytes a, Bytes b) { return {a.count - b.count}; }
  friend constexpr Bytes operator%(Bytes a, Bytes b) { return {a.count % b.count}; }
  friend constexpr Bytes operator*(Bytes a, std::uint64_t n) { return {a.count * n}; }
  friend constexpr Bytes operator/(Bytes a, std::uint64_t n) { return {a.count / n}; }
  friend constexpr std::uint64_t operator/(Bytes a, Bytes b) { return a.count / b.count; }
  constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
  constexpr Bytes& operator-=(Bytes other) { return *this = *this - other; }
};

constexpr Bytes operator""_B(unsigned long long n) { return {n}; }
constexpr Bytes operator""_KiB(unsigned long long n) { return {n << 10U}; }
constexpr Bytes operator""_MiB(unsigned long long n) { return {n << 20U}; }
constexpr Bytes operator""_GiB(unsigned long long n) { return {n << 30U}; }

constexpr Bytes least(Bytes a, Bytes b) { return b < a ? b : a; }

/// How many pieces of `piece` bytes cover `whole`.
constexpr std::uint64_t pieces_in(Bytes whole, Bytes piece) {
  return (whole.count + piece.count - 1) / piece.count;
}
constexpr Bytes round_up(Bytes size, Bytes unit) { return unit * pieces_in(size, unit); }
constexpr Bytes round_down(Bytes size, Bytes unit) { return size - size % unit; }

/// A member of a communicator. Write Rank{3} to make one and index(rank) to count with it.
enum class Rank : std::int32_t {};

constexpr int index(Rank rank) { return static_cast<int>(rank); }

}  // namespace lockstep
