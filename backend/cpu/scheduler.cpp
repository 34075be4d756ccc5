#include "backend/cpu/scheduler.hpp"

#include <algorithm>
#include <thread>

#include "backend/cpu/fibers.hpp"
#include "backend/cpu/idle_work.hpp"

namespace lockstep::backend {
namespace {

class RoundRobin final : public Scheduler {
 public:
  void run(int count, const std::function<void(int, Scheduler&)>& body) {
    backoff_.reset();
    alone_ = count == 1;
    if (alone_) return body(0, *this);
    fibers_.start(count, [this, &body](int index) { body(index, *this); });
    while (fibers_.live() > 0) {
      for (int position = 0; position < fibers_.live();) {
        alone_ = fibers_.live() == 1;
        if (fibers_.resume(position)) ++position;
      }
      backoff_.pause();
    }
  }

  void note_progress() override { backoff_.reset(); }
  void pause() override { alone_ ? backoff_.pause() : fibers_.suspend(); }

 private:
  Fibers fibers_;
  Backoff backoff_;
  bool alone_ = true;
};

}  // namespace

void Backoff::pause() {
  using namespace std::chrono_literals;
  constexpr unsigned kSpins = 4;
  if (IdleWorkScope::run_once()) return reset();
  if (++pauses_ < kSpins) return;
  const auto now = std::chrono::steady_clock::now();
  if (pauses_ == kSpins) first_yield_ = now;
  const std::chrono::nanoseconds waited = now - first_yield_;
  if (waited < 1ms) {
    std::this_thread::yield();
  } else {
    // Dozens of ranks that wait for one would otherwise take its core, just by waking.
    std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 32, 50us, 1ms));
  }
}

void take_turns(int count, const std::function<void(int, Scheduler&)>& body) {
  thread_local RoundRobin turns;
  turns.run(count, body);
}

}  // namespace lockstep::backend
