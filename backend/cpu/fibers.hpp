// Coroutines with stacks of their own. Thread blocks wait for each other, so they must all be under
// way at once; as fibers, they need neither a core each nor the operating system's scheduler.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace lockstep::backend {

/// Belongs to one thread, and keeps its stacks from one use to the next.
class Fibers {
 public:
  Fibers();
  ~Fibers();

  /// Fiber i will run body(i), which must not throw. Earlier fibers must all have ended.
  void start(int count, std::function<void(int)> body);

  /// How many have not ended.
  int live() const { return live_; }

  /// Runs the `position`-th live fiber until it suspends or ends. Returns false if it ended.
  bool resume(int position);

  /// For the fiber that is running.
  void suspend();

 private:
  struct Fiber;

  std::function<void(int)> body_;
  std::vector<std::unique_ptr<Fiber>> fibers_;  ///< the live ones first
  Fiber* running_ = nullptr;
  int live_ = 0;
};

}  // namespace lockstep::backend
