#include "tuner/select/candidate_filter.hpp"

#include <algorithm>
#include <set>

#include "base/plural.hpp"
#include "model/algorithms/planner.hpp"
#include "model/machine/degraded.hpp"

namespace lockstep::tuner {
namespace {

/// Beyond this, an explanation does not price a dropped candidate whose plan grows with the job.
constexpr int kMostRanksPricedInVain = 4096;

Members forced_members(const Forced& forced, Collective collective) {
  const auto named = forced.named.find(collective);
  return named == forced.named.end() ? forced.usual : named->second;
}

std::string passed_over(const Forced& forced, Collective collective) {
  return fmt::format("{} allows nothing that can run this {}, so it is passed over", forced.origin,
                     collective);
}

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

bool crosses_pcie(const Topology& topology) {
  // A node's members are in the order of their GPUs.
  const std::span<const Rank> members = topology.members(topology.place(Rank{0}).node);
  return topology.place(members.front()).gpu != topology.place(members.back()).gpu &&
         !joined_by_gpu_links(topology);
}

/// Whether data for a GPU on another rail must cross the host's PCIe to that rail's NIC.
bool changes_rails_over_pcie(const Topology& topology) {
  const Machine& machine = topology.machine();
  return machine.fabric.kind == FabricKind::rail_only && !machine.fabric.pxn &&
         machine.nics.size() > 1 && topology.nodes() > 1 && topology.ranks() > topology.nodes();
}

/// Drops candidates in the order of selection until one is left. Reasons are passed as functions
/// that return text, so that a selection which is not being explained formats nothing.
class CandidateFilter {
 public:
  CandidateFilter(const Topology& topology, const Settings& settings, const Call& call,
                  const Situation& situation, const SizeBands& bands, bool explaining)
      : topology_(topology),
        settings_(settings),
        call_(call),
        situation_(situation),
        bands_(bands),
        explaining_(explaining) {
    for (const Choice choice : choices_for(call.collective)) entries_.push_back({{choice}});
    for (const Schedule& schedule : settings.schedules()) {
      if (schedule.collective != call.collective) continue;
      entries_.push_back({{{.algorithm = Algorithm::schedule,
                            .protocol = schedule.protocol,
                            .schedule = &schedule}}});
    }
  }

  /// False if no candidate can run.
  bool run() {
    drop_unrunnable();
    apply_settings();
    if (left() == 0) return false;
    if (take_schedule()) return true;
    keep_to_rails();
    keep_off_degraded_links();
    apply_tables();
    apply_model();
    return true;
  }

  Choice winner() const { return std::ranges::find(entries_, true, &Entry::standing)->choice; }
  Explanation explanation();
  BadInput refusal() const;

 private:
  struct Entry : Candidate {
    bool runnable = true;
    bool standing = true;
  };

  std::ptrdiff_t left() const { return std::ranges::count(entries_, true, &Entry::standing); }

  template <typename Text>
  void note(Text text) {
    if (explaining_) told_.reasons.push_back(text());
  }

  /// Drops the standing candidates that `keeps` rejects, and says whether there were any.
  template <typename Keeps, typename Why>
  bool narrow(Decider decider, Keeps keeps, Why why) {
    const auto [algorithms, protocols] = standing_set();
    const std::ptrdiff_t before = left();
    for (Entry& entry : entries_) {
      if (!entry.standing || keeps(entry)) continue;
      entry.standing = false;
      if (explaining_) entry.dropped = why(entry);
    }
    if (standing_set().algorithms != algorithms) told_.algorithm_by = decider;
    if (standing_set().protocols != protocols) told_.protocol_by = decider;
    return left() < before;
  }

  ChoiceSet standing_set() const;
  void drop_unrunnable();
  void apply_settings();
  bool take_schedule();
  void keep_to_rails();
  void keep_off_degraded_links();
  void apply_tables();
  bool apply_rule(const Table& table, const Rule& rule);
  void give_channels(int channels);
  void apply_model();
  void pass_over_doubtful();
  bool tunes_channels() const;
  std::optional<int> least_channels() const {
    return is_stock(call_.collective) ? settings_.min_channels() : std::nullopt;
  }
  Cost price(Choice choice) const { return predict(topology_, call_, choice); }

