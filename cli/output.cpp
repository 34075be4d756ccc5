#include "cli/output.hpp"

#include <CLI/App.hpp>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/csv.hpp"

namespace lockstep::cli {
namespace {

std::string table_cell(const Cell& cell, const Column& column) {
  if (const auto* real = std::get_if<double>(&cell)) {
    return fmt::format("{:.{}f}", *real, column.decimals);
  }
  if (const auto* whole = std::get_if<std::int64_t>(&cell)) return std::to_string(*whole);
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr && !text->empty() ? *text : "-";
}

std::string csv_cell(const Cell& cell) {
  if (const auto* real = std::get_if<double>(&cell)) return fmt::format("{:.10g}", *real);
  if (const auto* whole = std::get_if<std::int64_t>(&cell)) return std::to_string(*whole);
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr ? csv_field(*text) : "";
}

std::string json_cell(const Cell& cell) {
  using Json = nlohmann::json;
  if (const auto* real = std::get_if<double>(&cell)) return Json(*real).dump();
  if (const auto* whole = std::get_if<std::int64_t>(&cell)) return std::to_string(*whole);
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr ? Json(*text).dump(-1, ' ', false, Json::error_handler_t::replace)
                         : "null";
}

}  // namespace

void add_format_option(CLI::App& app, Format& format) {
  app.add_option_function<std::string>(
      "--format", [&format](const std::string& name) { format = parse<Format>(name); },
      "table (default), csv or json");
}

RowPrinter::RowPrinter(Format format, std::vector<Column> columns)
    : format_(format), columns_(std::move(columns)), heading_(heading()) {}

RowPrinter::~RowPrinter() {
  if (format_ == Format::json && started_) std::fputs("\n]\n", stdout);
  if (started_ || std::uncaught_exceptions() > 0) return;
  if (format_ == Format::json) std::puts("[]");
  if (format_ == Format::csv) std::fputs(heading_.c_str(), stdout);
}

void RowPrinter::remark(std::string_view text) const {
  fmt::print(format_ == Format::table ? stdout : stderr, "# {}\n", text);
}

void RowPrinter::print(const std::vector<Cell>& row) {
  const char* separator = format_ == Format::json ? ",\n" : "";
  fmt::print("{}{}", started_ ? separator : heading_.c_str(), line(row));
  started_ = true;
  if (flushes_) std::fflush(stdout);
}

std::string RowPrinter::heading() const {
  if (format_ == Format::json) return "[\n";
  std::vector<Cell> names;
  names.reserve(columns_.size());
  for (const Column& column : columns_) {
    names.emplace_back(format_ == Format::table ? column.heading : column.key);
  }
  std::string text = line(names);
  if (format_ == Format::table) text[0] = '#';
  return text;
}

std::string RowPrinter::line(const std::vector<Cell>& row) const {
  std::vector<std::string> cells;
  cells.reserve(columns_.size());
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    const Column& column = columns_[i];
    if (format_ == Format::table && !column.heading.empty()) {
      cells.push_back(fmt::format("{:>{}}", table_cell(row.at(i), column), column.width));
    } else if (format_ == Format::csv && !column.key.empty()) {
      cells.push_back(csv_cell(row.at(i)));
    } else if (format_ == Format::json && !column.key.empty()) {
      cells.push_back('"' + column.key + "\": " + json_cell(row.at(i)));
    }
  }
  switch (format_) {
    case Format::table: return fmt::format("  {}\n", fmt::join(cells, " "));
    case Format::csv: return fmt::format("{}\n", fmt::join(cells, ","));
    default: return fmt::format("  {{{}}}", fmt::join(cells, ", "));
  }
}

}  // namespace lockstep::cli
