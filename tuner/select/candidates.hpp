// The *field* of one selection: every candidate for a call, and which of them still stand. Each
// step of selection narrows it. Reasons are passed as functions that return text, so that a
// selection which is not being explained formats nothing.
#pragma once

#include <algorithm>

#include "tuner/select/select.hpp"

namespace lockstep::tuner {

struct Entrant : Candidate {
  bool runnable = true;
  bool standing = true;
};

struct Candidates {
  const Topology& topology;
  const Settings& settings;
  const Call& call;
  const Situation& situation;
  bool explaining;
  std::vector<Entrant> entrants;
  Explanation told;

  std::ptrdiff_t left() const { return std::ranges::count(entrants, true, &Entrant::standing); }
  Choice winner() const { return std::ranges::find(entrants, true, &Entrant::standing)->choice; }

  ChoiceSet standing_set() const {
    ChoiceSet all{0, 0};
    for (const Entrant& entrant : entrants) {
      if (!entrant.standing) continue;
      all.algorithms |= ChoiceSet::of(entrant.choice).algorithms;
      all.protocols |= member(entrant.choice.protocol);
    }
    return all;
  }

  std::optional<int> least_channels() const {
    return is_stock(call.collective) ? settings.min_channels() : std::nullopt;
  }

  template <typename Text>
  void note(Text text) {
    if (explaining) told.reasons.push_back(text());
  }

  /// Drops the standing candidates that `keeps` rejects, and says whether there were any.
  template <typename Keeps, typename Why>
  bool narrow(Decider decider, Keeps keeps, Why why) {
    const ChoiceSet before = explaining ? standing_set() : ChoiceSet{};
    bool dropped = false;
    for (Entrant& entrant : entrants) {
      if (!entrant.standing || keeps(entrant)) continue;
      entrant.standing = false;
      dropped = true;
      if (explaining) entrant.dropped = why(entrant);
    }
    if (!explaining) return dropped;
    if (standing_set().algorithms != before.algorithms) told.algorithm_by = decider;
    if (standing_set().protocols != before.protocols) told.protocol_by = decider;
    return dropped;
  }
};

// The steps, in their order. These five are in by_settings.cpp.
void drop_unrunnable(Candidates& field);
void apply_settings(Candidates& field);
/// Says whether a schedule is for the call, which ends the selection.
bool take_schedule(Candidates& field);
void keep_to_rails(Candidates& field);
void keep_off_degraded_links(Candidates& field);

/// In by_tables.cpp.
void apply_tables(Candidates& field);

/// In by_model.cpp. It leaves one candidate.
void apply_model(Candidates& field, const SizeBands& bands);

}  // namespace lockstep::tuner
