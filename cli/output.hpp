// Rows on standard output, in the format that --format names.
#pragma once

#include "base/progress.hpp"
#include "tasks/rows.hpp"

namespace lockstep::cli {

using tasks::add_format_option;
using tasks::Cell;
using tasks::Column;
using tasks::Format;

/// Prints each line on standard error.
void warn(std::span<const std::string> lines);

/// Prints each row as it is given, so that a long sweep shows its results as it goes. JSON output
/// is an array of objects, which the destructor closes, and so does a signal that ends the program.
class RowPrinter final : public tasks::Rows {
 public:
  /// It clears `progress`, if there is one, before it prints.
  RowPrinter(Format format, std::vector<Column> columns, Progress* progress = nullptr);
  RowPrinter(const RowPrinter&) = delete;
  RowPrinter& operator=(const RowPrinter&) = delete;
  ~RowPrinter() override;

  /// "# ..." in a table, and on standard error beside CSV or JSON.
  void remark(std::string_view text) override;

  void stop_flushing() override { flushes_ = false; }

  void print(const std::vector<Cell>& row) override;

 private:
  std::string heading() const;
  std::string line(const std::vector<Cell>& row) const;
  void flush();

  Format format_;
  std::vector<Column> columns_;
  Progress* progress_;
  std::string heading_;
  std::string pending_;  ///< whole rows that have not gone out
  bool started_ = false;
  bool flushes_ = true;
};

}  // namespace lockstep::cli
