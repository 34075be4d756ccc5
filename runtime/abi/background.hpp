// The splits, shrinks and window registrations of a non-blocking communicator, which go on after
// their calls have returned.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <future>
#include <mutex>

namespace lockstep::runtime {

/// Any thread may call any member. It waits for its tasks when it is destroyed.
class Background {
 public:
  /// The tasks of a queue run in order. A shrink is how a job gets away from a rank that holds up
  /// the other tasks, so it does not wait for those.
  enum class Queue : std::uint8_t { all_ranks, survivors };

  ~Background() { wait(); }

  void start(Queue queue, std::function<void()> task);

  bool busy() const { return unfinished_ > 0; }
  void wait() const;
  /// Throws the first error that a task has had since the last one was started on an idle object.
  void check() const;

 private:
  mutable std::mutex mutex_;
  std::array<std::shared_future<void>, 2> last_;  ///< by queue
  std::atomic<int> unfinished_ = 0;
  std::exception_ptr error_;
};

}  // namespace lockstep::runtime
