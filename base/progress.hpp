// What the user sees of long work, and how they stop it.
#pragma once

#include <chrono>
#include <functional>
#include <string_view>

namespace lockstep {

/// How a library function tells of its work: the share that is done, from 0 to 1.
using OnProgress = std::function<void(double fraction)>;

/// Draws a bar on standard error if that is a terminal, and otherwise writes a line now and then.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// It calls stop_if_interrupted() too.
  void show(std::string_view label, double fraction);
  /// Call it before printing anything else.
  void clear();

 private:
  std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
  bool drawn_ = false;
};

/// For work that cannot tell how far it has come: runs it, and meanwhile shows the seconds that it
/// has taken, once they pass two. `work` runs on another thread, and should print nothing.
void with_stopwatch(std::string_view label, const std::function<void()>& work);

/// After Ctrl-C, unwinds to run_interruptibly, with an exception that is no std::exception.
void stop_if_interrupted();

/// Makes Ctrl-C stop `action` at its next stop_if_interrupted(), so that destructors run and what
/// it has printed stays well formed. The process then ends by the signal, as a shell expects. A
/// second Ctrl-C ends it at once.
void run_interruptibly(const std::function<void()>& action);

}  // namespace lockstep
