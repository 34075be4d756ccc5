// Host work that CPU kernels take on when they would otherwise wait. Where cores are scarce, that
// is far quicker than giving the core to a thread that does the same.
#pragma once

#include <functional>
#include <memory>

#include "kernels/launch.hpp"

namespace lockstep::backend {

/// While it lives, it applies to the launches that report to `status`.
class IdleWork {
 public:
  /// Must not block or throw. Returns whether it got anything done. `last` is true on the call that
  /// follows the launch's end.
  using Work = std::function<bool(bool last)>;

  IdleWork(const kernels::Status& status, Work work);
  IdleWork(const IdleWork&) = delete;
  IdleWork& operator=(const IdleWork&) = delete;
  /// Waits for a call that is running.
  ~IdleWork();

 private:
  const kernels::Status& status_;
};

struct PostedIdleWork;

/// Gives the calling thread a launch's idle work, if it has one, for as long as the object lives.
class IdleWorkScope {
 public:
  explicit IdleWorkScope(const kernels::Launch& launch);
  IdleWorkScope(const IdleWorkScope&) = delete;
  IdleWorkScope& operator=(const IdleWorkScope&) = delete;
  ~IdleWorkScope();

  /// Does the calling thread's idle work once. Returns whether it got anything done.
  static bool run_once();

 private:
  std::shared_ptr<PostedIdleWork> idle_work_;
};

}  // namespace lockstep::backend
