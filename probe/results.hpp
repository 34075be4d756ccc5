// A finished probe, and the shapes in which its readings are shown.
#pragma once

#include "probe/diagnosis.hpp"
#include "report/report.hpp"

namespace lockstep::probe {

struct Results {
  Site site;
  tuner::Origin origin;
  std::vector<Series> series;
  std::vector<Finding> findings;

  /// "2 nodes of mi300x, simulated"
  std::string setting() const;
  /// Whether a transfer failed, delivered wrong data or missed its floor.
  bool failed() const;
  /// The verdict in a few words: "healthy", or "1 culprit, node 1 NIC 3 (nic3)".
  std::string headline() const;
  /// A sentence for each finding, for the floors that were missed besides, and for a fabric that
  /// limits the rates. Only without any of these is there one that says "healthy".
  std::vector<std::string> verdict() const;
  /// The site's machine, with the NICs and GPU links that were found slow or dead.
  Machine degraded_machine() const;
};

/// Readings laid out by source and destination.
struct ReadingGrid {
  /// A label has several words: "node 1", "mlx5_3", "GPU 3".
  using Label = std::vector<std::string>;

  std::string title;
  std::vector<Label> rows;
  std::vector<Label> columns;
  std::vector<const Reading*> cells;  ///< row by row; null where nothing ran
};

/// One for each node, and one for the NICs of all nodes. For rings, one of nodes by NIC.
std::vector<ReadingGrid> grids_of(const Series& series, const Site& site);

/// "node 1 mlx5_3", "node 0 GPU 2", "node 0 CPU 1"
std::string end_name(tuner::TransferEnd end, const Site& site);

/// The rates of the sound readings with like ends, in GB/s.
struct Summary {
  std::string what;  ///< "gpu to gpu"
  std::size_t transfers = 0;
  double lowest = 0;
  double mean = 0;
  double highest = 0;
  double expected = 0;  ///< mean
};

std::vector<Summary> summaries_of(const Series& series);

/// For a check: "pass" with the narrowest margin, or a line for each floor that was missed.
std::vector<std::string> check_lines(const Series& series);

/// With a heat map for each grid.
report::Report page_of(const Results& results, std::string title);

}  // namespace lockstep::probe
