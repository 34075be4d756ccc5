// What one rank says about itself, to `lockstep status` or in a dump.
#pragma once

#include <span>

#include "model/names.hpp"
#include "runtime/bootstrap/packet.hpp"
#include "runtime/diagnosis/call_log.hpp"

namespace lockstep::runtime {

struct FlightRecord {
  /// Of a rank that is not `here`, only the first few fields are known.
  enum class Whereabouts : std::uint8_t { here, silent, gone, closed, no_dump };

  std::uint64_t job = 0;  ///< JobInfo::number
  Rank rank{};
  int ranks = 0;
  Whereabouts whereabouts = Whereabouts::here;
  std::string host;

  int process = 0;
  Instant taken;
  std::uint64_t collectives = 0;  ///< that it has made, counting those that `calls` leaves out
  std::vector<Rank> awaited;
  std::chrono::microseconds stalled{};  ///< for how long none of its waits has ended
  std::string failure;                  ///< the verdict, if the communicator has failed
  std::vector<CallRecord> calls;        ///< oldest first

  bool is_here() const { return whereabouts == Whereabouts::here; }
  /// The call that it is in, or else the next that is queued, or else the last. Null without calls.
  const CallRecord* current_call() const;

  Packet packed() const;
  static FlightRecord unpacked(std::string_view packet);
};

/// The records of one communicator, by rank.
using JobRecords = std::vector<FlightRecord>;

}  // namespace lockstep::runtime

template <>
struct lockstep::Spelling<lockstep::runtime::FlightRecord::Whereabouts> {
  static constexpr std::string_view what = "whereabouts";
  static constexpr std::array names{"here", "silent", "gone", "closed", "missing"};
};

template <>
struct lockstep::Spelling<lockstep::runtime::CallRecord::Role> {
  static constexpr std::string_view what = "role";
  static constexpr std::array names{"collective", "send", "receive", "wait"};
};

template <>
struct lockstep::Spelling<lockstep::runtime::CallProgress::State> {
  static constexpr std::string_view what = "state";
  static constexpr std::array names{"captured", "queued", "running", "launched", "done"};
};

template <>
struct lockstep::Spelling<lockstep::runtime::CallProgress::Way> {
  static constexpr std::string_view what = "way";
  static constexpr std::array names{"direct", "stream", "graph"};
};
