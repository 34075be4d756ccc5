// Runs the waves of several launches by turns. Kernels spin on each other, so they must all be in
// one scheduler or in other processes. A seed decides every turn, and when each store lands.
#pragma once

#include <list>
#include <string>

#include "tests/emulator/wave.hpp"

namespace lockstep::emulator {

/// The launches of each stream run one after another.
using Streams = std::vector<std::deque<KernelLaunch>>;

class Scheduler {
 public:
  /// With a meter, the waves take even turns and nothing is left to chance.
  explicit Scheduler(std::uint64_t seed, Meter* meter = nullptr) : chance_(seed), meter_(meter) {}

  /// The dispatch has ended when it has no live waves. It stays until `remove`.
  const Dispatch& start(KernelLaunch launch);
  void remove(const Dispatch& dispatch);

  /// Gives each wave its chance to run. Returns false if all that remain are waiting, with nothing
  /// in flight: only something outside can then help. Throws Failure for a wave's fault.
  bool run_round();
  /// Lets the waiting waves poll once more, since they count their polls to know when to look at
  /// the abort flag.
  void poll_again();
  /// Where the waves wait.
  std::string deadlock_report() const;

  /// Runs all launches to their end, with no help from outside. Throws Failure for a deadlock too.
  /// `observe` is called between the waves' turns.
  void run_to_end(Streams streams, std::function<void()> observe = {});

 private:
  template <typename Visit>
  void for_each_wave(Visit visit);
  bool give_turns(bool to_all);

  Chance chance_;
  Meter* meter_;
  std::function<void()> observe_;
  std::list<Dispatch> dispatches_;
};

}  // namespace lockstep::emulator
