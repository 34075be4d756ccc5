// The first steps of selection: what can run, and what the user's settings and schedules leave.
#include "model/algorithms/planner.hpp"
#include "model/machine/degraded.hpp"
#include "tuner/select/candidate_filter.hpp"
#include "tuner/select/candidates.hpp"

namespace lockstep::tuner {
namespace {

Members forced_members(const Forced& forced, Collective collective) {
  const auto named = forced.named.find(collective);
  return named == forced.named.end() ? forced.usual : named->second;
}

std::string passed_over(const Forced& forced, Collective collective) {
  return fmt::format("{} allows nothing that can run this {}, so it is passed over", forced.origin,
                     collective);
}

/// Whether data for a GPU on another rail must cross the host's PCIe to that rail's NIC.
bool changes_rails_over_pcie(const Topology& topology) {
  const Machine& machine = topology.machine();
  return machine.fabric.kind == FabricKind::rail_only && !machine.fabric.pxn &&
         machine.nics.size() > 1 && topology.nodes() > 1 && topology.ranks() > topology.nodes();
}

}  // namespace

ChoiceSet forced_choices(const Settings& settings, Collective collective) {
  const ChoiceSet set{forced_members(settings.algorithms, collective),
                      forced_members(settings.protocols, collective)};
  if (is_stock(collective) || settings.algorithms.named.contains(collective)) return set;
  // Jobs set NCCL_ALGO=ring and still send and receive, because RCCL does not apply it to those.
  const bool meant = std::ranges::any_of(choices_for(collective), [&](Choice choice) {
    return ChoiceSet{.algorithms = set.algorithms}.contains(choice);
  });
  return meant ? set : ChoiceSet{.protocols = set.protocols};
}

std::optional<std::string> unheeded_setting(const Settings& settings, Collective collective,
                                            Choice choice) {
  const ChoiceSet allowed = forced_choices(settings, collective);
  if (allowed.contains(choice)) return std::nullopt;
  const bool algorithm_allowed = ChoiceSet{.algorithms = allowed.algorithms}.contains(choice);
  return passed_over(algorithm_allowed ? settings.protocols : settings.algorithms, collective);
}

/// Gives each candidate the channels that the settings demand, and sees whether it can run so. A
/// minimum, unlike a flag's exact number, yields to the thread blocks that a rank has.
void drop_unrunnable(Candidates& field) {
  for (Entrant& entrant : field.entrants) {
    Choice& choice = entrant.choice;
    choice.channels = field.settings.channels.value_or(0);
    std::optional<std::string> why = obstacle(field.topology, field.call, choice);
    if (!why && choice.channels == 0 &&
        field.least_channels() > channels_used(field.topology, field.call, choice)) {
      choice.channels = *field.least_channels();
      while (choice.channels > 0 && obstacle(field.topology, field.call, choice)) --choice.channels;
    }
    entrant.runnable = entrant.standing = !why;
    entrant.dropped = std::move(why).value_or("");
  }
}

void apply_settings(Candidates& field) {
  const ChoiceSet allowed = forced_choices(field.settings, field.call.collective);
  const auto can_run = [&](ChoiceSet set) {
    return std::ranges::any_of(
        field.entrants, [&](const Entrant& e) { return e.runnable && set.contains(e.choice); });
  };
  // Where the two lists do not go together, the algorithms yield: protocols are excluded for
  // safety.
  const bool protocols_hold =
      field.settings.protocols.strict ||
      can_run(
          {field.settings.algorithms.strict ? allowed.algorithms : kEverything, allowed.protocols});
  const bool algorithms_hold =
      field.settings.algorithms.strict ||
      can_run({allowed.algorithms, protocols_hold ? allowed.protocols : kEverything});
  const auto force = [&](const Forced& forced, ChoiceSet set, bool holds) {
    if (set == ChoiceSet{}) return;
    if (!holds) return field.note([&] { return passed_over(forced, field.call.collective); });
    const bool spares_schedule = field.settings.schedule_by_flag && !forced.strict;
    field.narrow(
        Decider::forced,
        [&](const Entrant& entrant) {
          return set.contains(entrant.choice) ||
                 (spares_schedule && entrant.choice.schedule != nullptr);
        },
        [&](const Entrant&) { return forced.origin + " excludes it"; });
    field.note([&] { return fmt::format("{} forces {}", forced.origin, describe(set)); });
  };
  force(field.settings.algorithms, {.algorithms = allowed.algorithms}, algorithms_hold);
  force(field.settings.protocols, {.protocols = allowed.protocols}, protocols_hold);
  if (allowed.algorithms != forced_members(field.settings.algorithms, field.call.collective)) {
    field.note([&] {
      return fmt::format("{} does not apply to {}, as in RCCL", field.settings.algorithms.origin,
                         field.call.collective);
    });
  }
  if (field.settings.reproducible && reduces(field.call.collective)) {
    field.narrow(
        Decider::forced,
        [](const Entrant& entrant) {
          return traits_of(entrant.choice.algorithm).reduces_in_rank_order;
        },
        [](const Entrant&) {
          return "LOCKSTEP_REPRODUCIBLE=1, and its order of reduction varies";
        });
    field.note([] { return "LOCKSTEP_REPRODUCIBLE=1 forces reduction in rank order"; });
  }
  if (field.settings.channels)
    field.note([&] { return fmt::format("--channels forces {}", *field.settings.channels); });
}

/// The user gave the schedules, so the first that fits the call comes before any table.
bool take_schedule(Candidates& field) {
  const auto first = std::ranges::find_if(field.entrants, [](const Entrant& entrant) {
    return entrant.standing && entrant.choice.schedule != nullptr;
  });
  if (first == field.entrants.end()) return false;
  const auto why = [&](const auto&...) {
    return fmt::format("the schedule {} is for this call", first->choice.schedule->origin);
  };
  field.narrow(Decider::forced, [&](const Entrant& entrant) { return &entrant == &*first; }, why);
  field.note(why);
  return true;
}

/// The tables were measured with PXN or with joined rails, so this comes before them.
void keep_to_rails(Candidates& field) {
  const auto keeps = [](const Entrant& entrant) {
    return entrant.standing && !traits_of(entrant.choice.algorithm).reaches_all_ranks;
  };
  if (!changes_rails_over_pcie(field.topology) || std::ranges::none_of(field.entrants, keeps))
    return;
  const auto why = [](const auto&...) {
    return "NCCL_PXN_DISABLE=1 and the rails are not joined, so direct would cross the hosts' PCIe";
  };
  if (field.narrow(Decider::forced, keeps, why)) field.note(why);
}

/// Rings and trees follow the topology's tours, which leave such links out.
void keep_off_degraded_links(Candidates& field) {
  const auto is_bad_link = [&](const DegradedPart& part) {
    return !part.nic && part.node < field.topology.nodes() && part.speed < kLeastUsefulSpeed;
  };
  const auto keeps = [&](const Entrant& entrant) {
    const Traits& traits = traits_of(entrant.choice.algorithm);
    return entrant.standing &&
           (traits.follows_rings || (traits.follows_chains && !has_root(field.call.collective)));
  };
  if (std::ranges::none_of(field.topology.machine().degraded, is_bad_link) ||
      std::ranges::none_of(field.entrants, keeps)) {
    return;
  }
  const auto why = [](const auto&...) {
    return "a GPU link is dead or slow, and only rings and trees go round it";
  };
  if (field.narrow(Decider::forced, keeps, why)) field.note(why);
}

}  // namespace lockstep::tuner
