#include "api/tools/states.hpp"

namespace lockstep::api {
namespace {

template <typename Handle, typename Value>
std::optional<Handle> handle_if(const std::shared_ptr<const Value>& value) {
  return value ? std::optional(Access::make<Handle>(value)) : std::nullopt;
}

Record required_answer(const Result& result) {
  if (const std::optional<Record> answer = result.answer()) return *answer;
  throw std::invalid_argument(
      fmt::format("the result has {} rows and no one answer: ask a row", result.rows().size()));
}

}  // namespace

const std::vector<std::string>& Record::columns() const { return *state_->columns; }
const std::vector<Cell>& Record::cells() const { return state_->cells; }

const Cell& Record::operator[](std::string_view column) const {
  const auto found = std::ranges::find(columns(), column);
  if (found != columns().end()) return cells()[found - columns().begin()];
  throw std::invalid_argument(
      fmt::format("no column '{}': there are {}", column, fmt::join(columns(), " ")));
}

bool Record::has(std::string_view column) const {
  return std::ranges::count(columns(), column) > 0 && (*this)[column] != Cell();
}

double Record::number(std::string_view column) const {
  const Cell& cell = (*this)[column];
  if (const auto* whole = std::get_if<std::int64_t>(&cell)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&cell)) return *real;
  throw std::invalid_argument(fmt::format("this row has no number for '{}'", column));
}

const std::string& Record::text(std::string_view column) const {
  if (const auto* words = std::get_if<std::string>(&(*this)[column])) return *words;
  throw std::invalid_argument(fmt::format("this row has no text for '{}'", column));
}

std::vector<std::string> Result::columns() const { return state_->columns; }
std::vector<Record> Result::rows() const { return state_->rows; }

std::string Result::csv() const {
  std::string lines = fmt::format("{}\n", fmt::join(state_->columns, ","));
  for (const Record& row : state_->rows) {
    for (const Cell& cell : row.cells()) lines += tasks::csv_cell(cell) + ',';
    lines.back() = '\n';
  }
  return lines;
}

std::optional<Record> Result::answer() const { return state_->answer; }

double Result::number(std::string_view column) const {
  return required_answer(*this).number(column);
}

std::string Result::text(std::string_view column) const {
  return required_answer(*this).text(column);
}

std::vector<std::string> Result::remarks() const { return state_->remarks; }
std::vector<std::string> Result::warnings() const { return state_->warnings; }
std::string Result::report() const { return state_->products.report; }

std::optional<Machine> Result::machine() const {
  return handle_if<Machine>(state_->products.machine);
}
std::optional<Table> Result::table() const { return handle_if<Table>(state_->products.table); }
std::optional<Dataset> Result::dataset() const {
  return handle_if<Dataset>(state_->products.dataset);
}
std::optional<Workload> Result::workload() const {
  return handle_if<Workload>(state_->products.workload);
}

}  // namespace lockstep::api
