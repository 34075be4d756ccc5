// The last step of selection: the cost model takes the best of the candidates that are left.
#include "model/algorithms/planner.hpp"
#include "tuner/select/candidate_filter.hpp"
#include "tuner/select/candidates.hpp"

namespace lockstep::tuner {
namespace {

bool crosses_pcie(const Topology& topology) {
  // A node's members are in the order of their GPUs.
  const std::span<const Rank> members = topology.members(topology.place(Rank{0}).node);
  return topology.place(members.front()).gpu != topology.place(members.back()).gpu &&
         !joined_by_gpu_links(topology);
}

void pass_over_doubtful(Candidates& field) {
  const auto by_kernel = [](const Entrant& entrant) {
    return !traits_of(entrant.choice.algorithm).on_engines;
  };
  if (forced_choices(field.settings, field.call.collective).algorithms == kEverything &&
      std::ranges::any_of(field.entrants,
                          [&](const Entrant& e) { return e.standing && by_kernel(e); })) {
    field.narrow(Decider::model, by_kernel,
                 [](const Entrant&) { return "no setting or table asks for it"; });
  }
  if (field.standing_set().protocols != member(Protocol::ll128) && crosses_pcie(field.topology)) {
    field.narrow(
        Decider::model,
        [](const Entrant& entrant) { return entrant.choice.protocol != Protocol::ll128; },
        [](const Entrant&) { return "PCIe may not deliver its lines whole"; });
  }
}

/// A machine whose costs are all fitted to RCCL's logs keeps RCCL's channels for an algorithm that
/// was forced, so that it still predicts those logs.
bool tunes_channels(const Candidates& field) {
  return !is_point_to_point(field.call.collective) &&
         !field.topology.capabilities().thread_blocks_take_turns &&
         (field.topology.machine().performance.metered ||
          forced_choices(field.settings, field.call.collective).algorithms == kEverything);
}

/// The planner rounds channels down to even loads, so a call low in its band may get far fewer than
/// the band was priced with. It then takes the band's.
Choice with_channels_of_band(const Candidates& field, Choice choice) {
  if (choice.channels > 0) return choice;
  Call top = field.call;
  top.count = band_top(field.situation.message) / size_of(top.type);
  Choice priced = choice;
  priced.channels = channels_used(field.topology, top, choice);
  const bool far_fewer =
      3 * channels_used(field.topology, field.call, choice) <= 2 * priced.channels;
  return far_fewer && !obstacle(field.topology, field.call, priced) ? priced : choice;
}

}  // namespace

void apply_model(Candidates& field, const SizeBands& bands) {
  pass_over_doubtful(field);
  std::vector<Choice> rivals;
  for (const Entrant& entrant : field.entrants) {
    if (entrant.standing) rivals.push_back(entrant.choice);
  }
  const bool tunes = tunes_channels(field);
  if (rivals.size() == 1 && (!tunes || rivals[0].channels > 0)) return;
  const std::vector<Standing>& standings = bands.standings(
      field.call, rivals,
      tunes ? std::optional(std::max(field.least_channels().value_or(1), 1)) : std::nullopt);
  const Standing& best = *std::ranges::min_element(standings, {}, &Standing::score);

  std::vector<const Standing*> standing_of(field.entrants.size());
  for (std::size_t i = 0, next = 0; i < field.entrants.size(); ++i) {
    if (field.entrants[i].standing)
      field.entrants[i].choice = (standing_of[i] = &standings[next++])->choice;
  }
  field.narrow(
      Decider::model, [&](const Entrant& entrant) { return entrant.choice == best.choice; },
      [&](const Entrant& entrant) {
        const Standing& own = *standing_of[&entrant - field.entrants.data()];
        return fmt::format("predicted to cost {}{:.2f} times as much",
                           own.predicted ? "" : "at least ", own.score / best.score);
      });
  Choice& chosen = std::ranges::find(field.entrants, true, &Entrant::standing)->choice;
  if (tunes) chosen = with_channels_of_band(field, chosen);
  if (chosen != rivals[&best - standings.data()]) field.told.channels_by = Decider::model;
  if (rivals.size() == 1) return;
  field.note([&] {
    const std::uint64_t blocks = field.situation.bytes / std::max(field.situation.message, 1_B);
    return fmt::format(
        "the cost model finds {} the best of {} for the band of sizes up to {}",
        describe(best.choice), rivals.size(),
        readable(band_top(field.situation.message) * std::max<std::uint64_t>(blocks, 1)));
  });
}

}  // namespace lockstep::tuner
