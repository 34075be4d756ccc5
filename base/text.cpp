#include "base/text.hpp"

#include <cctype>
#include <charconv>
#include <cmath>
#include <utility>

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 5> kSizeUnits{"B", "KiB", "MiB", "GiB", "TiB"};

/// 1536 is "1.5" and "KiB".
std::pair<std::string, std::string_view> in_largest_unit(double bytes) {
  std::size_t unit = 0;
  for (; unit + 1 < kSizeUnits.size() && bytes >= 1024; ++unit) bytes /= 1024;
  return {bytes < 1024 ? fmt::format("{:.4g}", bytes) : fmt::format("{:.0f}", bytes),
          kSizeUnits[unit]};
}

}  // namespace

std::string canonical(std::string_view name) {
  static constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
      {"char", "int8"},       {"int", "int32"},      {"fp16", "half"},      {"float16", "half"},
      {"fp32", "float"},      {"float32", "float"},  {"fp64", "double"},    {"float64", "double"},
      {"bf16", "bfloat16"},   {"f8e4m3", "fp8e4m3"}, {"f8e5m2", "fp8e5m2"}, {"fp8", "fp8e4m3"},
      {"mulsum", "premulsum"}};
  std::string result;
  for (const unsigned char c : name) {
    if (c != '_' && c != '-' && std::isspace(c) == 0) result += static_cast<char>(std::tolower(c));
  }
  if (result.ends_with("perf")) result.resize(result.size() - 4);
  for (const auto& [synonym, usual] : kSynonyms) {
    if (result == synonym) return std::string(usual);
  }
  return result;
}

Bytes parse_bytes(std::string_view text) {
  const auto malformed = [&] {
    return BadInput("'{}' is not a size: expected a whole number of bytes, such as 4096, 64K or 1G",
                    text);
  };
  double number = 0;
  const auto [rest, status] = std::from_chars(text.begin(), text.end(), number);
  if (status != std::errc{} || !(number >= 0)) throw malformed();

  std::string suffix;
  for (const unsigned char c : std::string_view(rest, text.end())) {
    if (c != ' ') suffix += static_cast<char>(std::tolower(c));
  }
  if (!suffix.empty() && suffix != "b") {
    const std::size_t power = std::string_view("kmgt").find(suffix[0]);
    const std::string unit = suffix.substr(1);
    if (power == std::string::npos || !(unit.empty() || unit == "b" || unit == "ib")) {
      throw malformed();
    }
    number = std::ldexp(number, 10 * (static_cast<int>(power) + 1));
  }
  if (number > static_cast<double>(kMaxBytes.count)) {
    throw BadInput("size '{}' is over the limit of {}", text, readable(kMaxBytes));
  }
  if (number != std::floor(number)) throw malformed();
  return {static_cast<std::uint64_t>(number)};
}

std::string readable(Bytes bytes) {
  std::size_t unit = 0;
  for (; unit + 1 < kSizeUnits.size() && bytes > 0_B && bytes % 1_KiB == 0_B; ++unit) {
    bytes = bytes / 1024;
  }
  return fmt::format("{} {}", bytes, kSizeUnits[unit]);
}

std::string approximate_size(Bytes bytes) {
  const auto [number, unit] = in_largest_unit(static_cast<double>(bytes.count));
  return fmt::format("{} {}", number, unit);
}

std::string short_size(double bytes) {
  const auto [number, unit] = in_largest_unit(bytes);
  return unit == "B" ? number : number + unit.front();
}

}  // namespace lockstep
