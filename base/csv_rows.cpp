#include "base/csv_rows.hpp"

#define CSV_IO_NO_THREAD
#include <algorithm>
#include <limits>

#include <libfccp/csv.h>

#include "base/error.hpp"

namespace lockstep {
namespace {

/// CSVReader needs its columns at compile time, so this calls the
/// library's policies directly.
template <char Separator>
void split_csv_at(std::string& line, Tokens& cells) {
  using Quoting = io::double_quote_escape<Separator, '"'>;
  cells.clear();
  for (char* next = line.data(); next != nullptr;) {
    char* begin = next;
    char* end = begin + (Quoting::find_next_column_end(begin) - begin);
    next = *end == '\0' ? nullptr : end + 1;
    io::trim_chars<' ', '\t'>::trim(begin, end);
    Quoting::unescape(begin, end);
    cells.push_back(without_blanks({begin, end}));
  }
}

/// Text that is copied from a Markdown page may come with its fences.
bool is_csv_comment(std::string_view line) {
  return line.starts_with('#') || line.starts_with("\"#") || line.starts_with("```");
}

}  // namespace

void split_csv(std::string& line, char separator, Tokens& cells) {
  switch (separator) {
    case ';': return split_csv_at<';'>(line, cells);
    case '\t': return split_csv_at<'\t'>(line, cells);
    case '|': return split_csv_at<'|'>(line, cells);
    default: return split_csv_at<','>(line, cells);
  }
}

std::optional<CsvRows> CsvRows::find(std::string_view text, std::string_view origin,
                                     const std::function<bool(const Tokens&)>& is_header) {
  constexpr int kMostLinesAboveHeader = 100;
  for (Lines lines(text); lines.number() < kMostLinesAboveHeader;) {
    const Lines before = lines;
    const std::optional<std::string_view> line = lines.next();
    if (!line) break;
    if (is_csv_comment(*line)) continue;
    if (mentions(*line, {"\0", 1}) || std::ranges::count(*line, '"') % 2 == 1) continue;
    for (const char separator : kCsvSeparators) {
      std::string copy(*line);
      Tokens header;
      split_csv(copy, separator, header);
      if (is_header(header)) return CsvRows(before, separator, origin);
    }
  }
  return std::nullopt;
}

const Tokens* CsvRows::next() {
  while (const std::optional<std::string_view> line = lines_.next()) {
    line_ = lines_.number();
    if (is_csv_comment(*line)) continue;
    text_ = *line;
    // A quoted cell may hold line breaks.
    for (auto quotes = std::ranges::count(*line, '"'); quotes % 2 == 1;) {
      const std::optional<std::string_view> more = lines_.next();
      if (!more) throw BadInput("{}:{}: a quotation mark is not closed", origin_, line_);
      quotes += std::ranges::count(*more, '"');
      text_.append(" ").append(*more);
    }
    if (mentions(text_, {"\0", 1})) throw BadInput("{}:{}: the row has a NUL byte", origin_, line_);
    split_csv(text_, separator_, cells_);
    if (!std::ranges::all_of(cells_, &std::string_view::empty)) return &cells_;
  }
  return nullptr;
}

char CsvRows::decimal_mark(std::size_t column) const {
  CsvRows ahead = *this;
  std::optional<BadInput> doubt;
  while (const Tokens* cells = ahead.next()) {
    if (column >= cells->size()) continue;
    const std::string_view time = (*cells)[column];
    if (const char mark = proven_decimal_mark(time)) return mark;
    if (!doubt && mentions(time, ",")) {
      doubt = BadInput(
          "{}:{}: the comma in '{}' may mark decimals or thousands: save the times with a decimal "
          "point and no grouping",
          origin_, ahead.line(), time);
    }
  }
  // Spreadsheets separate by semicolons where the comma is the decimal mark.
  if (doubt && separator_ != ';') throw BadInput(*doubt);
  return doubt ? ',' : '.';
}

char proven_decimal_mark(std::string_view number) {
  const std::size_t last = number.find_last_of(".,");
  if (last == std::string_view::npos) return 0;
  const char mark = number[last];
  if (number.find(mark) != last) return mark == '.' ? ',' : '.';
  const bool may_group = number.size() - last == 4 && last >= 1 && last <= 3 && number[0] != '0';
  return may_group ? '\0' : mark;
}

std::string plain_number(std::string_view number, char decimal_mark) {
  constexpr std::string_view kGroupMarks[] = {",", ".", "'", " ", "\u00a0", "\u202f"};
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  std::string plain;
  while (!number.empty()) {
    const std::string_view mark(number.begin(), std::ranges::find_if(number, is_digit));
    const std::string_view digits(mark.end(), std::find_if_not(mark.end(), number.end(), is_digit));
    if (mark.size() == 1 && mark[0] == decimal_mark) {
      plain += '.';
    } else if (plain.empty() || digits.size() != 3 || std::ranges::count(kGroupMarks, mark) == 0) {
      plain += mark;
    }
    plain += digits;
    number.remove_prefix(mark.size() + digits.size());
  }
  return plain;
}

}  // namespace lockstep
