// Where each format's reader delivers what it finds in one file.
#pragma once

#include <map>
#include <set>

#include "tuner/data/import.hpp"
#include "tuner/data/record.hpp"

namespace lockstep::tuner {

class RowCollector {
 public:
  RowCollector(const std::string& name, const Corrections& corrections, Dataset& dataset);

  const Corrections& corrections() const { return corrections_; }
  const std::string& file() const { return *file_; }

  /// From now on, `on_line` hears now and then of the line that has been reached.
  void watch(std::function<void(int)> on_line) { on_line_ = std::move(on_line); }

  /// Checks and corrects the row or transfer, and adds it to the dataset. Throws BadInput.
  void add(const Record& record, int line);
  void add(TimedTransfer transfer, int line);

  /// A note is made once for a file, at the first line that it applies to.
  void note(int line, const std::string& text);
  BadInput error(int line, std::string_view text) const;

 private:
  void add_measurements(const Record& record, int line);
  void add_transfer(const Record& record, int line);
  void read_job(const Record& record, int line, Measurement& row);
  void read_choice(const Record& record, Measurement& row);
  void read_processes(const Record& record, int line, Measurement& row);
  void before_row(int line) const;

  /// As parse(), but quick for the few spellings that a file repeats on every row.
  template <Spelled Enum>
  std::optional<Enum> named(const Record& record, Field field);

  std::shared_ptr<const std::string> file_;
  const Corrections& corrections_;
  Dataset& dataset_;
  std::function<void(int)> on_line_;
  std::set<std::string> noted_;
  std::map<Field, std::map<std::string, int, std::less<>>> spellings_;
  std::map<std::string, Measurement, std::less<>> algorithms_;
};

/// The readers. Each returns false, having added nothing, if the text is not in its format.
bool read_json(std::string_view text, RowCollector& collector);
bool read_csv(std::string_view text, RowCollector& collector);
bool read_transferbench(std::string_view text, RowCollector& collector);
bool read_log(std::string_view text, RowCollector& collector);

}  // namespace lockstep::tuner
