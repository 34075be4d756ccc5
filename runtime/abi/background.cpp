#include "runtime/abi/background.hpp"

#include <utility>

namespace lockstep::runtime {

void Background::start(Queue queue, std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (!busy()) error_ = nullptr;
  std::shared_future<void>& last = last_.at(static_cast<std::size_t>(queue));
  // The thread lets go of the task and of its predecessor, which its future would otherwise keep.
  last = std::async(std::launch::async, [this, before = last, own = std::move(task)]() mutable {
    if (before.valid()) std::exchange(before, {}).wait();
    std::exception_ptr error;
    try {
      std::exchange(own, nullptr)();
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock finishing(mutex_);
    if (!error_) error_ = error;
    --unfinished_;
  });
  ++unfinished_;
}

void Background::wait() const {
  if (!busy()) return;
  std::unique_lock lock(mutex_);
  const auto tasks = last_;
  lock.unlock();
  for (const std::shared_future<void>& task : tasks) {
    if (task.valid()) task.wait();
  }
}

void Background::check() const {
  const std::scoped_lock lock(mutex_);
  if (error_) std::rethrow_exception(error_);
}

}  // namespace lockstep::runtime
