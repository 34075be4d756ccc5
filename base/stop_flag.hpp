// How one thread stops another's long work. The work calls stop_if_interrupted() now and then, and
// that throws once the flag of its thread is raised, or the program has had Ctrl-C.
#pragma once

#include <atomic>

#include "base/progress.hpp"

namespace lockstep {

/// What stop_if_interrupted() throws. It is no std::exception, so that no handler of errors takes
/// it.
struct Interrupted {};

class StopFlag {
 public:
  void raise() { raised_ = true; }
  bool is_raised() const { return raised_; }

  /// That of the calling thread, or null. Work that starts threads passes it on to them.
  static const StopFlag* current();

  /// Makes `flag`, which may be null, the calling thread's.
  class Scope {
   public:
    explicit Scope(const StopFlag* flag);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const StopFlag* before_;
  };

 private:
  std::atomic<bool> raised_ = false;
};

}  // namespace lockstep
