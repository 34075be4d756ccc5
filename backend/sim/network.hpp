// Simulated time and link sharing. No other file of the library uses SimGrid.
#pragma once

#include <functional>
#include <mutex>
#include <span>

#include "base/time.hpp"

namespace lockstep::sim {

/// A flow takes `weight` times its own rate from the link: it stands for that many equal flows.
struct Use {
  int link;
  int weight = 1;

  friend bool operator==(Use, Use) = default;
};

/// SimGrid's clock runs on from one simulation to the next, so a time's last digits depend on
/// history. Results are rounded with this. A machine's round figures often add up to exactly half a
/// nanosecond, where those digits would decide, so the dividing line lies a little off it.
inline Time to_nanosecond(Time time) {
  constexpr Time kOffTheTie{3.14159e-6};
  return std::chrono::round<std::chrono::nanoseconds>(time + kOffTheTie);
}

/// One simulation, from time 0. SimGrid has one engine for a whole process, so simulations borrow
/// it in turn: a second thread waits in the constructor, and one thread must not make two at once.
/// A fork waits for the one that is running, and the child may then simulate too.
class FlowNetwork {
 public:
  using Callback = std::function<void()>;

  /// A link is a position in `capacities`.
  explicit FlowNetwork(std::span<const Rate> capacities);
  FlowNetwork(const FlowNetwork&) = delete;
  FlowNetwork& operator=(const FlowNetwork&) = delete;
  ~FlowNetwork();

  Time now() const;

  void at(Time time, Callback callback);

  /// Starts a flow that shares its links max-min fairly, at no more than the rate that would end
  /// it after `at_least`.
  void send(std::span<const Use> route, double bytes, Time at_least, Callback on_arrival);

  /// Returns when nothing is left to happen. If a callback throws, no later one is called.
  void run();

 private:
  class Engine;

  Engine& engine_;
  std::unique_lock<std::mutex> turn_;
};

}  // namespace lockstep::sim
