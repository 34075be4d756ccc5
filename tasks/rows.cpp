#include "tasks/rows.hpp"

#include "base/csv.hpp"

namespace lockstep::tasks {

void print_named(Rows& rows, std::span<const Column> columns, const NamedCells& cells) {
  std::vector<Cell> row;
  for (const Column& column : columns)
    row.push_back(cells.contains(column.key) ? cells.at(column.key) : Cell{});
  rows.print(row);
}

std::string csv_cell(const Cell& cell) {
  if (const auto* real = std::get_if<double>(&cell)) return fmt::format("{:.10g}", *real);
  if (const auto* whole = std::get_if<std::int64_t>(&cell)) return std::to_string(*whole);
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr ? csv_field(*text) : "";
}

}  // namespace lockstep::tasks
