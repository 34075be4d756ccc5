// What a task gives: a table with the columns of the program's CSV, and what else it has made.
#pragma once

#include <cstdint>
#include <lockstep/inputs.hpp>
#include <optional>
#include <string_view>
#include <variant>

#pragma GCC visibility push(default)
namespace lockstep::api {

/// std::monostate is an empty cell.
using Cell = std::variant<std::monostate, std::int64_t, double, std::string>;

/// One row. Later releases may add columns, so ask for cells by name. A name that is no column
/// throws std::invalid_argument, and so does asking for a number or text where there is none.
class Record {
 public:
  const std::vector<std::string>& columns() const;
  const std::vector<Cell>& cells() const;

  const Cell& operator[](std::string_view column) const;
  bool has(std::string_view column) const;  ///< whether the column is there, and its cell not empty
  double number(std::string_view column) const;
  const std::string& text(std::string_view column) const;

 private:
  friend Access;
  struct State;
  explicit Record(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

class Result {
 public:
  std::vector<std::string> columns() const;
  std::vector<Record> rows() const;
  /// The rows, as the program prints them with --format csv.
  std::string csv() const;

  /// What the result comes to: its only row, a replay's `step` row, a search's best layout, the
  /// choice of explain() with its reasons, or a plan's summary. A sweep has none.
  std::optional<Record> answer() const;
  /// Of the answer. They throw std::invalid_argument if there is none.
  double number(std::string_view column) const;
  std::string text(std::string_view column) const;

  /// The lines that the program prints beside the rows, and on standard error.
  std::vector<std::string> remarks() const;
  std::vector<std::string> warnings() const;
  /// An HTML page, if the option `report` asked for one. Otherwise it is empty.
  std::string report() const;

  std::optional<Machine> machine() const;    ///< of calibrate(), and of step() with `fit`
  std::optional<Table> table() const;        ///< of tune()
  std::optional<Dataset> dataset() const;    ///< of import_data()
  std::optional<Workload> workload() const;  ///< the last that replay() or step() played

 private:
  friend Access;
  struct State;
  explicit Result(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// What one rank runs for a call. It has a row for each move. Its answer has the `rank`, `algo`,
/// `variant`, `proto`, `channels`, `lanes` (thread blocks), `scratch_bytes` and `hash`.
class Plan : public Result {
 public:
  /// Empty unless the result is that of the task `plan`.
  static std::optional<Plan> of(const Result& result);

  /// What each move reads and writes. `lane`, `instruction` and `move` are as in the move's row.
  /// `side` is "source" or "sink", and `kind` is "fifo", "input", "output" or "scratch". `peer` is
  /// the other end of a FIFO, or the owner of a buffer. A FIFO also has `channel` and `proto`.
  std::vector<Record> ports() const;
  /// The other ranks that the ports name, in order.
  std::vector<int> peers() const;

  /// For people to read, as the program prints it.
  std::string listing() const;

 private:
  explicit Plan(const Result& result) : Result(result) {}
};

}  // namespace lockstep::api
#pragma GCC visibility pop
