// Cutting text into lines, words and numbers, for the importers.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

namespace lockstep {

/// Walks a text whose lines end in LF, CRLF or CR.
class Lines {
 public:
  /// Skips a byte-order mark.
  explicit Lines(std::string_view text)
      : rest_(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0)) {}

  std::optional<std::string_view> next();
  /// Of the line that next() last gave, from 1.
  int number() const { return number_; }

 private:
  std::string_view rest_;
  int number_ = 0;
};

using Tokens = std::vector<std::string_view>;

Tokens tokens_of(std::string_view line);
std::string_view without_blanks(std::string_view text);
/// The trimmed pieces between separators. There is always one, and they may be empty.
Tokens split_list(std::string_view text, char separator);

inline bool mentions(std::string_view text, std::string_view phrase) {
  return text.find(phrase) != std::string_view::npos;
}

/// The first word that follows `phrase`, or an empty one.
std::string_view token_after(std::string_view text, std::string_view phrase);

/// Empty unless the whole word is a number of that type.
template <typename Number>
std::optional<Number> number_in(std::string_view word) {
  Number value{};
  const auto [rest, status] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (status != std::errc{} || rest != word.data() + word.size()) return std::nullopt;
  return value;
}

}  // namespace lockstep
