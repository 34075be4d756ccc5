// The records of a job on one clock: who comes late to its collectives, and a timeline of them.
#pragma once

#include <map>

#include "base/trace.hpp"
#include "runtime/recorder/flight_record.hpp"

namespace lockstep::runtime {

/// One rank's side of a call.
struct Attendance {
  Rank rank;
  const CallRecord* call;
};

/// The collectives by their sequence numbers, each with the ranks whose records have it.
using Roster = std::map<std::uint64_t, std::vector<Attendance>>;

Roster roster_of(const JobRecords& job);

/// By rank, how far its host's clock is ahead of the first host's. A collective in which every rank
/// needs every other ends on all hosts at about the same moment, whoever came late. Without any of
/// those, the clocks are trusted.
std::vector<std::chrono::microseconds> clock_offsets(const JobRecords& job, const Roster& roster);

/// *Lateness* is how long after the median of the other ranks one started a call.
struct Punctuality {
  int last_in = 0;                            ///< so many calls
  std::chrono::microseconds usual{};          ///< the median lateness
  std::chrono::microseconds nearly_always{};  ///< reached in three calls of four
};

struct Arrivals {
  int calls = 0;  ///< that every rank which is here has a precise start for
  std::vector<Punctuality> ranks;
};

Arrivals compare_arrivals(const JobRecords& job, const Roster& roster);

/// A track for each rank and job. If there are too many calls, each rank's latest are kept.
Trace timeline_of(std::span<const JobRecords> jobs);

}  // namespace lockstep::runtime
