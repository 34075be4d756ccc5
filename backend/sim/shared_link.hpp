// Max-min fair sharing of one link among flows that cross no other, as a replay's calls do.
//
// SimGrid solves for every flow in progress whenever one starts or ends, which takes quadratic time
// with thousands of streams. On one link, flows with the same ceiling always have the same rate, so
// they can be advanced together. A property test holds the result to SimGrid's own flows.
#pragma once

#include <map>

#include "backend/sim/network.hpp"

namespace lockstep::sim {

class SharedLink {
 public:
  /// It keeps time by `network`, and must stay in place while that runs.
  SharedLink(FlowNetwork& network, Rate capacity) : network_(network), capacity_(capacity) {}

  /// As FlowNetwork::send. `bytes` is over 0.
  void send(double bytes, Time at_least, FlowNetwork::Callback on_arrival);

 private:
  /// The flows with one ceiling. Rates are bytes a microsecond.
  struct Cohort {
    double rate = 0;  ///< of each flow
    double sent = 0;  ///< by a flow that has been here since the cohort began
    std::multimap<double, FlowNetwork::Callback>
        flows;  ///< by the value of `sent` at which each ends

    Time until_first_ends() const { return Time{(flows.begin()->first - sent) / rate}; }
  };

  void catch_up();
  void share_out();
  void end_flows();

  FlowNetwork& network_;
  Rate capacity_;
  std::map<double, Cohort> cohorts_;  ///< by ceiling
  std::size_t flows_ = 0;
  Time caught_up_{};
  std::uint64_t sharings_ = 0;  ///< a timer that was set under an earlier sharing does nothing
};

}  // namespace lockstep::sim
