#include "backend/hip/releases.hpp"

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

namespace lockstep::backend {
namespace {

constexpr std::chrono::milliseconds kMoment{100};

/// One line for the whole process, because a kernel on one GPU uses the memory of others. Its
/// thread exists only while there is work.
class Releases {
 public:
  static Releases& instance() {
    static auto* const releases = new Releases;  // a static destructor may free memory
    return *releases;
  }

  void add(std::function<void()> release) {
    std::unique_lock lock(mutex_);
    waiting_.push_back(std::move(release));
    if (running_ || exiting_) return;  // what holds up the one before will hold up this one
    std::thread([this] { run(); }).detach();
    running_ = true;
    ended_.wait_for(lock, kMoment, [this] { return !running_; });
  }

  bool await(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    if (!running_) return false;
    ended_.wait_for(lock, limit, [this] { return !running_; });
    return true;
  }

 private:
  /// The driver has started by now, so this handler runs before the driver's own.
  Releases() {
    std::ignore = std::atexit([] { instance().stop(); });
  }

  /// The system takes back what is left.
  void stop() {
    exiting_ = true;
    await(10 * kMoment);
  }

  void run() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty() && !exiting_) {
      std::function<void()> release = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      release();
      release = nullptr;  // what it holds may add releases
      lock.lock();
    }
    running_ = false;
    ended_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  std::deque<std::function<void()>> waiting_;
  bool running_ = false;
  std::atomic<bool> exiting_ = false;
};

}  // namespace

void release_in_background(std::function<void()> release) {
  Releases::instance().add(std::move(release));
}

bool await_releases(std::chrono::milliseconds limit) { return Releases::instance().await(limit); }

}  // namespace lockstep::backend
