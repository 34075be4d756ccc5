// Streams, events and graphs for the CPU, with the rules that HIP has for them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "backend/cpu/cpu_device.hpp"
#include "backend/cpu/workers.hpp"

namespace lockstep::backend {

struct HostEvent;
struct HostGraph;

struct RecordTask {
  std::shared_ptr<HostEvent> event;
  std::uint64_t recording;
};

struct WaitTask {
  std::shared_ptr<HostEvent> event;
  std::uint64_t recording;
};

using Task = std::variant<kernels::Launch, Copy, RecordTask, WaitTask, std::shared_ptr<HostGraph>>;

/// The streams of one capture add to one list, so a replay runs their work in the order of capture.
struct HostGraph {
  std::uint64_t id = 0;
  std::vector<Task> tasks;
  bool capturing = true;
};

struct HostEvent {
  /// Waits for the latest recording, for at most `limit`. Returns whether it has happened.
  bool await(std::optional<std::chrono::milliseconds> limit = {});

  std::mutex mutex;
  std::condition_variable changed;
  std::uint64_t recordings = 0;
  std::uint64_t reached = 0;
  std::chrono::steady_clock::time_point time;
  std::weak_ptr<HostGraph> capture;  ///< in which it was last recorded
};

/// What a device's streams run on.
struct StreamEngine {
  LaunchRunner run_launch;
  Workers workers;
};

class HostStream {
 public:
  /// A deferred stream's work waits for `start` or `finish`.
  HostStream(std::shared_ptr<StreamEngine> engine, bool deferred);
  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;
  ~HostStream() { finish(); }  // NOLINT(bugprone-exception-escape): queued work has no caller left

  void enqueue(Task task);
  void record(const std::shared_ptr<HostEvent>& event);
  void wait(const std::shared_ptr<HostEvent>& event);

  /// Hands the queued work to a worker.
  void start();
  /// Returns when the queue is empty. Work that nobody has taken runs on the calling thread.
  void finish();

  std::shared_ptr<HostGraph> capture();
  void begin_capture();
  std::shared_ptr<HostGraph> end_capture();

 private:
  void drain();
  void perform(const Task& task);

  std::shared_ptr<StreamEngine> engine_;
  bool deferred_;
  std::mutex mutex_;
  std::condition_variable idle_;
  std::vector<Task> queued_;
  std::vector<Task> running_;  ///< changes places with queued_, so neither is allocated again
  bool draining_ = false;
  std::shared_ptr<HostGraph> capture_;
};

}  // namespace lockstep::backend
