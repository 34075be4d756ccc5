#include "tuner/data/line_prefix.hpp"

#include <algorithm>

#include "base/tokens.hpp"

namespace lockstep::tuner {
namespace {

/// mpirun tags each piece of output, so its tags also stand in the middle of rows. Pasting from a
/// web page leaves non-breaking spaces.
std::string without_colours_and_tags(std::string_view line) {
  std::string text;
  text.reserve(line.size());
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '\x1b') {
      i = std::min(line.find('m', i), line.size());
    } else if (line[i] == '\xa0' && text.ends_with('\xc2')) {
      text.back() = ' ';
    } else if (line[i] == ':' && (text.ends_with("<stdout>") || text.ends_with("<stderr>"))) {
      const std::size_t tag = text.rfind('[');
      text.replace(tag == std::string::npos ? 0 : tag, std::string::npos, " ");
    } else {
      text += line[i];
    }
  }
  return text;
}

/// Takes a run of digits off the front, and says whether there was one.
bool take_digits(std::string_view& text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  text.remove_prefix(digits);
  return digits > 0;
}

/// What follows a prefix like `model`, or the whole line if it has none.
std::string_view after_like_prefix(std::string_view line, std::string_view model) {
  std::string_view rest = line;
  for (model = without_blanks(model); !model.empty(); model = without_blanks(model)) {
    rest = without_blanks(rest);
    if (take_digits(model)) {
      if (!take_digits(rest) || (model.empty() && rest.starts_with('.'))) return line;
    } else if (rest.starts_with(model.front())) {
      rest.remove_prefix(1);
      model.remove_prefix(1);
    } else {
      return line;
    }
  }
  return rest;
}

}  // namespace

PrefixRemover::PrefixRemover(FindText find_text, std::string_view text) : find_text_(find_text) {
  for (Lines lines(text); const std::optional<std::string_view> line = lines.next();) {
    if (find_text_(clean(*line)) != std::string_view::npos) return;
  }
}

std::string PrefixRemover::clean(std::string_view line) {
  const std::string plain = without_colours_and_tags(line);
  const std::string_view text = without_blanks(plain);
  const std::size_t start = find_text_(text);
  if (start == std::string_view::npos) {
    return std::string(without_blanks(after_like_prefix(text, prefix_)));
  }
  prefix_ = text.substr(0, start);
  return std::string(text.substr(start));
}

}  // namespace lockstep::tuner
