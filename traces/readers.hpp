// The readers of each format. They throw BadInput.
#pragma once

#include "traces/input.hpp"
#include "traces/profile.hpp"

namespace lockstep::traces {

/// What the files of one job have given so far.
struct ProfileReading {
  Profile profile;
  /// From PyTorch's execution traces, by rank: the splits of each all-to-all, in order.
  std::map<Rank, std::vector<std::vector<Bytes>>> splits;
  bool has_execution_trace = false;
  std::size_t gpu_events = 0;

  void count_gpu_event(const TraceInput& input);
  /// A file that does not state its rank has the one in its name, or else the next.
  void add_rank(const TraceInput& input, std::optional<int> stated, RankProfile rank);
};

/// These look only at the start of a file.
bool resembles_pytorch(std::string_view start);
bool resembles_chakra(std::string_view start);

/// A profiler trace or an execution trace.
void read_pytorch(TraceInput& input, ProfileReading& reading);
void read_chakra(TraceInput& input, ProfileReading& reading);

}  // namespace lockstep::traces
