// The tables' step of selection: the user's rules, and then the shipped ones.
#include "base/plural.hpp"
#include "model/algorithms/planner.hpp"
#include "tuner/select/candidates.hpp"

namespace lockstep::tuner {
namespace {

std::string rule_title(const Table& table, const Rule& rule) {
  return fmt::format("table {}:{}{}", table.origin, rule.line,
                     rule.name.empty() ? "" : fmt::format(" ({})", rule.name));
}

/// "direct up to 8 MiB", "ll up to 64 KiB per peer (NCCL_P2P_LL_THRESHOLD)".
std::string band_title(const Rule& rule, const Band& band, const Situation& situation) {
  std::string text = describe(band.choices);
  if (band.channels > 0) text += " on " + counted(band.channels, "channel");
  const Band* limiting = &band;
  if (band.ceiling.in(situation) == kUnbounded) {
    if (&band == rule.bands.data()) return text;
    limiting = &*std::max_element(rule.bands.data(), &band, [&](const Band& a, const Band& b) {
      return a.ceiling.in(situation) < b.ceiling.in(situation);
    });
  }
  text += fmt::format(" {} {}{}", limiting == &band ? "up to" : "above",
                      readable(limiting->ceiling.in(situation)), rule.per_peer ? " per peer" : "");
  for (const std::string& variable : {limiting->ceiling.set_by, limiting->ceiling.lowered_by}) {
    if (situation.thresholds->contains(variable)) text += fmt::format(", as {} is set", variable);
  }
  return band.predicted ? text + " (predicted)" : text;
}

/// A table's channels yield to the settings' bounds, and to the thread blocks that a rank has.
void give_channels(Candidates& field, int channels) {
  field.told.channels_by = Decider::table;
  const int bounded = std::clamp(channels, field.least_channels().value_or(0),
                                 field.settings.max_channels().value_or(kMaxChannels));
  for (Entrant& entrant : field.entrants) {
    if (!entrant.standing) continue;
    Choice& choice = entrant.choice;
    choice.channels = bounded;
    while (choice.channels > 1 && obstacle(field.topology, field.call, choice)) --choice.channels;
    if (choice.channels == bounded) continue;
    field.note([&] {
      return fmt::format("{} has thread blocks for only {}", describe(choice),
                         counted(choice.channels, "channel"));
    });
  }
}

/// Returns whether the rule settled the choice. One that would leave no candidate is passed over.
bool apply_rule(Candidates& field, const Table& table, const Rule& rule, ChoiceSet before_tables) {
  const Band* band = rule.match(field.situation);
  if (band == nullptr || band->forces_nothing()) return false;
  const auto names = [&](const Entrant& entrant) { return band->choices.contains(entrant.choice); };
  const auto title = [&] {
    return fmt::format("{} asks for {}", rule_title(table, rule),
                       band_title(rule, *band, field.situation));
  };
  if (std::ranges::none_of(field.entrants,
                           [&](const Entrant& e) { return e.standing && names(e); })) {
    const auto runs = [&](const Entrant& e) { return e.runnable && names(e); };
    const auto outranked = [&](const Entrant& e) {
      return runs(e) && before_tables.contains(e.choice);
    };
    if (std::ranges::none_of(field.entrants, outranked)) {
      field.note([&] {
        return title() + (std::ranges::any_of(field.entrants, runs)
                              ? ", but the settings overrule it"
                              : ", which cannot run here");
      });
    }
    return false;
  }
  const bool first = field.standing_set() == before_tables;
  const bool narrowed =
      field.narrow(Decider::table, names, [&](const Entrant&) { return title(); });
  if (narrowed || first) field.note(title);
  if (band->channels > 0 && !field.settings.channels && field.told.channels_by != Decider::table) {
    give_channels(field, band->channels);
  }
  return field.left() == 1;
}

}  // namespace

void apply_tables(Candidates& field) {
  const ChoiceSet before_tables = field.standing_set();
  const auto settles = [&](const Table& table) {
    return std::ranges::any_of(table.rules, [&](const Rule& rule) {
      return apply_rule(field, table, rule, before_tables);
    });
  };
  if (field.settings.table && (settles(*field.settings.table) || field.settings.table->replace))
    return;
  for (const Table& table : shipped_tables()) {
    if (table.origin == kRcclRules && !field.settings.asks_for_rccl_rules()) continue;
    if (settles(table)) return;
  }
}

}  // namespace lockstep::tuner
