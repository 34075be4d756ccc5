#include "tuner/select/stock_explanation.hpp"

#include "model/algorithms/planner.hpp"
#include "tuner/select/candidate_filter.hpp"
#include "tuner/stock/stock_choice.hpp"

namespace lockstep::tuner {

Choice stock_choice(const Topology& topology, const Settings& settings, const Call& call,
                    const Situation& situation) {
  const ChoiceSet forced = forced_choices(settings, call.collective);
  return decide_as_stock(topology, settings, forced, call, situation).choice;
}

Explanation stock_explanation(const Topology& topology, const Settings& settings, const Call& call,
                              const Situation& situation) {
  const ChoiceSet forced = forced_choices(settings, call.collective);
  StockDecision decision = decide_as_stock(topology, settings, forced, call, situation);
  const auto decider = [](bool by_setting, bool by_rule) {
    if (by_setting) return Decider::forced;
    return by_rule ? Decider::table : Decider::model;
  };
  const bool tuned = is_stock(call.collective);  // sends take neither setting
  Explanation told{
      .algorithm_by = decider(forced.algorithms != kEverything, decision.algorithm_by_rule),
      .protocol_by = decider(tuned && forced.protocols != kEverything, decision.protocol_by_rule),
      .channels_by = decider(tuned && settings.channels, decision.channels_by_rule),
      .reasons = std::move(decision.reasons)};
  for (auto& [choice, dropped] : decision.rivals) {
    const Cost cost = predict(topology, call, choice);
    choice.channels = channels_used(topology, call, choice);
    if (dropped.empty()) std::tie(told.choice, told.cost) = std::tie(choice, cost);
    told.candidates.push_back({choice, cost, std::move(dropped)});
  }
  return told;
}

}  // namespace lockstep::tuner
