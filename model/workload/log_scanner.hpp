// Finds one GPU's calls in the text that NCCL_DEBUG=INFO writes. Each line should be
//   HOST:PID:TID [GPU] NCCL INFO TEXT
// but processes that share a file write into each other's lines.
#pragma once

#include <vector>

#include "model/workload/logged_communicators.hpp"

namespace lockstep {

inline constexpr std::string_view kLogMark = "NCCL INFO ";
inline constexpr std::string_view kCallMark = ": opCount ";

struct LoggedCall {
  std::string writer;  ///< "HOST:PID [GPU]"; empty if it is not known
  std::string_view text;
  int line;
  bool shared_line;  ///< its line has parts of another writer's, so the text may be theirs
  LoggedCommunicators::Id communicator;
};

struct ScannedLog {
  std::string followed;           ///< the first writer to log a call on a line of its own
  std::vector<LoggedCall> calls;  ///< those that may be that writer's
  LoggedCommunicators communicators;
};

/// The result points into `text`.
ScannedLog scan_log(std::string_view text);

}  // namespace lockstep
