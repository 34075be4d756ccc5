// One wave's place in time, for the meter. Without a meter, nothing here does anything.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "tests/emulator/meter.hpp"

namespace lockstep::emulator {

class WaveClock {
 public:
  explicit WaveClock(Meter* meter) : meter_(meter) {}

  Moment now() const { return state_.now; }

  void issue(const Instruction& instruction) {
    if (meter_ == nullptr) return;
    state_.now = meter_->after(state_.now, Spent::instruction, instruction);
    ++state_.counts.instructions;
  }

  /// When a request to the LDS or the scalar cache, made now, is answered.
  Moment answer(Spent on, const Instruction& by) const {
    return meter_ == nullptr ? Moment{} : meter_->after(state_.now, on, by);
  }

  /// Likewise for vector memory, which answers in order. A load is not answered before its data is
  /// `visible`.
  Moment answer_in_order(Spent on, const Instruction& by, Moment visible = {}) {
    if (meter_ == nullptr) return {};
    last_seen_ = std::max(last_seen_, visible);
    if (std::exchange(retries_, false)) visible = last_seen_;
    return state_.last_answer = std::max({state_.last_answer, answer(on, by), visible});
  }

  void wait(Moment memory, Moment lds, Moment scalar) {
    state_.counts.memory_waits += state_.now < memory ? 1 : 0;
    state_.counts.lds_trips += state_.now < lds ? 1 : 0;
    state_.now = std::max({state_.now, memory, lds, scalar});
  }

  void leave_barrier(Moment last_arrival) {
    state_.now = last_arrival;
    ++state_.counts.barriers;
  }

  /// Spinning is free. A poll that follows a sleep takes the place of the one that failed, so the
  /// clock goes back to then. What the failed polls did see still has to have arrived.
  void poll(const Instruction& load) {
    if (meter_ == nullptr) return;
    const auto [earlier, is_first] = polls_.try_emplace(&load);
    retries_ = std::exchange(has_slept_, false) && !is_first;
    if (retries_) state_ = earlier->second;
    earlier->second = state_;
  }
  void sleep() { has_slept_ = true; }

  /// A kernel has not ended until its stores have.
  void end() const {
    if (meter_ != nullptr)
      meter_->note_end(std::max(state_.now, state_.last_answer), state_.counts);
  }

 private:
  struct State {
    Moment now;
    Moment last_answer;
    Counts counts;
  };

  Meter* meter_;
  State state_;
  std::unordered_map<const Instruction*, State> polls_;
  Moment last_seen_;
  bool has_slept_ = false;
  bool retries_ = false;
};

}  // namespace lockstep::emulator
