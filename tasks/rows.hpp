// A result is a table. Its columns are defined once, by the task that fills them.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "model/names.hpp"

namespace CLI {
class App;
}

namespace lockstep::tasks {

/// `table` is for people, so its cells may be text with a unit. The API's results are as `csv`.
enum class Format : std::uint8_t { table, csv, json };

/// Adds --format, which sets `format` when the flags are parsed.
void add_format_option(CLI::App& app, Format& format);

struct Column {
  std::string key;      ///< in CSV, JSON and the API; empty to leave the column out of them
  std::string heading;  ///< in a table; empty to leave the column out of it
  int width = 10;       ///< in a table
  int decimals = 2;     ///< of a real number in a table
};

/// std::monostate is a missing value.
using Cell = std::variant<std::monostate, std::int64_t, double, std::string>;

/// A row by its columns' keys.
using NamedCells = std::map<std::string_view, Cell>;

/// Where a task puts each row as soon as it is known. The table ends with the object.
class Rows {
 public:
  virtual ~Rows() = default;

  /// One cell for each column.
  virtual void print(const std::vector<Cell>& row) = 0;
  /// A line for the reader, beside the rows.
  virtual void remark(std::string_view text) = 0;
  /// For rows that are all at hand: they may then go out in blocks.
  virtual void stop_flushing() {}
};

/// Columns that `cells` lacks are missing values.
void print_named(Rows& rows, std::span<const Column> columns, const NamedCells& cells);

std::string csv_cell(const Cell& cell);

}  // namespace lockstep::tasks

template <>
struct lockstep::Spelling<lockstep::tasks::Format> {
  static constexpr std::string_view what = "format";
  static constexpr std::array names{"table", "csv", "json"};
};
