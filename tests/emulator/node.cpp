#include "tests/emulator/node.hpp"

#include <cstdlib>

#include "base/error.hpp"

namespace lockstep::emulator {

Node::Node(std::uint64_t seed, std::chrono::seconds hopeless)
    : seed_(seed),
      hopeless_(hopeless),
      scheduler_(seed),
      thread_([this](const std::stop_token& stop) {
        try {
          work(stop);
        } catch (const std::exception& fault) {
          fmt::print(stderr, "Emulated GPU, seed {}: {}\n", seed_, fault.what());
          std::abort();
        }
      }) {}

void Node::run(KernelLaunch launch) {
  Submission submission{std::move(launch)};
  std::unique_lock lock(mutex_);
  submissions_.push_back(&submission);
  changed_.notify_all();
  changed_.wait(lock, [&] { return submission.ended; });
}

/// Returns whether there were any.
bool Node::start_and_end_submissions() {
  bool some = false;
  for (Submission* each : submissions_) {
    if (each->dispatch == nullptr) {
      each->dispatch = &scheduler_.start(std::move(each->launch));
      some = true;
    } else if (each->dispatch->live_waves == 0) {
      scheduler_.remove(*each->dispatch);
      some = each->ended = true;
      changed_.notify_all();
    }
  }
  std::erase_if(submissions_, [](const Submission* each) { return each->ended; });
  return some;
}

void Node::work(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kPause{100};
  Clock::time_point last_progress;
  for (std::unique_lock lock(mutex_);
       changed_.wait(lock, stop, [&] { return !submissions_.empty(); }); lock.lock()) {
    const bool changed = start_and_end_submissions();
    lock.unlock();
    if (scheduler_.run_round() || changed) {
      last_progress = Clock::now();
      continue;
    }
    if (Clock::now() - last_progress > hopeless_) throw Failure("{}", scheduler_.deadlock_report());
    std::this_thread::sleep_for(kPause);
    scheduler_.poll_again();
  }
}

}  // namespace lockstep::emulator
