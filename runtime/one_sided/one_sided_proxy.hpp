// The one-sided proxy: a thread that carries puts to the peers whose memory this rank cannot map,
// and lands theirs. It starts with the first line.
//
// A group leaves its deliveries here as a *batch*. When the stream gets that far, a kernel
// rings the doorbell with the batch's number, so a graph's replay needs no host call.
#pragma once

#include <atomic>
#include <thread>

#include "runtime/diagnosis/kernel_monitor.hpp"
#include "runtime/one_sided/accounts.hpp"
#include "runtime/one_sided/put_connection.hpp"

namespace lockstep::runtime {

class OneSidedProxy {
 public:
  /// All of these must outlive it.
  struct Surroundings {
    Mesh& mesh;
    backend::Device& device;
    const JobInfo& job;
    const tuner::Settings& settings;
    const Log& log;
    const KernelMonitor& monitor;
    ReportFailure report;
  };

  OneSidedProxy(Surroundings surroundings, Postbox postbox);
  OneSidedProxy(const OneSidedProxy&) = delete;
  OneSidedProxy& operator=(const OneSidedProxy&) = delete;
  ~OneSidedProxy();

  void add_window(std::uint32_t window, std::byte* start, Bytes size);
  void remove_window(std::uint32_t window);

  /// Returns the batch's number. A first delivery to a peer, or to one of its windows, needs
  /// an answer from its control thread. Throws Failure without one.
  std::uint64_t submit(std::vector<Delivery> deliveries, bool replayed);

 private:
  using Clock = std::chrono::steady_clock;

  struct PutBatch {
    std::vector<Delivery> deliveries;
    bool replayed = false;
  };

  /// For every thread but the one-sided proxy's, which makes way for it.
  std::unique_lock<std::mutex> visit();
  void introduce(const Delivery& delivery);
  Packet answer(Rank from, std::string_view question);
  void start();

  void run(const std::stop_token& stop);
  bool work();
  bool poll_doorbell();
  void check_deadline(Rank laggard) const;

  Surroundings around_;
  Postbox postbox_;

  std::atomic<int> visitors_ = 0;
  std::mutex mutex_;
  Exposure exposure_;
  std::map<Rank, PutSender> out_;
  std::map<Rank, PutReceiver> in_;
  std::map<std::uint64_t, PutBatch> batches_;
  std::uint64_t submitted_ = 0;
  bool delivering_ = false;
  Clock::time_point last_progress_;

  std::jthread thread_;  // last: it uses the rest
};

}  // namespace lockstep::runtime
