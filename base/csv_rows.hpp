// Reading CSV as spreadsheets save it: any usual separator, quotes, and numbers in local spelling.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "base/tokens.hpp"

namespace lockstep {

inline constexpr std::array kCsvSeparators{',', ';', '\t', '|'};

/// Sets `cells` to the trimmed and unquoted cells of `line`, which it changes and they point into.
/// The line has no NUL byte and an even number of quotation marks.
void split_csv(std::string& line, char separator, Tokens& cells);

/// Walks the rows of a text, starting with its header.
class CsvRows {
 public:
  /// The header is the first line that `is_header` accepts with some separator; title lines may
  /// stand above it. Empty if there is none. The texts must outlive the result.
  static std::optional<CsvRows> find(std::string_view text, std::string_view origin,
                                     const std::function<bool(const Tokens&)>& is_header);

  /// Null at the end. Skips comments and empty rows. The cells last until the next call. Throws
  /// BadInput with the origin and the line.
  const Tokens* next();

  /// The decimal mark of the times in that column of the rows to come. Throws BadInput if they can
  /// be read two ways.
  char decimal_mark(std::size_t column) const;

  /// On which the last row starts.
  int line() const { return line_; }
  char separator() const { return separator_; }

 private:
  CsvRows(Lines lines, char separator, std::string_view origin)
      : lines_(lines), separator_(separator), origin_(origin) {}

  Lines lines_;
  char separator_;
  std::string_view origin_;
  int line_ = 0;
  std::string text_;
  Tokens cells_;
};

/// The decimal mark that a number proves, or 0: "1,234" and "1.234" can each be read two ways.
char proven_decimal_mark(std::string_view number);

/// `number` without the marks that group its digits in threes, and with a decimal point.
std::string plain_number(std::string_view number, char decimal_mark);

}  // namespace lockstep
