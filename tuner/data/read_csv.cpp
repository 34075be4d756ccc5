// Lockstep's CSV, rccl-tests' CSV, and either after a trip through a spreadsheet.
#include <algorithm>

#include "base/csv_rows.hpp"
#include "tuner/data/row_collector.hpp"

namespace lockstep::tuner {
namespace {

bool is_csv_header(const Tokens& cells) {
  std::vector<Field> fields;
  for (const std::string_view cell : cells) fields.push_back(field_named(cell));
  std::erase(fields, Field::ignored);
  return fields.size() >= 3 ||
         std::ranges::is_permutation(fields, std::array{Field::bytes, Field::time});
}

bool is_time_field(Field field) {
  return field == Field::time || field == Field::in_place_time || field == Field::out_of_place_time;
}

class CsvReader {
 public:
  CsvReader(CsvRows rows, RowCollector& collector)
      : rows_(std::move(rows)), collector_(collector) {}

  void read() {
    const Tokens header = *rows_.next();
    const int line = rows_.line();
    take_header(header, line);
    decimal_mark_ =
        rows_.decimal_mark(std::ranges::find_if(fields_, is_time_field) - fields_.begin());
    bool any = false;
    while (const Tokens* cells = rows_.next()) {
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
      const Tokens* first = ahead.next();
      if (first != nullptr && first->size() > fields_.size() && !(*first)[fields_.size()].empty()) {
        fields_.insert(std::ranges::find(fields_, Field::ranks), Field::nodes);
      }
    }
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
  RowCollector& collector_;
  std::vector<Field> fields_;
  char decimal_mark_ = '.';
  std::vector<std::string> numbers_;
};

}  // namespace

bool read_csv(std::string_view text, RowCollector& collector) {
  const std::optional<CsvRows> rows = CsvRows::find(text, collector.file(), is_csv_header);
  if (rows) CsvReader(*rows, collector).read();
  return rows.has_value();
}

}  // namespace lockstep::tuner
