// Facts about a run that its file's name holds, as in "mi355x-2n16g-ring-ll.csv".
#pragma once

#include "tuner/data/corrections.hpp"

namespace lockstep::tuner {

/// Text with fields in braces, such as "{nodes}n{ranks}g" or "{algo}-{proto}". A field matches only
/// a value that it can have, and `*` matches anything.
class NamePattern {
 public:
  /// Throws BadInput.
  explicit NamePattern(std::string_view pattern);

  /// Looks for the pattern in the file's name, or else in the nearest folders, and sets the facts
  /// that it finds. A match never starts or ends inside a word or a number.
  bool apply(std::string_view path, Corrections& facts) const;

 private:
  struct Piece {
    char literal;       ///< '*' for anything
    std::string field;  ///< if not empty, in place of the literal
  };
  class Matcher;

  std::vector<Piece> pieces_;
};

}  // namespace lockstep::tuner
