// Lockstep's CSV, rccl-tests' CSV, and either after a trip through a spreadsheet.
#define CSV_IO_NO_THREAD
#include <algorithm>
#include <limits>

#include <libfccp/csv.h>

#include "tuner/data/row_collector.hpp"

namespace lockstep::tuner {
namespace {

/// Splits a line in place. CSVReader needs its columns at compile time, so this calls the
/// library's policies directly.
template <char Separator>
void split_csv(std::string& line, Tokens& cells) {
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

struct CsvDialect {
  char separator;
  void (*split)(std::string&, Tokens&);
};

constexpr CsvDialect kCsvDialects[] = {
    {',', split_csv<','>}, {';', split_csv<';'>}, {'\t', split_csv<'\t'>}, {'|', split_csv<'|'>}};

/// Walks the rows that follow a header.
class CsvRows {
 public:
  CsvRows(Lines lines, CsvDialect dialect) : lines_(lines), dialect_(dialect) {}

  /// Null at the end. Skips comments and empty rows.
  const Tokens* next(const RowCollector& collector) {
    while (const std::optional<std::string_view> line = lines_.next()) {
      line_ = lines_.number();
      if (line->starts_with('#') || line->starts_with("\"#")) continue;
      text_ = *line;
      // A quoted cell may hold line breaks.
      for (auto quotes = std::ranges::count(*line, '"'); quotes % 2 == 1;) {
        const std::optional<std::string_view> more = lines_.next();
        if (!more) throw collector.error(line_, "a quotation mark is not closed");
        quotes += std::ranges::count(*more, '"');
        text_.append(" ").append(*more);
      }
      if (mentions(text_, {"\0", 1})) throw collector.error(line_, "the row has a NUL byte");
      dialect_.split(text_, cells_);
      if (!std::ranges::all_of(cells_, &std::string_view::empty)) return &cells_;
    }
    return nullptr;
  }

  int line() const { return line_; }

 private:
  Lines lines_;
  CsvDialect dialect_;
  int line_ = 0;
  std::string text_;
  Tokens cells_;
};

bool is_csv_header(const Tokens& cells) {
  return std::ranges::count_if(
             cells, [](std::string_view cell) { return field_named(cell) != Field::ignored; }) >= 3;
}

bool is_time_field(Field field) {
  return field == Field::time || field == Field::in_place_time || field == Field::out_of_place_time;
}

/// The decimal mark that a number proves, or 0: "1,234" and "1.234" can each be read two ways.
char proven_decimal_mark(std::string_view number) {
  const std::size_t last = number.find_last_of(".,");
  if (last == std::string_view::npos) return 0;
  const char mark = number[last];
  if (number.find(mark) != last) return mark == '.' ? ',' : '.';
  const bool may_group = number.size() - last == 4 && last >= 1 && last <= 3 && number[0] != '0';
  return may_group ? '\0' : mark;
}

/// `number` without the marks that group its digits in threes, and with a decimal point.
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

class CsvReader {
 public:
  CsvReader(Lines lines, CsvDialect dialect, RowCollector& collector)
      : rows_(lines, dialect), separator_(dialect.separator), collector_(collector) {}

  void read(const Tokens& header, int line) {
    take_header(header, line);
    find_decimal_mark();
    bool any = false;
    while (const Tokens* cells = rows_.next(collector_)) {
      if (repeats_header(*cells)) {
        take_header(*cells, rows_.line());
      } else {
        take_row(*cells);
        any = true;
      }
    }
    if (!any) collector_.note(line, "the file has a header and no rows");
  }

 private:
  bool has(Field field) const { return std::ranges::count(fields_, field) > 0; }

  /// As where files were joined with `cat`.
  static bool repeats_header(const Tokens& cells) {
    const auto is_number = [](std::string_view cell) {
      return number_in<double>(cell).has_value();
    };
    return std::ranges::none_of(cells, is_number) && is_csv_header(cells);
  }

  void take_header(Tokens header, int line) {
    while (header.back().empty()) header.pop_back();
    try {
      fields_ = fields_named(header);
    } catch (const BadInput& cause) {
      throw collector_.error(line, cause.what());
    }
    if (!has(Field::bytes)) throw collector_.error(line, "there is no column 'bytes'");
    if (std::ranges::none_of(fields_, is_time_field)) {
      throw collector_.error(line, "there is no column 'time_us'");
    }
    // rccl-tests writes the node count before the ranks, and forgets it in the header.
    if (has(Field::gpus_per_process) && !has(Field::nodes)) {
      CsvRows ahead = rows_;
      const Tokens* first = ahead.next(collector_);
      if (first != nullptr && first->size() > fields_.size() && !(*first)[fields_.size()].empty()) {
        fields_.insert(std::ranges::find(fields_, Field::ranks), Field::nodes);
      }
    }
  }

  void find_decimal_mark() {
    const std::size_t column = std::ranges::find_if(fields_, is_time_field) - fields_.begin();
    CsvRows ahead = rows_;
    std::optional<BadInput> doubt;
    while (const Tokens* cells = ahead.next(collector_)) {
      if (column >= cells->size()) continue;
      const std::string_view time = (*cells)[column];
      if (const char mark = proven_decimal_mark(time)) {
        decimal_mark_ = mark;
        return;
      }
      if (!doubt && mentions(time, ",")) {
        doubt = collector_.error(
            ahead.line(), fmt::format("the comma in '{}' may mark decimals or thousands: save the "
                                      "times with a decimal point and no grouping",
                                      time));
      }
    }
    // Spreadsheets separate by semicolons where the comma is the decimal mark.
    if (doubt && separator_ != ';') throw BadInput(*doubt);
    if (doubt) decimal_mark_ = ',';
  }

  void take_row(const Tokens& cells) {
    const std::size_t width = std::min(cells.size(), fields_.size());
    if (!std::ranges::all_of(std::span(cells).subspan(width), &std::string_view::empty)) {
      throw collector_.error(
          rows_.line(),
          fmt::format("the row has {} fields and the header has {}", cells.size(), fields_.size()));
    }
    Record record;
    numbers_.resize(fields_.size());
    for (std::size_t i = 0; i < width; ++i) {
      const bool numeric = is_time_field(fields_[i]) || fields_[i] == Field::bytes ||
                           fields_[i] == Field::ranks || fields_[i] == Field::nodes;
      if (numeric) numbers_[i] = plain_number(cells[i], decimal_mark_);
      record.set(fields_[i], numeric ? numbers_[i] : cells[i]);
    }
    collector_.add(record, rows_.line());
  }

  CsvRows rows_;
  char separator_;
  RowCollector& collector_;
  std::vector<Field> fields_;
  char decimal_mark_ = '.';
  std::vector<std::string> numbers_;
};

}  // namespace

bool read_csv(std::string_view text, RowCollector& collector) {
  constexpr int kMostLinesAboveHeader = 100;
  Lines lines(text);
  while (const std::optional<std::string_view> line = lines.next()) {
    if (lines.number() > kMostLinesAboveHeader) break;
    if (line->starts_with('#') || mentions(*line, {"\0", 1})) continue;
    if (std::ranges::count(*line, '"') % 2 == 1) continue;
    for (const CsvDialect dialect : kCsvDialects) {
      std::string copy(*line);
      Tokens header;
      dialect.split(copy, header);
      if (!is_csv_header(header)) continue;
      CsvReader(lines, dialect, collector).read(header, lines.number());
      return true;
    }
  }
  return false;
}

}  // namespace lockstep::tuner
