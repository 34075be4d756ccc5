// One line of a workload file, and the values that it may hold. All of it throws BadInput.
#pragma once

#include <map>
#include <span>

#include "base/text.hpp"
#include "base/time.hpp"
#include "base/tokens.hpp"

namespace lockstep {

template <typename Number>
Number number_within(std::string_view word, std::string_view what, Number least, Number most) {
  const std::optional<Number> value = number_in<Number>(word);
  if (!value || !(*value >= least && *value <= most)) {
    throw BadInput("{} must be a number from {} to {}, not '{}'", what, least, most, word);
  }
  return *value;
}

/// Reads "150us", "2.5ms" or "1s".
Time parse_duration(std::string_view word);

/// Reads "0-7,16,32-63:8", in which ":8" takes every eighth rank. No rank may come twice.
std::vector<Rank> parse_ranks(std::string_view list);
/// The reverse.
std::string ranks_text(std::span<const Rank> ranks);

/// One line: a verb, perhaps an argument, and then KEY=VALUE options.
class Statement {
 public:
  explicit Statement(const Tokens& words) : verb_(canonical(words[0])) {
    for (std::size_t i = 1; i < words.size(); ++i) {
      const std::size_t equals = words[i].find('=');
      if (equals == std::string_view::npos && i == 1) {
        argument_ = words[i];
      } else if (equals == std::string_view::npos || equals + 1 == words[i].size()) {
        throw BadInput("expected KEY=VALUE, with no blanks in it, at '{}'", words[i]);
      } else if (!options_
                      .emplace(canonical(words[i].substr(0, equals)), words[i].substr(equals + 1))
                      .second) {
        throw BadInput("'{}' is given twice", words[i].substr(0, equals));
      }
    }
  }

  const std::string& verb() const { return verb_; }

  std::string_view argument(std::string_view what) const {
    if (argument_.empty()) throw BadInput("'{}' needs {}", verb_, what);
    return argument_;
  }

  bool has_argument() const { return !argument_.empty(); }

  std::string_view require(const std::string& key) {
    if (const auto value = take(key)) return *value;
    throw BadInput("'{}' needs {}=", verb_, key);
  }

  std::optional<std::string_view> take(const std::string& key) {
    known_.push_back(key);
    const auto option = options_.extract(key);
    return option ? std::optional(option.mapped()) : std::nullopt;
  }

  /// An option that is one of two words, and `usual` if it is absent.
  std::string take_either(const std::string& key, std::string_view one, std::string_view other,
                          std::string_view usual) {
    std::string word = canonical(take(key).value_or(usual));
    if (word != one && word != other)
      throw BadInput("{} must be '{}' or '{}', not '{}'", key, one, other, word);
    return word;
  }

  void refuse_other_options() const {
    if (options_.empty()) return;
    throw BadInput("'{}' has no option '{}'{}{}", verb_, options_.begin()->first,
                   known_.empty() ? "" : ": it has ", fmt::join(known_, ", "));
  }

 private:
  std::string verb_;
  std::string_view argument_;
  std::map<std::string, std::string_view> options_;
  std::vector<std::string> known_;
};

}  // namespace lockstep
