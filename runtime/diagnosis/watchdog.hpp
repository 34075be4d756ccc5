// The thread that keeps a communicator from hanging. While kernels make progress it only reads
// their status. When one waits, it compares calls with the awaited peers; when a peer has gone or
// the deadline passes, it asks all ranks who is at fault. A verdict ends the communicator
// everywhere.
#pragma once

#include <thread>

#include "runtime/diagnosis/inquiry.hpp"
#include "runtime/diagnosis/launch_observer.hpp"

namespace lockstep::runtime {

class Watchdog {
 public:
  /// `on_failure` runs once, on the watchdog's thread, before any call reports the verdict.
  Watchdog(Mesh& mesh, const KernelMonitor& monitor, const CallLog& log, LaunchObserver& observer,
           std::function<void(const Verdict&)> on_failure);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// Ends the communicator on all ranks. Does not wait.
  void report(std::string diagnosis) { inquiry_.set_verdict({std::move(diagnosis)}); }
  /// Likewise, and then throws the verdict, which may be an earlier one.
  [[noreturn]] void fail(std::string diagnosis) {
    report(std::move(diagnosis));
    throw_verdict();
  }
  /// Likewise for a split or a registration that a peer has failed. It also works after `abort`.
  [[noreturn]] void fail_setup(const std::string& diagnosis);
  /// Ends this rank's kernels, and tells no one until it leaves.
  void abort(std::string_view reason);

  /// Throws Misuse or PeerFailure once the communicator has ended.
  void check() {
    if (monitor_.aborted()) throw_verdict();
  }

  /// Call it with each launch. While nothing runs, the thread looks only seldom.
  void expect_work() {
    if (dozing_.load(std::memory_order_relaxed) && dozing_.exchange(false)) wake();
  }

  /// How long a call may stall. It starts as the mesh's limit.
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }
  /// Whether `peer` has died or closed the communicator.
  bool has_gone(Rank peer);

  /// Compares with the next rank the calls in which this one may not have waited for anybody.
  void audit();

 private:
  using Clock = std::chrono::steady_clock;

  void run(const std::stop_token& stop);
  void wake();
  void rest(std::chrono::milliseconds pause, const std::stop_token& stop);
  void on_verdict(const Verdict& verdict);
  std::chrono::milliseconds next_pause();
  Verdict explain(const kernels::Mismatch& mismatch, const std::stop_token& stop);
  void inspect(const std::stop_token& stop);
  std::vector<Stall> find_stalls(Clock::time_point now);
  CallRecord call_of(const KernelMonitor::Launch& launch, const kernels::Wait& wait) const;
  void inquire(const std::vector<Stall>& stalls, const std::stop_token& stop);
  void survey(const std::vector<Stall>& stalls, const std::stop_token& stop);
  [[noreturn]] void throw_verdict();

  Mesh& mesh_;
  const KernelMonitor& monitor_;
  const CallLog& log_;
  LaunchObserver& observer_;
  std::function<void(const Verdict&)> on_failure_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool woken_ = false;
  bool aborted_ = false;
  std::optional<Verdict> outcome_;          ///< what calls report
  std::atomic<std::uint64_t> audited_ = 0;  ///< the ordinal of a collective
  std::atomic<bool> dozing_ = false;
  std::atomic<std::chrono::milliseconds> timeout_ = mesh_.wait_limit().limit;

  // These belong to the thread.
  std::uint64_t sequence_ = 0;
  std::uint64_t finished_ = 0;
  int quiet_ticks_ = 0;
  std::map<std::uint64_t, Clock::time_point> waiting_since_;  ///< by packed Wait
  Clock::time_point next_inquiry_;
  std::optional<Clock::time_point> peer_gone_since_;

  Inquiry inquiry_;
  std::jthread thread_;
};

}  // namespace lockstep::runtime