  const Topology& topology_;
  const Settings& settings_;
  const Call& call_;
  const Situation& situation_;
  const SizeBands& bands_;
  bool explaining_;
  std::vector<Entry> entries_;
  ChoiceSet before_tables_;
  Explanation told_;
};

ChoiceSet CandidateFilter::standing_set() const {
  ChoiceSet all{0, 0};
  for (const Entry& entry : entries_) {
    if (!entry.standing) continue;
    all.algorithms |= ChoiceSet::of(entry.choice).algorithms;
    all.protocols |= member(entry.choice.protocol);
  }
  return all;
}

/// Gives each candidate the channels that the settings demand, and sees whether it can run so. A
/// minimum, unlike a flag's exact number, yields to the thread blocks that a rank has.
void CandidateFilter::drop_unrunnable() {
  for (Entry& entry : entries_) {
    Choice& choice = entry.choice;
    choice.channels = settings_.channels.value_or(0);
    std::optional<std::string> why = obstacle(topology_, call_, choice);
    if (!why && choice.channels == 0 &&
        least_channels() > channels_used(topology_, call_, choice)) {
      choice.channels = *least_channels();
      while (choice.channels > 0 && obstacle(topology_, call_, choice)) --choice.channels;
    }
    entry.runnable = entry.standing = !why;
    entry.dropped = std::move(why).value_or("");
  }
}

void CandidateFilter::apply_settings() {
  const ChoiceSet allowed = forced_choices(settings_, call_.collective);
  const auto can_run = [&](ChoiceSet set) {
    return std::ranges::any_of(
        entries_, [&](const Entry& e) { return e.runnable && set.contains(e.choice); });
  };
  // Where the two lists do not go together, the algorithms yield: protocols are excluded for
  // safety.
  const bool protocols_hold =
      settings_.protocols.strict ||
      can_run({settings_.algorithms.strict ? allowed.algorithms : kEverything, allowed.protocols});
  const bool algorithms_hold =
      settings_.algorithms.strict ||
      can_run({allowed.algorithms, protocols_hold ? allowed.protocols : kEverything});
  const auto force = [&](const Forced& forced, ChoiceSet set, bool holds) {
    if (set == ChoiceSet{}) return;
    if (!holds) return note([&] { return passed_over(forced, call_.collective); });
    narrow(
        Decider::forced, [&](const Entry& entry) { return set.contains(entry.choice); },
        [&](const Entry&) { return forced.origin + " excludes it"; });
    note([&] { return fmt::format("{} forces {}", forced.origin, describe(set)); });
  };
  force(settings_.algorithms, {.algorithms = allowed.algorithms}, algorithms_hold);
  force(settings_.protocols, {.protocols = allowed.protocols}, protocols_hold);
  if (allowed.algorithms != forced_members(settings_.algorithms, call_.collective)) {
    note([&] {
      return fmt::format("{} does not apply to {}, as in RCCL", settings_.algorithms.origin,
                         call_.collective);
    });
  }
  if (settings_.reproducible && reduces(call_.collective)) {
    narrow(
        Decider::forced,
        [](const Entry& entry) { return traits_of(entry.choice.algorithm).reduces_in_rank_order; },
        [](const Entry&) { return "LOCKSTEP_REPRODUCIBLE=1, and its order of reduction varies"; });
    note([] { return "LOCKSTEP_REPRODUCIBLE=1 forces reduction in rank order"; });
  }
  if (settings_.channels)
    note([&] { return fmt::format("--channels forces {}", *settings_.channels); });
}

/// The user gave the schedules, so the first that fits the call comes before any table.
bool CandidateFilter::take_schedule() {
  const auto first = std::ranges::find_if(entries_, [](const Entry& entry) {
    return entry.standing && entry.choice.schedule != nullptr;
  });
  if (first == entries_.end()) return false;
  const auto why = [&](const auto&...) {
    return fmt::format("the schedule {} is for this call", first->choice.schedule->origin);
  };
  narrow(Decider::forced, [&](const Entry& entry) { return &entry == &*first; }, why);
  note(why);
  return true;
}

/// The tables were measured with PXN or with joined rails, so this comes before them.
void CandidateFilter::keep_to_rails() {
  const auto keeps = [](const Entry& entry) {
    return entry.standing && !traits_of(entry.choice.algorithm).reaches_all_ranks;
  };
  if (!changes_rails_over_pcie(topology_) || std::ranges::none_of(entries_, keeps)) return;
  const auto why = [](const auto&...) {
    return "NCCL_PXN_DISABLE=1 and the rails are not joined, so direct would cross the hosts' PCIe";
  };
  if (narrow(Decider::forced, keeps, why)) note(why);
}

/// Rings and trees follow the topology's tours, which leave such links out.
void CandidateFilter::keep_off_degraded_links() {
  const auto is_bad_link = [&](const DegradedPart& part) {
    return !part.nic && part.node < topology_.nodes() && part.speed < kLeastUsefulSpeed;
  };
  const auto keeps = [&](const Entry& entry) {
    const Traits& traits = traits_of(entry.choice.algorithm);
    return entry.standing &&
           (traits.follows_rings || (traits.follows_chains && !has_root(call_.collective)));
  };
  if (std::ranges::none_of(topology_.machine().degraded, is_bad_link) ||
      std::ranges::none_of(entries_, keeps)) {
    return;
  }
  const auto why = [](const auto&...) {
    return "a GPU link is dead or slow, and only rings and trees go round it";
  };
  if (narrow(Decider::forced, keeps, why)) note(why);
}

void CandidateFilter::apply_tables() {
  before_tables_ = standing_set();
  const auto settles = [&](const Table& table) {
    return std::ranges::any_of(table.rules,
                               [&](const Rule& rule) { return apply_rule(table, rule); });
  };
  if (settings_.table && (settles(*settings_.table) || settings_.table->replace)) return;
  for (const Table& table : shipped_tables()) {
    if (table.origin == kRcclRules && !settings_.asks_for_rccl_rules()) continue;
    if (settles(table)) return;
  }
}

/// Returns whether the rule settled the choice. One that would leave no candidate is passed over.
bool CandidateFilter::apply_rule(const Table& table, const Rule& rule) {
  const Band* band = rule.match(situation_);
  if (band == nullptr || band->forces_nothing()) return false;
  const auto names = [&](const Entry& entry) { return band->choices.contains(entry.choice); };
  const auto title = [&] {
    return fmt::format("{} asks for {}", rule_title(table, rule),
                       band_title(rule, *band, situation_));
  };
  if (std::ranges::none_of(entries_, [&](const Entry& e) { return e.standing && names(e); })) {
    const auto runs = [&](const Entry& e) { return e.runnable && names(e); };
    const auto outranked = [&](const Entry& e) {
      return runs(e) && before_tables_.contains(e.choice);
    };
    if (std::ranges::none_of(entries_, outranked)) {
      note([&] {
        return title() + (std::ranges::any_of(entries_, runs) ? ", but the settings overrule it"
                                                              : ", which cannot run here");
      });
    }
    return false;
  }
  const bool first = standing_set() == before_tables_;
  const bool narrowed = narrow(Decider::table, names, [&](const Entry&) { return title(); });
  if (narrowed || first) note(title);
  if (band->channels > 0 && !settings_.channels && told_.channels_by != Decider::table) {
    give_channels(band->channels);
  }
  return left() == 1;
}

/// A table's channels yield to the settings' bounds, and to the thread blocks that a rank has.
void CandidateFilter::give_channels(int channels) {
  told_.channels_by = Decider::table;
  const int bounded = std::clamp(channels, least_channels().value_or(0),
                                 settings_.max_channels().value_or(kMaxChannels));
  for (Entry& entry : entries_) {
    if (!entry.standing) continue;
    Choice& choice = entry.choice;
    choice.channels = bounded;
    while (choice.channels > 1 && obstacle(topology_, call_, choice)) --choice.channels;
    if (choice.channels == bounded) continue;
    note([&] {
      return fmt::format("{} has thread blocks for only {}", describe(choice),
                         counted(choice.channels, "channel"));
    });
  }
}

void CandidateFilter::pass_over_doubtful() {
  const auto by_kernel = [](const Entry& entry) {
    return !traits_of(entry.choice.algorithm).on_engines;
  };
  if (forced_choices(settings_, call_.collective).algorithms == kEverything &&
      std::ranges::any_of(entries_, [&](const Entry& e) { return e.standing && by_kernel(e); })) {
    narrow(Decider::model, by_kernel,
           [](const Entry&) { return "no setting or table asks for it"; });
  }
  if (standing_set().protocols != member(Protocol::ll128) && crosses_pcie(topology_)) {
    narrow(
        Decider::model, [](const Entry& entry) { return entry.choice.protocol != Protocol::ll128; },
        [](const Entry&) { return "PCIe may not deliver its lines whole"; });
  }
}

/// A machine whose costs are all fitted to RCCL's logs keeps RCCL's channels for a choice that was
/// asked for, so that it still predicts those logs. The CPU keeps them too: the model takes thread
/// blocks to run side by side, and there they mostly take turns on one core.
bool CandidateFilter::tunes_channels() const {
  return !is_point_to_point(call_.collective) && topology_.capabilities().arch != "cpu" &&
         (topology_.machine().performance.metered ||
          (left() > 1 && forced_choices(settings_, call_.collective).algorithms == kEverything));
}

void CandidateFilter::apply_model() {
  pass_over_doubtful();
  std::vector<Choice> rivals;
  for (const Entry& entry : entries_) {
    if (entry.standing) rivals.push_back(entry.choice);
  }
  const bool tunes = tunes_channels();
  if (rivals.size() == 1 && (!tunes || rivals[0].channels > 0)) return;
  const std::vector<Standing>& standings = bands_.standings(
      call_, rivals,
      tunes ? std::optional(std::max(least_channels().value_or(1), 1)) : std::nullopt);
  const Standing& best = *std::ranges::min_element(standings, {}, &Standing::score);
  if (best.choice != rivals[&best - standings.data()]) told_.channels_by = Decider::model;

  std::vector<const Standing*> standing_of(entries_.size());
  for (std::size_t i = 0, next = 0; i < entries_.size(); ++i) {
    if (entries_[i].standing) entries_[i].choice = (standing_of[i] = &standings[next++])->choice;
  }
  narrow(
      Decider::model, [&](const Entry& entry) { return entry.choice == best.choice; },
      [&](const Entry& entry) {
        const Standing& own = *standing_of[&entry - entries_.data()];
        return fmt::format("predicted to cost {}{:.2f} times as much",
                           own.predicted ? "" : "at least ", own.score / best.score);
      });
  if (rivals.size() == 1) return;
  note([&] {
    const std::uint64_t blocks = situation_.bytes / std::max(situation_.message, 1_B);
    return fmt::format("the cost model finds {} the best of {} for the band of sizes up to {}",
                       describe(best.choice), rivals.size(),
                       readable(band_top(situation_.message) * std::max<std::uint64_t>(blocks, 1)));
  });
}

Explanation CandidateFilter::explanation() {
  if (told_.reasons.empty()) told_.reasons.emplace_back("nothing else can run");
  const Choice chosen = winner();
  const int channels = channels_used(topology_, call_, chosen);
  if (settings_.channels) {
    told_.channels_by = Decider::forced;
  } else if (channels == least_channels() || channels == settings_.max_channels()) {
    told_.channels_by = Decider::forced;
    told_.reasons.push_back(fmt::format("{} is the bound of NCCL_{}_NCHANNELS or _CTAS",
                                        counted(channels, "channel"),
                                        channels == least_channels() ? "MIN" : "MAX"));
  }
  if (channels < chosen.channels) {
    told_.reasons.push_back("the message has data for only " + counted(channels, "channel"));
  }
  if (chosen.protocol != Protocol::simple && (call_.registered || !is_stock(call_.collective))) {
    told_.reasons.push_back(fmt::format(
        "{} gives up buffer registration: only simple uses registered buffers", chosen.protocol));
  }
  for (Entry& entry : entries_) {
    if (entry.runnable) {
      const bool grows = traits_of(entry.choice.algorithm).reaches_all_ranks ||
                         call_.collective == Collective::alltoall;
      if (entry.standing || !grows || topology_.ranks() <= kMostRanksPricedInVain) {
        entry.cost = price(entry.choice);
      }
      entry.choice.channels = channels_used(topology_, call_, entry.choice);
    }
    if (entry.standing) std::tie(told_.choice, told_.cost) = std::tie(entry.choice, *entry.cost);
    told_.candidates.push_back(static_cast<const Candidate&>(entry));
  }
  return told_;
}

BadInput CandidateFilter::refusal() const {
  const ChoiceSet allowed = forced_choices(settings_, call_.collective);
  std::vector<std::string> causes;
  ChoiceSet existing{0, kEverything};
  for (const Entry& entry : entries_) {
    existing.algorithms |= ChoiceSet::of(entry.choice).algorithms;
    if (allowed.contains(entry.choice) && std::ranges::count(causes, entry.dropped) == 0) {
      causes.push_back(entry.dropped);
    }
  }
  if (causes.empty() && allowed.contains({Algorithm::schedule}))
    causes = {fmt::format("no schedule is for {}", call_.collective)};
  if (causes.empty())
    causes = {fmt::format("{} has only {}", call_.collective, describe(existing))};
  causes.insert(causes.begin(), told_.reasons.begin(), told_.reasons.end());
  return BadInput("cannot run {} of {}: {}", call_.collective, readable(situation_.bytes),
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

Choice decide(const Topology& topology, const Settings& settings, const Call& call,
              const Situation& situation, const SizeBands& bands) {
  CandidateFilter filter(topology, settings, call, situation, bands, /*explaining=*/false);
  return filter.run() ? filter.winner()
                      : decide_with_reasons(topology, settings, call, situation, bands).choice;
}

Explanation decide_with_reasons(const Topology& topology, const Settings& settings,
                                const Call& call, const Situation& situation,
                                const SizeBands& bands) {
  CandidateFilter filter(topology, settings, call, situation, bands, /*explaining=*/true);
  if (!filter.run()) throw filter.refusal();
  return filter.explanation();
}

}  // namespace lockstep::tuner
