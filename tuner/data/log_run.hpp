// One run of rccl-tests or nccl-tests within a log: what its lines said, and the rows that follow.
#pragma once

#include "tuner/data/row_collector.hpp"

namespace lockstep::tuner {

/// The columns of a log's table.
struct LogLayout {
  std::vector<Field> fields;  ///< empty if the log has no header
  bool milliseconds = false;  ///< as in 2017

  /// How many words a whole row has, not counting the optional ones after its last result.
  std::size_t width() const;
};

/// An algorithm, protocol and channel count as a log spells them. Each may be empty.
struct LoggedChoice {
  std::string algorithm;
  std::string protocol;
  std::string channels;
};

struct LogRun {
  struct Row {
    std::string text;
    int line;
  };

  int first_line = 0;
  std::optional<Collective> collective;
  std::map<int, std::string> hosts;   ///< by rank, from the device list
  std::map<int, std::string> groups;  ///< likewise: the communicator that each rank is in
  int ranks = 0;                      ///< from a label
  int nodes = 0;                      ///< likewise
  std::string gpu;
  std::string origin;
  LoggedChoice forced;
  std::map<std::uint64_t, LoggedChoice> chosen;  ///< by size, from NCCL_DEBUG=INFO
  std::vector<Row> rows;
};

/// With NCCL_TESTS_SPLIT or NCCL_TESTS_SPLIT_MASK, the processes form several communicators that
/// run side by side, and the rows are those of one. Cuts the run's device list down to the first.
void keep_first_communicator(LogRun& run, int line, RowCollector& collector);

/// Works out what the run does not state but its columns prove, and adds its rows.
void deliver(const LogRun& run, const LogLayout& layout, RowCollector& collector);

}  // namespace lockstep::tuner
