// Rows on standard output, in the format that --format names.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "model/names.hpp"

namespace CLI {
class App;
}

namespace lockstep::cli {

enum class Format : std::uint8_t { table, csv, json };

/// Adds --format, which sets `format` when the flags are parsed.
void add_format_option(CLI::App& app, Format& format);

/// Prints each line on standard error.
void warn(std::span<const std::string> lines);

struct Column {
  std::string key;      ///< in CSV and JSON; empty to leave the column out of them
  std::string heading;  ///< in a table; empty to leave the column out of it
  int width = 10;       ///< in a table
  int decimals = 2;     ///< of a real number in a table
};

/// std::monostate is a missing value.
using Cell = std::variant<std::monostate, std::int64_t, double, std::string>;

/// Prints each row as it is given, so that a long sweep shows its results as it goes. JSON output
/// is an array of objects, which the destructor closes, and so does a signal that ends the program.
class RowPrinter {
 public:
  RowPrinter(Format format, std::vector<Column> columns);
  RowPrinter(const RowPrinter&) = delete;
  RowPrinter& operator=(const RowPrinter&) = delete;
  ~RowPrinter();

  /// A line for the reader: "# ..." in a table, and on standard error beside CSV or JSON.
  void remark(std::string_view text) const;

  /// For rows that are all at hand: they then go out in blocks.
  void stop_flushing() { flushes_ = false; }

  /// One cell for each column.
  void print(const std::vector<Cell>& row);

 private:
  std::string heading() const;
  std::string line(const std::vector<Cell>& row) const;
  void flush() const;

  Format format_;
  std::vector<Column> columns_;
  std::string heading_;
  mutable std::string pending_;  ///< whole rows that have not gone out
  bool started_ = false;
  bool flushes_ = true;
};

}  // namespace lockstep::cli

template <>
struct lockstep::Spelling<lockstep::cli::Format> {
  static constexpr std::string_view what = "format";
  static constexpr std::array names{"table", "csv", "json"};
};
