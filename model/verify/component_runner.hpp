// Schedules the thread blocks of one component. Each end of a FIFO has one thread block, and a
// thread block's next step never depends on timing, so if one order of steps finishes then every
// order does, with the same values.
#pragma once

#include <vector>

#include "model/verify/symbolic_thread_block.hpp"
#include "model/verify/wide_steps.hpp"

namespace lockstep::verification {

class ComponentRunner {
 public:
  ComponentRunner(SharedState& shared, Depth depth);

  /// Leaves the component's accesses in the shared state. Throws Failure.
  void run(const Component& component);

 private:
  /// A `parked` thread block waits between two passes: see resume_parked.
  enum class State : std::uint8_t { ready, blocked, parked, done };

  void make_ready(int thread_block);
  void run_ready();
  void advance(int thread_block);
  bool should_park(const Cursor& at) const;
  bool resume_parked();
  std::vector<int> fifos_of_loop(int thread_block) const;
  /// The thread block at the other end of a FIFO from `thread_block`, or -1.
  int partner(int thread_block, int fifo) const;
  [[noreturn]] void report_deadlock(int thread_block) const;

  SharedState& shared_;
  Depth depth_;
  std::vector<std::vector<int>> number_of_;  ///< [rank][thread block]: its index in its component
  std::vector<SymbolicThreadBlock> thread_blocks_;
  std::optional<WideSteps> wide_;  ///< made by the component's first wide step
  std::vector<State> states_;
  std::vector<int> ready_;
};

}  // namespace lockstep::verification
