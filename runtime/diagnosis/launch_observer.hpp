// Gives the call log its times. A call on a stream returns long before it runs, and a graph is
// replayed with no call at all, so they come from looking at what the kernels post.
#pragma once

#include <atomic>

#include "runtime/diagnosis/call_log.hpp"
#include "runtime/diagnosis/kernel_monitor.hpp"

namespace lockstep::runtime {

/// Any thread may call any member. Once the communicator has failed, it keeps what it saw last.
class LaunchObserver {
 public:
  static constexpr std::chrono::microseconds kClosePeriod{250};

  struct Waiting {
    std::vector<Rank> awaited;
    std::chrono::microseconds stalled{};   ///< for how long no wait has ended
    std::optional<CallRecord> for_signal;  ///< a one-sided wait, which the log does not have
  };

  LaunchObserver(const KernelMonitor& monitor, CallLog& log, bool always_closely)
      : monitor_(monitor), log_(log), always_closely_(always_closely) {}

  /// Until then there is nothing to time.
  void expect_launches() { has_launches_.store(true, std::memory_order_relaxed); }
  void look();
  /// Every launch that was not captured has finished.
  void note_idle();

  /// Whether it wants to look every kClosePeriod.
  bool looks_closely() const;
  void look_closely_for(std::chrono::milliseconds span) { close_until_ = wall_time() + span; }

  Waiting waiting() const;
  /// Without a proxy, only the next launch says that one has ended.
  bool sees_ends() const { return monitor_.context().has_proxy; }

 private:
  void note_waits(const std::vector<kernels::Wait>& waits, Instant now);
  void follow_launches(std::uint64_t finished, Instant now);

  const KernelMonitor& monitor_;
  CallLog& log_;
  bool always_closely_;
  std::atomic<bool> has_launches_ = false;
  std::atomic<Instant> close_until_{};

  mutable std::mutex mutex_;
  Instant last_look_;
  std::uint64_t started_ = 0;
  std::uint64_t ended_ = 0;
  Instant last_busy_;  ///< when launch `started_` was last seen to be running
  std::uint64_t waits_digest_ = 0;
  Instant stalled_since_;
  Waiting waiting_;
};

}  // namespace lockstep::runtime
