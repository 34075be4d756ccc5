// Dataset rows on standard output. `lockstep import` reads back all three formats.
#pragma once

#include <span>

#include "cli/output.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::cli {

/// A table looks like rccl-tests', and names the job in a comment whenever it changes.
class DatasetPrinter {
 public:
  /// `extra` columns follow the usual ones.
  explicit DatasetPrinter(Format format, const std::vector<Column>& extra = {});

  void remark(std::string_view text) const { printer_.remark(text); }

  void stop_flushing() { printer_.stop_flushing(); }

  /// `extra` has one cell for each extra column.
  void print(const tuner::Measurement& row, std::span<const Cell> extra = {});

 private:
  Format format_;
  RowPrinter printer_;
  std::string job_;
};

/// Prints the rows, and the transfers as `sendrecv` rows with columns for their two ends.
void print_dataset(Format format, const tuner::Dataset& dataset);

}  // namespace lockstep::cli
