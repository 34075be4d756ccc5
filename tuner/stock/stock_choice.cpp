#include "tuner/stock/stock_choice.hpp"

#include <algorithm>

#include "base/plural.hpp"
#include "model/algorithms/planner.hpp"
#include "tuner/stock/tuning_model.hpp"

namespace lockstep::tuner {
namespace {

struct MatchedBand {
  const Band* band;
  std::string title;
};

class StockChooser {
 public:
  StockChooser(const Topology& topology, const Settings& settings, const Call& call,
               const Situation& situation)
      : topology_(topology),
        settings_(settings),
        call_(call),
        situation_(situation),
        model_(topology) {}

  StockDecision decide(ChoiceSet forced) && {
    list_candidates();
    apply_settings(forced);
    apply_plugin();
    const auto special = std::ranges::find(left_, true, is_special);
    if (special != left_.end()) {
      choose_special(special->variant);
    } else {
      choose_by_model();
      if (forced.protocols == kEverything && !told_.protocol_by_rule) overrule_protocol();
    }
    for (Choice choice : all_) {
      const bool chosen = choice == told_.choice;
      choice.channels = channels_for_choice(choice, chosen);
      told_.rivals.push_back({choice, chosen ? "" : why_dropped(choice)});
    }
    told_.choice = std::ranges::find(told_.rivals, "", &StockRival::dropped)->choice;
    return std::move(told_);
  }

 private:
  /// Sends and receives, or a schedule that the library ships. The tuning model knows neither.
  static bool is_special(Choice choice) {
    return choice.algorithm == Algorithm::direct && !choice.in_switch;
  }

  const StockLibrary& library() const { return model_.library(); }

  /// The first band that holds the call and that `wanted` accepts.
  template <typename Wanted>
  static std::optional<MatchedBand> first_band(std::span<const Table> tables,
                                               const Situation& situation, Wanted wanted) {
    for (const Table& table : tables) {
      for (const Rule& rule : table.rules) {
        const Band* band = rule.match(situation);
        if (band == nullptr || !wanted(*band)) continue;
        return MatchedBand{band, fmt::format("table {}:{}{}", table.origin, rule.line,
                                             rule.name.empty() ? "" : " (" + rule.name + ")")};
      }
    }
    return std::nullopt;
  }

  std::optional<MatchedBand> protocol_band(const Situation& situation) const {
    return first_band(library().rules, situation, [](const Band& band) {
      return band.choices.algorithms == kEverything && band.choices.protocols != kEverything;
    });
  }

  void list_candidates() {
    const bool tuned = is_stock(call_.collective);
    if (tuned) all_ = model_.choices(call_);
    path_ = first_band(library().rules, situation_,
                       [](const Band& band) { return band.choices.algorithms != kEverything; });
    for (const Choice choice : choices_for(call_.collective)) {
      if (!is_special(choice) || choice.protocol == Protocol::ll128) continue;
      if (!tuned || (path_ && path_->band->choices.contains(choice))) all_.push_back(choice);
    }
    std::erase_if(all_, [&](Choice choice) { return obstacle(topology_, call_, choice); });
    if (all_.empty()) require_runnable(topology_, call_, choices_for(call_.collective).front());
    left_ = all_;
  }

  /// Keeps the candidates in `set`, unless there are none.
  bool keep(ChoiceSet set) {
    const auto outside = [&](Choice choice) { return !set.contains(choice); };
    if (std::ranges::all_of(left_, outside)) return false;
    std::erase_if(left_, outside);
    return true;
  }

  void apply_settings(ChoiceSet forced) {
    if (!is_stock(call_.collective) && forced.protocols != kEverything) {
      told_.reasons.push_back(fmt::format("{} does not apply to the sends of {}",
                                          settings_.protocols.origin, library().name));
      forced.protocols = kEverything;
    }
    for (const auto& [setting, set] :
         {std::pair{&settings_.protocols, ChoiceSet{.protocols = forced.protocols}},
          {&settings_.algorithms, {.algorithms = forced.algorithms}}}) {
      if (set == ChoiceSet{}) continue;
      const bool holds = keep(set);
      if (!holds && setting->strict) {
        std::vector<std::string> names(all_.size());
        std::ranges::transform(all_, names.begin(), [](Choice choice) { return describe(choice); });
        throw BadInput("{} has no {} for this {} of {}: it has {}", library().name,
                       describe(forced), call_.collective, readable(situation_.bytes),
                       fmt::join(names, " "));
      }
      told_.reasons.push_back(holds ? fmt::format("{} forces {}", setting->origin, describe(set))
                                    : setting->origin + " allows nothing here, and is passed over");
    }
  }

  void apply_plugin() {
    if (!settings_.table || !is_stock(call_.collective)) return;
    plugin_ = first_band({settings_.table.get(), 1}, situation_, [&](const Band& band) {
      return !band.forces_nothing() && keep(band.choices);
    });
    if (!plugin_) return;
    const ChoiceSet asked = plugin_->band->choices;
    told_.algorithm_by_rule = asked.algorithms != kEverything;
    told_.protocol_by_rule = asked.protocols != kEverything;
    told_.reasons.push_back(fmt::format("{} asks for {}", plugin_->title, describe(asked)));
  }

