// The choice that RCCL or NCCL makes for a call. Its order is theirs: what the user forced, a tuner
// plugin's table, a special path that claims the size, the tuning model, and last the thresholds
// that overrule the model's protocol and channels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tuner/settings/settings.hpp"

namespace lockstep::tuner {

struct StockRival {
  Choice choice;
  std::string dropped;  ///< why; empty for the one chosen
};

struct StockDecision {
  Choice choice;
  bool algorithm_by_rule = false;
  bool protocol_by_rule = false;
  bool channels_by_rule = false;
  std::vector<std::string> reasons;  ///< in the order in which they acted
  std::vector<StockRival> rivals;    ///< the chosen one among them
};

/// `topology` comes from as_stock(), and `forced` is what the settings allow for this collective.
/// Throws BadInput if a flag leaves the library nothing.
StockDecision decide_as_stock(const Topology& topology, const Settings& settings, ChoiceSet forced,
                              const Call& call, const Situation& situation);

}  // namespace lockstep::tuner
