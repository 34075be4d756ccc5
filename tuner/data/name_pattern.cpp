#include "tuner/data/name_pattern.hpp"

#include <algorithm>
#include <cctype>
#include <set>
#include <span>

#include "base/tokens.hpp"

namespace lockstep::tuner {
namespace {

constexpr std::size_t kLongestPattern = 256;
constexpr std::size_t kLongestValue = 24;

bool is_digit_char(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }
bool is_letter_char(char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; }
bool is_word_char(char c) { return is_digit_char(c) || is_letter_char(c); }

}  // namespace

class NamePattern::Matcher {
 public:
  Matcher(std::span<const Piece> pieces, std::string_view text) : pieces_(pieces), text_(text) {}

  /// Whether the pieces from `piece` on match at `at`. Only then does it change `facts`.
  bool matches(std::size_t piece, std::size_t at, Corrections& facts) {
    if (piece == pieces_.size()) return is_boundary(at);
    if (!tried_.emplace(piece, at).second) return false;
    const auto& [literal, field] = pieces_[piece];
    if (!field.empty()) return field_matches(piece, at, facts);
    if (literal == '*' && matches(piece + 1, at, facts)) return true;
    if (at == text_.size()) return false;
    if (literal == '*') return matches(piece, at + 1, facts);
    return lower(literal) == lower(text_[at]) && matches(piece + 1, at + 1, facts);
  }

  bool is_boundary(std::size_t at) const {
    return at == 0 || at == text_.size() ||
           !((is_digit_char(text_[at - 1]) && is_digit_char(text_[at])) ||
             (is_letter_char(text_[at - 1]) && is_letter_char(text_[at])));
  }

 private:
  static int lower(char c) { return std::tolower(static_cast<unsigned char>(c)); }

  /// The longest value comes first, so that "ll128" is not taken for "ll".
  bool field_matches(std::size_t piece, std::size_t at, Corrections& facts) {
    const std::string& field = pieces_[piece].field;
    if (!is_boundary(at)) return false;
    for (std::size_t end = std::min(text_.size(), at + kLongestValue); end > at; --end) {
      const std::string_view value = text_.substr(at, end - at);
      if (!is_word_char(value.front()) || !is_word_char(value.back()) || !is_boundary(end))
        continue;
      // Any text can name a GPU, so that field takes one whole word.
      const bool whole_word =
          std::ranges::all_of(value, is_word_char) && (at == 0 || !is_word_char(text_[at - 1]));
      if (field == "gpu" && !whole_word) continue;
      Corrections with_value = facts;
      try {
        with_value.set(field, value);
      } catch (const BadInput&) {
        continue;
      }
      if (!matches(piece + 1, end, with_value)) continue;
      facts = std::move(with_value);
      return true;
    }
    return false;
  }

  std::span<const Piece> pieces_;
  std::string_view text_;
  std::set<std::pair<std::size_t, std::size_t>> tried_;  ///< keeps the search polynomial
};

NamePattern::NamePattern(std::string_view pattern) {
  if (pattern.size() > kLongestPattern) {
    throw BadInput("a pattern of names has at most {} characters", kLongestPattern);
  }
  for (std::string_view rest = pattern; !rest.empty(); rest.remove_prefix(1)) {
    pieces_.push_back({rest.front(), ""});
    if (rest.front() != '{') continue;
    const std::size_t end = rest.find('}');
    const std::string_view name = rest.substr(1, end - 1);
    if (end == std::string_view::npos || Corrections::fact_named(name).empty()) {
      throw BadInput("pattern '{}': expected one of {{{}}}, not '{}'", pattern,
                     fmt::join(Corrections::kFacts, "} {"), rest.substr(0, name.size() + 2));
    }
    pieces_.back().field = Corrections::fact_named(name);
    rest.remove_prefix(end);
  }
  if (!mentions(pattern, "{")) {
    throw BadInput("pattern '{}' has no field: write one such as '{{nodes}}n'", pattern);
  }
}

bool NamePattern::apply(std::string_view path, Corrections& facts) const {
  Matcher matcher(pieces_, path);
  for (std::size_t end = path.size(); end > 0;) {
    const std::size_t start = path.rfind('/', end - 1) + 1;
    for (std::size_t at = start; at < end; ++at) {
      if (matcher.is_boundary(at) && matcher.matches(0, at, facts)) return true;
    }
    end = std::max<std::size_t>(start, 1) - 1;
  }
  return false;
}

}  // namespace lockstep::tuner