  /// A send takes LL if a rule says so and Simple if not, whatever collective it serves.
  void choose_special(Variant variant) {
    if (path_) {
      told_.algorithm_by_rule = true;
      told_.reasons.push_back(fmt::format("{} takes this size", path_->title));
    } else {
      told_.reasons.push_back(fmt::format("{} runs it as sends and receives", library().name));
    }
    std::erase_if(left_, [](Choice choice) { return !is_special(choice); });
    if (variant == Variant::none) {
      Situation send = situation_;
      send.set(Fact::collective, Collective::sendrecv);
      const std::optional<MatchedBand> small = protocol_band(send);
      told_.protocol_by_rule = small && keep(small->band->choices);
      if (told_.protocol_by_rule) note_protocol(*small, left_.back().protocol);
    }
    told_.choice = left_.back();
  }

  void choose_by_model() {
    told_.choice = std::ranges::min(left_, {}, [&](Choice choice) {
      return model_.estimate(call_.collective, situation_.bytes, choice).value_or(Time::max());
    });
    if (left_.size() == 1) return;
    told_.reasons.push_back(fmt::format("the tuning model of {} expects {} to be the fastest of {}",
                                        library().name, describe(told_.choice), left_.size()));
  }

  void overrule_protocol() {
    const std::optional<MatchedBand> threshold = protocol_band(situation_);
    const auto asked = std::ranges::find_if(left_, [&](Choice choice) {
      return threshold && choice.algorithm == told_.choice.algorithm &&
             threshold->band->choices.contains(choice) &&
             model_.estimate(call_.collective, situation_.bytes, choice);
    });
    if (asked == left_.end()) return;
    told_.choice = *asked;
    told_.protocol_by_rule = true;
    note_protocol(*threshold, asked->protocol);
  }

  void note_protocol(const MatchedBand& rule, Protocol protocol) {
    told_.reasons.push_back(fmt::format("{} asks for {}", rule.title, protocol));
  }

  /// The rule that sets this choice's channels, if one does.
  std::optional<MatchedBand> channel_band(Choice choice) const {
    if (settings_.channels) return std::nullopt;
    if (plugin_ && plugin_->band->channels > 0) return plugin_;
    if (is_special(choice)) return path_ && path_->band->channels > 0 ? path_ : std::nullopt;
    return first_band(library().rules, situation_, [](const Band& band) {
      return band.channels > 0 && band.choices == ChoiceSet{};
    });
  }

  /// A ring or a tree takes only the channels that the message keeps busy.
  int busy_channels(Choice choice, int most) const {
    const int ranks = topology_.ranks();
    const Protocol protocol = choice.protocol;
    Bytes each = library().channel_bytes[protocol];
    if (choice.algorithm == Algorithm::ring && protocol == Protocol::ll) each = each * ranks;
    if (topology_.nodes() > 1 && library().block_bytes[protocol] > 0_B &&
        call_.collective != Collective::allreduce && !has_root(call_.collective)) {
      each = library().block_bytes[protocol] * ranks;
    }
    return static_cast<int>(std::clamp<std::uint64_t>(situation_.bytes / each, 1, most));
  }

  /// The library weighs an all-reduce's bytes twice, and LL's four times.
  int channels_with_traffic(Protocol protocol, int channels) const {
    const Bytes traffic = situation_.bytes * (call_.collective == Collective::allreduce ? 2 : 1) *
                          (protocol == Protocol::ll ? 4 : 1);
    return static_cast<int>(
        std::clamp<std::uint64_t>(pieces_in(traffic, library().least_traffic), 1, channels));
  }

  int channels_for_choice(Choice choice, bool chosen) {
    const auto bounded = [&](int channels) {
      const int raised = std::max(channels, settings_.min_channels().value_or(1));
      const int asked = settings_.channels.value_or(
          std::min(raised, settings_.max_channels().value_or(kMaxChannels)));
      return std::min(asked, library().most_channels);
    };
    const std::optional<MatchedBand> rule = channel_band(choice);
    if (rule && chosen) {
      told_.channels_by_rule = true;
      told_.reasons.push_back(
          fmt::format("{} asks for {}", rule->title, counted(rule->band->channels, "channel")));
    }
    if (choice.in_switch) {
      choice.channels = bounded(library().nvls->channels);
    } else if (!is_special(choice)) {
      choice.channels = channels_with_traffic(
          choice.protocol,
          rule ? bounded(rule->band->channels) : busy_channels(choice, bounded(model_.channels())));
    } else if (rule) {
      choice.channels = bounded(rule->band->channels);
    } else {
      // More channels in all give one peer no more.
      const int per_peer = library().peer_channels[topology_.nodes() > 1 ? 1 : 0];
      choice.channels =
          std::min({situation_.channels, per_peer, settings_.channels.value_or(per_peer)});
    }
    while (choice.channels > 1 && obstacle(topology_, call_, choice)) --choice.channels;
    return choice.channels;
  }

  std::string why_dropped(Choice choice) const {
    choice.channels = 0;
    if (is_special(told_.choice) || std::ranges::count(left_, choice) == 0)
      return "a setting or a rule excludes it";
    const std::optional<Time> estimate =
        model_.estimate(call_.collective, situation_.bytes, choice);
    return estimate ? fmt::format("{} expects {:.1f} us", library().name, estimate->count())
                    : library().name + " turns it off here";
  }

  const Topology& topology_;
  const Settings& settings_;
  const Call& call_;
  const Situation& situation_;
  TuningModel model_;
  std::optional<MatchedBand> path_;    ///< the special path that claims the call
  std::optional<MatchedBand> plugin_;  ///< the user's band
  std::vector<Choice> all_;
  std::vector<Choice> left_;
  StockDecision told_;
};

}  // namespace

StockDecision decide_as_stock(const Topology& topology, const Settings& settings, ChoiceSet forced,
                              const Call& call, const Situation& situation) {
  return StockChooser(topology, settings, call, situation).decide(forced);
}

}  // namespace lockstep::tuner
