// What changed between two threshold tables.
#pragma once

#include "base/progress.hpp"
#include "model/machine/machine.hpp"
#include "report/report.hpp"
#include "tuner/data/compare.hpp"
#include "tuner/tables/table.hpp"

namespace lockstep::tuner {

struct TableComparison {
  std::vector<Change> changes;
  std::vector<report::WinnerStrip> strips;  ///< old and new, for each job that changed
  bool interpolated = false;  ///< there were too many changes to predict each: see ArmPrices
};

/// Compares the tables in the situations at the edges of their rules' conditions. With a machine,
/// a band whose predicted time moves by more than `tolerance` counts as slower or faster.
/// Two tables in the tuner format are priced as RCCL or NCCL would run them.
TableComparison compare_tables(const Table& before, const Table& after, const Machine* machine,
                               double tolerance, const OnProgress& on_progress = {});

}  // namespace lockstep::tuner
