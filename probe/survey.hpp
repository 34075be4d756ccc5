// Runs a probe's sections, and sets each measurement beside what was expected.
#pragma once

#include "probe/presets.hpp"

namespace lockstep::probe {

struct Reading {
  Transfer transfer;
  Outcome outcome;
  Time expected;
  Time without_fabric;  ///< what would be expected if no uplink held it back
  Rate floor;           ///< of a check; 0 if it has none
  Rate judged;          ///< what is held to the floor: its rate, or that of both directions
  int culprit = -1;     ///< the position of the finding that explains it

  bool sound() const { return outcome.failure.empty() && outcome.wrong == 0; }
  /// Why it is not sound; empty if it is.
  std::string trouble() const {
    return outcome.wrong > 0 ? fmt::format("{} wrong values", outcome.wrong) : outcome.failure;
  }
  /// 0 if it failed.
  Rate rate() const { return outcome.failure.empty() ? transfer.bytes / outcome.time : Rate{}; }
  Rate expected_rate() const { return transfer.bytes / expected; }
  bool fabric_bound() const { return expected > without_fabric * 1.15; }
  bool misses_floor() const { return judged < floor; }
};

struct Series {
  std::string title;
  Section::Layout layout;
  tuner::Load load;
  std::vector<Reading> readings;  ///< by source and destination, unless they are a user's own
};

/// Called after each round, with the transfers done so far and their total.
using OnRound = std::function<void(std::size_t done, std::size_t total)>;

/// Collective. A check for which the machine has no floor gets one `tolerance` under the expected
/// rate.
std::vector<Series> survey(Backend& backend, std::vector<Section> sections, Repetitions repetitions,
                           double tolerance, const OnRound& on_round = {});

}  // namespace lockstep::probe
