// A hardware queue. It runs its tasks one after another, whichever streams they came from.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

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
    if (pushed_ == 0) std::thread([this] { run(); }).detach();
    waiting_.push_back(std::move(task));
    has_task_.notify_one();
    return {this, ++pushed_};
  }

 private:
  [[noreturn]] void run() {
    for (;;) {
      next()();
      const std::scoped_lock lock(mutex_);
      ++finished_;
      advanced_.notify_all();
    }
  }

  Task next() {
    std::unique_lock lock(mutex_);
    has_task_.wait(lock, [this] { return !waiting_.empty(); });
    Task task = std::move(waiting_.front());
    waiting_.pop_front();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable has_task_;
  std::condition_variable advanced_;
  std::deque<Task> waiting_;
  std::uint64_t pushed_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace hip_double
