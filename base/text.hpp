// Names and sizes as users write them and as output spells them. Including this header lets fmt
// print enumerations that have a Spelling, Rank and Bytes (as a plain count).
#pragma once

#include <fmt/format.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/units.hpp"

namespace lockstep {

/// Specialise for an enumeration: `what` it is called, and `names` in the order of its values.
template <typename Enum>
struct Spelling;

template <typename Enum>
concept Spelled = requires { Spelling<Enum>::names; };

/// The form in which names are compared: lower case, without blanks, `_`, `-` or a trailing
/// `_perf`, and with synonyms such as `bf16` and `float32` replaced.
std::string canonical(std::string_view name);

template <Spelled Enum>
constexpr std::string_view name_of(Enum value) {
  return Spelling<Enum>::names[static_cast<std::size_t>(value)];
}

/// All values, or the first `listed` where the Spelling has that member.
template <Spelled Enum>
constexpr auto every() {
  constexpr std::size_t kCount = [] {
    if constexpr (requires { Spelling<Enum>::listed; }) return Spelling<Enum>::listed;
    return Spelling<Enum>::names.size();
  }();
  std::array<Enum, kCount> values{};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Enum>(i);
  return values;
}

template <Spelled Enum>
std::optional<Enum> find_named(std::string_view name) {
  const std::string wanted = canonical(name);
  for (std::size_t i = 0; i < Spelling<Enum>::names.size(); ++i) {
    if (canonical(Spelling<Enum>::names[i]) == wanted) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

/// Throws BadInput, listing the known names.
template <Spelled Enum>
Enum parse(std::string_view name) {
  if (const std::optional<Enum> value = find_named<Enum>(name)) return *value;
  throw BadInput("unknown {} '{}': expected one of {}", Spelling<Enum>::what, name,
                 fmt::join(Spelling<Enum>::names, " "));
}

/// The largest size that any input may name.
inline constexpr Bytes kMaxBytes = 1024_GiB * 64;

/// Reads "4096", "64K", "1.5M" or "2GiB"; suffixes are binary. Throws BadInput.
Bytes parse_bytes(std::string_view text);

/// "64 KiB" when the size is a whole number of some unit, otherwise "65537 B".
std::string readable(Bytes bytes);
/// Rounded to four digits: "1.75 GiB".
std::string approximate_size(Bytes bytes);
/// Likewise, and short enough for an axis: "64K", "1.5M".
std::string short_size(double bytes);

}  // namespace lockstep

template <lockstep::Spelled Enum>
struct fmt::formatter<Enum> : formatter<string_view> {
  auto format(Enum value, format_context& context) const {
    return formatter<string_view>::format(lockstep::name_of(value), context);
  }
};

template <>
struct fmt::formatter<lockstep::Rank> : formatter<int> {
  auto format(lockstep::Rank rank, format_context& context) const {
    return formatter<int>::format(lockstep::index(rank), context);
  }
};

template <>
struct fmt::formatter<lockstep::Bytes> : formatter<std::uint64_t> {
  auto format(lockstep::Bytes bytes, format_context& context) const {
    return formatter<std::uint64_t>::format(bytes.count, context);
  }
};
