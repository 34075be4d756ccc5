#include "base/tokens.hpp"

#include <algorithm>

namespace lockstep {
namespace {

bool is_blank_character(char c) { return c == ' ' || c == '\t'; }

}  // namespace

std::optional<std::string_view> Lines::next() {
  if (rest_.empty()) return std::nullopt;
  const std::string_view line(
      rest_.begin(), std::ranges::find_if(rest_, [](char c) { return c == '\n' || c == '\r'; }));
  rest_.remove_prefix(line.size());
  rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest_.size(), 1));
  ++number_;
  return line;
}

Tokens tokens_of(std::string_view line) {
  Tokens words;
  words.reserve(16);
  for (line = without_blanks(line); !line.empty();
       line = without_blanks(line.substr(words.back().size()))) {
    words.emplace_back(line.begin(), std::ranges::find_if(line, is_blank_character));
  }
  return words;
}

std::string_view without_blanks(std::string_view text) {
  while (!text.empty() && is_blank_character(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank_character(text.back())) text.remove_suffix(1);
  return text;
}

Tokens split_list(std::string_view text, char separator) {
  Tokens pieces;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    pieces.push_back(without_blanks(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

std::string_view token_after(std::string_view text, std::string_view phrase) {
  const std::size_t at = text.find(phrase);
  if (at == std::string_view::npos) return {};
  const std::string_view rest = without_blanks(text.substr(at + phrase.size()));
  return {rest.begin(), std::ranges::find_if(rest, is_blank_character)};
}

}  // namespace lockstep
