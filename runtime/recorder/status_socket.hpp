// How `lockstep status` reaches a job. Each rank listens on an abstract Unix socket, which leaves
// no file behind and cannot be reached from another host. Both ends check that the other has the
// same user.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "base/units.hpp"
#include "runtime/bootstrap/packet.hpp"

namespace lockstep::runtime {

inline constexpr std::chrono::milliseconds kLongestWatch{60'000};

class StatusServer {
 public:
  /// Runs on the server's thread, for one caller at a time.
  using Handler = std::function<Packet(std::chrono::milliseconds watch, const std::stop_token&)>;

  /// Throws Failure if it cannot listen.
  StatusServer(std::uint64_t job, Rank rank, Handler handler);
  StatusServer(const StatusServer&) = delete;
  StatusServer& operator=(const StatusServer&) = delete;
  ~StatusServer();

 private:
  void run(const std::stop_token& stop) const;

  Handler handler_;
  int listener_;
  std::jthread thread_;
};

struct LocalJob {
  std::uint64_t number = 0;
  std::vector<int> processes;
  std::vector<std::string> sockets;
};

/// This user's communicators that have a rank on this host.
std::vector<LocalJob> find_local_jobs();

/// Asks whichever of its ranks speaks first, since some may be stopped. Empty if none answers.
std::optional<Packet> ask_local_job(const LocalJob& job, std::chrono::milliseconds watch);

}  // namespace lockstep::runtime
