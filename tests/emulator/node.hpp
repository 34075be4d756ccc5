// The emulated GPUs of one process, for kernels that start at any time and that hosts and other
// processes talk to. One thread runs them all.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "tests/emulator/scheduler.hpp"

namespace lockstep::emulator {

class Node {
 public:
  /// Kernels that have all waited in vain for `hopeless` count as deadlocked.
  Node(std::uint64_t seed, std::chrono::seconds hopeless);

  /// Returns when the kernel has ended. A fault or a deadlock is printed and ends the process, as
  /// a memory fault does on ROCm.
  void run(KernelLaunch launch);

 private:
  struct Submission {
    KernelLaunch launch;
    const Dispatch* dispatch = nullptr;
    bool ended = false;
  };

  void work(const std::stop_token& stop);
  bool start_and_end_submissions();

  std::uint64_t seed_;
  std::chrono::seconds hopeless_;
  Scheduler scheduler_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Submission*> submissions_;
  std::jthread thread_;  // last: it uses the rest
};

}  // namespace lockstep::emulator
