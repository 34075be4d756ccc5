// Makes one rank's flight record: for its dump, and for whichever rank `lockstep status` has asked.
// It needs only the control thread, so it works while the rank's own threads hang.
#pragma once

#include "base/log.hpp"
#include "runtime/bootstrap/mesh.hpp"
#include "runtime/diagnosis/launch_observer.hpp"
#include "runtime/recorder/flight_record.hpp"
#include "runtime/recorder/status_socket.hpp"

namespace lockstep::runtime {

/// Any thread may call any member.
class FlightRecorder {
 public:
  /// The references must outlive it.
  struct Surroundings {
    Mesh& mesh;
    std::uint64_t job;
    const CallLog& calls;
    LaunchObserver& observer;
    std::string dump_prefix;  ///< empty for no dumps
    Log log;
  };

  explicit FlightRecorder(Surroundings surroundings);
  FlightRecorder(const FlightRecorder&) = delete;
  FlightRecorder& operator=(const FlightRecorder&) = delete;
  ~FlightRecorder();

  void note_failure(std::string verdict);
  /// A file that cannot be written is announced, and not thrown.
  void dump() const;

 private:
  FlightRecord record() const;
  FlightRecord blank_record(Rank rank) const;
  Packet answer(std::string_view question) const;
  Packet survey(std::chrono::milliseconds watch, const std::stop_token& stop) const;

  Surroundings around_;
  mutable std::mutex mutex_;
  std::string failure_;
  std::optional<StatusServer> server_;
};

/// The records of all the job's ranks, on every host, once they have timed their launches for
/// `watch`. Empty if no rank on this host answers.
JobRecords ask_status(const LocalJob& job, std::chrono::milliseconds watch);

}  // namespace lockstep::runtime
