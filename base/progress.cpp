#include "base/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <utility>

#include "base/stop_flag.hpp"

namespace lockstep {
namespace {

volatile std::sig_atomic_t interrupted = 0;
thread_local const StopFlag* threads_stop_flag = nullptr;

}  // namespace

void Progress::show(std::string_view label, double fraction) {
  using namespace std::chrono_literals;
  stop_if_interrupted();
  static const bool on_terminal = isatty(STDERR_FILENO) != 0;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_shown_ < (on_terminal ? 100ms : 2s)) return;
  last_shown_ = now;
  fraction = std::clamp(fraction, 0.0, 1.0);
  if (!on_terminal) return fmt::print(stderr, "{} {:.0f}%\n", label, 100 * fraction);
  constexpr int kWidth = 24;
  fmt::print(stderr, "\r[{:<{}}] {:3.0f}% {}\x1b[K",
             std::string(static_cast<std::size_t>(fraction * kWidth), '#'), kWidth, 100 * fraction,
             label);
  drawn_ = true;
}

void Progress::clear() {
  if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

void with_stopwatch(std::string_view label, const std::function<void()>& work) {
  constexpr std::chrono::seconds kTick(2);
  const bool on_terminal = isatty(STDERR_FILENO) != 0;
  std::future<void> done = std::async(std::launch::async, work);
  int ticks = 0;
  while (done.wait_for(kTick) != std::future_status::ready) {
    fmt::print(stderr, "{}: {} s so far{}", label, ++ticks * kTick.count(),
               on_terminal ? '\r' : '\n');
  }
  if (on_terminal && ticks > 0) std::fputs("\x1b[K", stderr);
  done.get();
}

const StopFlag* StopFlag::current() { return threads_stop_flag; }

StopFlag::Scope::Scope(const StopFlag* flag) : before_(std::exchange(threads_stop_flag, flag)) {}
StopFlag::Scope::~Scope() { threads_stop_flag = before_; }

void stop_if_interrupted() {
  const StopFlag* flag = threads_stop_flag;
  if (interrupted != 0 || (flag != nullptr && flag->is_raised())) throw Interrupted{};
}

void run_interruptibly(const std::function<void()>& action) {
  struct sigaction once{};
  once.sa_handler = [](int) { interrupted = 1; };
  once.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &once, nullptr);
  try {
    action();
  } catch (const Interrupted&) {
    std::fflush(stdout);
    std::fputs("lockstep: interrupted\n", stderr);
    std::raise(SIGINT);
    std::_Exit(1);  // if the signal is blocked
  }
}

}  // namespace lockstep
