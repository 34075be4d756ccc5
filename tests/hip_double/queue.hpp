// A hardware queue. It runs its tasks one after another, whichever streams they came from.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/hip_double/state.hpp"

namespace hip_double {

/// Never destroyed, since a process may exit while a kernel runs.
class Queue {
 public:
  /// Stands for a task and all before it.
  struct Position {
    Queue* queue = nullptr;  ///< null for no task
    std::uint64_t tasks = 0;

    bool reached() const {
      if (queue == nullptr) return true;
      const std::scoped_lock lock(queue->mutex_);
      return queue->finished_ >= tasks;
    }
    void await() const {
      if (queue == nullptr) return;
      std::unique_lock lock(queue->mutex_);
      queue->advanced_.wait(lock, [this] { return queue->finished_ >= tasks; });
    }
  };

  ~Queue() = delete;

  Position push(Task task) {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(has_thread_, true)) std::thread([this] { run(); }).detach();
    waiting_.push_back(std::move(task));
    has_task_.notify_one();
    return {this, ++pushed_};
  }

 private:
  /// An idle queue gives up its thread, so that a test for leaks can count threads.
  void run() {
    std::unique_lock lock(mutex_);
    while (has_task_.wait_for(lock, std::chrono::milliseconds(200),
                              [this] { return !waiting_.empty(); })) {
      Task task = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      ++finished_;
      advanced_.notify_all();
    }
    has_thread_ = false;
  }

  std::mutex mutex_;
  std::condition_variable has_task_;
  std::condition_variable advanced_;
  std::deque<Task> waiting_;
  bool has_thread_ = false;
  std::uint64_t pushed_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace hip_double
