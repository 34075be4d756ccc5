#include "cli/output.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <nlohmann/json.hpp>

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

std::string json_cell(const Cell& cell) {
  using Json = nlohmann::json;
  if (const auto* real = std::get_if<double>(&cell)) return Json(*real).dump();
  if (const auto* whole = std::get_if<std::int64_t>(&cell)) return std::to_string(*whole);
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr ? Json(*text).dump(-1, ' ', false, Json::error_handler_t::replace)
                         : "null";
}

/// Closes the JSON array on standard output if a signal ends the program. The signal may come to
/// any thread and cannot wait for a lock, so while rows are being written it is only recorded, and
/// the writer acts on it.
class ArrayCloser {
 public:
  static void open() {
    process_ = getpid();
    ending_ = "[]\n";
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler != SIG_DFL) continue;  // the command or its shell has seen to it
      action.sa_handler = on_signal;
      action.sa_flags = SA_RESTART | SA_RESETHAND;
      sigaction(signal, &action, nullptr);
    }
  }

  /// Writes `text`, after which `ending` would close the array.
  static void write(std::string_view text, const char* ending) {
    if (busy_.exchange(true)) {
      while (true) pause();  // another thread is ending the program
    }
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
    ending_ = ending;
    busy_ = false;
    if (caught_ != 0) on_signal(caught_);
  }

 private:
  static void on_signal(int signal) {
    caught_ = signal;
    if (busy_.exchange(true)) return;
    const std::string_view ending = getpid() == process_ ? ending_.load() : "";
    std::ignore = ::write(STDOUT_FILENO, ending.data(), ending.size());
    std::raise(signal);
  }

  static inline std::atomic<pid_t> process_;  ///< a forked child has no array of its own
  static inline std::atomic<const char*> ending_{""};
  static inline std::atomic<bool> busy_;
  static inline std::atomic<int> caught_;
};

}  // namespace

void warn(std::span<const std::string> lines) {
  for (const std::string& line : lines) fmt::print(stderr, "warning: {}\n", line);
}

RowPrinter::RowPrinter(Format format, std::vector<Column> columns, Progress* progress)
    : format_(format), columns_(std::move(columns)), progress_(progress), heading_(heading()) {
  if (format_ == Format::json) ArrayCloser::open();
}

RowPrinter::~RowPrinter() {
  const bool empty_result = !started_ && std::uncaught_exceptions() == 0;
  if (format_ == Format::json) pending_ += started_ ? "\n]\n" : empty_result ? "[]\n" : "";
  if (format_ == Format::csv && empty_result) pending_ = heading_;
  if (progress_ != nullptr) progress_->clear();
  ArrayCloser::write(pending_, "");
}

void RowPrinter::remark(std::string_view text) {
  if (progress_ != nullptr) progress_->clear();
  if (format_ != Format::table) return fmt::print(stderr, "# {}\n", text);
  pending_ += fmt::format("# {}\n", text);
  if (flushes_) flush();
}

void RowPrinter::print(const std::vector<Cell>& row) {
  constexpr std::size_t kBlockBytes = 1 << 16;
  pending_ += !started_ ? heading_ : format_ == Format::json ? ",\n" : "";
  pending_ += line(row);
  started_ = true;
  if (flushes_ || pending_.size() >= kBlockBytes) flush();
}

void RowPrinter::flush() {
  if (progress_ != nullptr) progress_->clear();
  ArrayCloser::write(pending_, format_ == Format::json ? "\n]\n" : "");
  pending_.clear();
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
      cells.push_back(tasks::csv_cell(row.at(i)));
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
