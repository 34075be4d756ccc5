// A dataset's rows as a result. `lockstep import` reads back all three formats.
#pragma once

#include <span>

#include "tasks/session.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::tasks {

/// A table looks like rccl-tests', and names the job in a comment whenever it changes.
class DatasetPrinter {
 public:
  /// `extra` columns follow the usual ones.
  DatasetPrinter(Session& session, Format format, const std::vector<Column>& extra = {});

  void remark(std::string_view text) const { rows_->remark(text); }

  void stop_flushing() { rows_->stop_flushing(); }

  /// `extra` has one cell for each extra column.
  void print(const tuner::Measurement& row, std::span<const Cell> extra = {});

 private:
  Format format_;
  std::unique_ptr<Rows> rows_;
  std::string job_;
};

/// Prints the rows, and the transfers as `sendrecv` rows with columns for their two ends.
void print_dataset(Session& session, Format format, const tuner::Dataset& dataset);

}  // namespace lockstep::tasks
