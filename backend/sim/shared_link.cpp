#include "backend/sim/shared_link.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace lockstep::sim {

void SharedLink::send(double bytes, Time at_least, FlowNetwork::Callback on_arrival) {
  catch_up();
  Cohort& cohort = cohorts_[bytes / at_least.count()];
  cohort.flows.emplace(cohort.sent + bytes, std::move(on_arrival));
  ++flows_;
  share_out();
}

void SharedLink::catch_up() {
  const Time now = network_.now();
  const Time passed = now - std::exchange(caught_up_, now);
  for (auto& [ceiling, cohort] : cohorts_) cohort.sent += cohort.rate * passed.count();
}

/// From the lowest ceiling up, each flow takes an even share of what is left, or its ceiling.
void SharedLink::share_out() {
  double left = capacity_.bytes_per_s / 1e6;
  std::size_t sharers = flows_;
  Time next_end = Time::max();
  for (auto& [ceiling, cohort] : cohorts_) {
    cohort.rate = std::min(ceiling, left / static_cast<double>(sharers));
    left -= cohort.rate * static_cast<double>(cohort.flows.size());
    sharers -= cohort.flows.size();
    next_end = std::min(next_end, cohort.until_first_ends());
  }
  if (flows_ == 0) return;
  network_.at(caught_up_ + next_end, [this, sharing = ++sharings_] {
    if (sharing == sharings_) end_flows();
  });
}

void SharedLink::end_flows() {
  catch_up();
  // Rounding may leave a sliver of the flow that the timer was set for. It ends all the same.
  Time soonest = Time::max();
  for (const auto& [ceiling, cohort] : cohorts_)
    soonest = std::min(soonest, cohort.until_first_ends());
  std::vector<FlowNetwork::Callback> arrivals;
  for (auto& [ceiling, cohort] : cohorts_) {
    while (!cohort.flows.empty() && cohort.until_first_ends() <= std::max(soonest, Time{0})) {
      arrivals.push_back(std::move(cohort.flows.extract(cohort.flows.begin()).mapped()));
    }
  }
  std::erase_if(cohorts_, [](const auto& entry) { return entry.second.flows.empty(); });
  flows_ -= arrivals.size();
  share_out();
  for (const FlowNetwork::Callback& arrival : arrivals) arrival();
}

}  // namespace lockstep::sim
