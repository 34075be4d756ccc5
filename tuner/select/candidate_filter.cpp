#include "tuner/select/candidate_filter.hpp"

#include <set>

#include "base/plural.hpp"
#include "model/algorithms/planner.hpp"
#include "tuner/select/candidates.hpp"

namespace lockstep::tuner {
namespace {

/// Beyond this, an explanation does not price a dropped candidate whose plan grows with the job.
constexpr int kMostRanksPricedInVain = 4096;

/// Enters every candidate and takes the steps. False if none can run.
bool narrow_to_one(Candidates& field, const SizeBands& bands) {
  const std::vector<Choice> choices = choices_for(field.call.collective);
  field.entrants.reserve(choices.size());
  for (const Choice choice : choices) field.entrants.push_back({{choice}});
  for (const Schedule& schedule : field.settings.schedules()) {
    if (schedule.collective != field.call.collective) continue;
    field.entrants.push_back({{{.algorithm = Algorithm::schedule,
                                .protocol = schedule.protocol,
                                .schedule = &schedule}}});
  }
  drop_unrunnable(field);
  apply_settings(field);
  if (field.left() == 0) return false;
  if (take_schedule(field)) return true;
  keep_to_rails(field);
  keep_off_degraded_links(field);
  apply_tables(field);
  apply_model(field, bands);
  return true;
}

Explanation explanation_of(Candidates& field) {
  if (field.told.reasons.empty()) field.told.reasons.emplace_back("nothing else can run");
  const Choice chosen = field.winner();
  const int channels = channels_used(field.topology, field.call, chosen);
  if (field.settings.channels) {
    field.told.channels_by = Decider::forced;
  } else if (channels == field.least_channels() || channels == field.settings.max_channels()) {
    field.told.channels_by = Decider::forced;
    field.told.reasons.push_back(fmt::format("{} is the bound of NCCL_{}_NCHANNELS or _CTAS",
                                             counted(channels, "channel"),
                                             channels == field.least_channels() ? "MIN" : "MAX"));
  }
  if (channels < chosen.channels) {
    field.told.reasons.push_back("the message has data for only " + counted(channels, "channel"));
  }
  const bool as_messages =
      !is_stock(field.call.collective) && traits_of(chosen.algorithm).reaches_all_ranks;
  if (chosen.protocol != Protocol::simple && (field.call.registered || as_messages)) {
    field.told.reasons.push_back(fmt::format(
        "{} gives up buffer registration: only simple uses registered buffers", chosen.protocol));
  }
  for (Entrant& entrant : field.entrants) {
    if (entrant.runnable) {
      const bool grows = traits_of(entrant.choice.algorithm).reaches_all_ranks ||
                         field.call.collective == Collective::alltoall;
      if (entrant.standing || !grows || field.topology.ranks() <= kMostRanksPricedInVain) {
        entrant.cost = predict(field.topology, field.call, entrant.choice);
      }
      entrant.choice.channels = channels_used(field.topology, field.call, entrant.choice);
    }
    if (entrant.standing)
      std::tie(field.told.choice, field.told.cost) = std::tie(entrant.choice, *entrant.cost);
    field.told.candidates.push_back(static_cast<const Candidate&>(entrant));
  }
  return field.told;
}

BadInput refusal_of_all(const Candidates& field) {
  const ChoiceSet allowed = forced_choices(field.settings, field.call.collective);
  std::vector<std::string> causes;
  ChoiceSet existing{0, kEverything};
  for (const Entrant& entrant : field.entrants) {
    existing.algorithms |= ChoiceSet::of(entrant.choice).algorithms;
    if (allowed.contains(entrant.choice) && std::ranges::count(causes, entrant.dropped) == 0) {
      causes.push_back(entrant.dropped);
    }
  }
  if (causes.empty() && field.settings.schedule_by_flag && field.settings.algorithms.strict) {
    const Schedule& given = field.settings.schedules().front();
    causes = {given.collective == field.call.collective
                  ? fmt::format("{} has the protocol {}", given.origin, given.protocol)
                  : fmt::format("{} is for {}", given.origin, given.collective)};
  }
  if (causes.empty() && ChoiceSet{.algorithms = allowed.algorithms}.contains({Algorithm::schedule}))
    causes = {fmt::format("no schedule is for {}", field.call.collective)};
  if (causes.empty())
    causes = {fmt::format("{} has only {}", field.call.collective, describe(existing))};
  causes.insert(causes.begin(), field.told.reasons.begin(), field.told.reasons.end());
  return BadInput("cannot run {} of {}: {}", field.call.collective, readable(field.situation.bytes),
                  fmt::join(causes, "; "));
}

}  // namespace

bool joined_by_gpu_links(const Topology& topology) {
  const Machine& machine = topology.machine();
  if (machine.interconnect == Interconnect::pcie) return false;
  if (machine.interconnect == Interconnect::nvswitch) return true;
  std::set<int> reached{topology.place(Rank{0}).gpu};
  for (std::size_t known = 0; known != reached.size();) {
    known = reached.size();
    for (const GpuLink& link : machine.links) {
      if (reached.contains(link.from)) reached.insert(link.to);
    }
  }
  return std::ranges::all_of(topology.members(topology.place(Rank{0}).node),
                             [&](Rank rank) { return reached.contains(topology.place(rank).gpu); });
}

Choice decide(const Topology& topology, const Settings& settings, const Call& call,
              const Situation& situation, const SizeBands& bands) {
  Candidates field{topology, settings, call, situation, /*explaining=*/false};
  return narrow_to_one(field, bands)
             ? field.winner()
             : decide_with_reasons(topology, settings, call, situation, bands).choice;
}

Explanation decide_with_reasons(const Topology& topology, const Settings& settings,
                                const Call& call, const Situation& situation,
                                const SizeBands& bands) {
  Candidates field{topology, settings, call, situation, /*explaining=*/true};
  if (!narrow_to_one(field, bands)) throw refusal_of_all(field);
  return explanation_of(field);
}

}  // namespace lockstep::tuner
