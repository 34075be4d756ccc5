#include "backend/cpu/idle_work.hpp"

#include <map>
#include <mutex>

namespace lockstep::backend {

struct PostedIdleWork {
  std::mutex mutex;
  IdleWork::Work work;  ///< empty once the IdleWork has ended

  bool run_once(bool last) {
    const std::scoped_lock lock(mutex);
    return work && work(last);
  }
};

namespace {

struct IdleWorkRegistry {
  std::mutex mutex;
  std::map<const kernels::Status*, std::shared_ptr<PostedIdleWork>> by_status;
};

/// Never destroyed: a communicator may be closed while the process exits.
IdleWorkRegistry& idle_work_registry() {
  static auto* const board = new IdleWorkRegistry;
  return *board;
}

thread_local PostedIdleWork* current_idle_work = nullptr;

}  // namespace

IdleWork::IdleWork(const kernels::Status& status, Work work) : status_(status) {
  const auto posted = std::make_shared<PostedIdleWork>();
  posted->work = std::move(work);
  const std::scoped_lock lock(idle_work_registry().mutex);
  idle_work_registry().by_status[&status] = posted;
}

IdleWork::~IdleWork() {
  std::unique_lock board_lock(idle_work_registry().mutex);
  const auto entry = idle_work_registry().by_status.extract(&status_);
  board_lock.unlock();
  const std::scoped_lock lock(entry.mapped()->mutex);
  entry.mapped()->work = nullptr;
}

IdleWorkScope::IdleWorkScope(const kernels::Launch& launch) {
  if (!launch.context.has_proxy) return;
  const std::scoped_lock lock(idle_work_registry().mutex);
  const auto entry = idle_work_registry().by_status.find(launch.context.status);
  if (entry != idle_work_registry().by_status.end()) idle_work_ = entry->second;
  current_idle_work = idle_work_.get();
}

IdleWorkScope::~IdleWorkScope() {
  current_idle_work = nullptr;
  if (idle_work_) idle_work_->run_once(/*last=*/true);
}

bool IdleWorkScope::run_once() {
  return current_idle_work != nullptr && current_idle_work->run_once(/*last=*/false);
}

}  // namespace lockstep::backend
