#include "tuner/tune/compare_tables.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "base/hash.hpp"
#include "base/parallel.hpp"
#include "tuner/settings/settings.hpp"
#include "tuner/tune/arm_prices.hpp"
#include "tuner/tune/estimate.hpp"
#include "tuner/tune/tune_report.hpp"

namespace lockstep::tuner {
namespace {

/// A situation without a size.
struct Probe {
  decltype(PerFact<std::uint64_t>::values) facts{};
  std::string_view arch;

  std::uint64_t& operator[](Fact fact) { return facts[static_cast<std::size_t>(fact)]; }
  std::uint64_t operator[](Fact fact) const { return facts[static_cast<std::size_t>(fact)]; }
  JobShape job() const {
    return {static_cast<Collective>((*this)[Fact::collective]),
            static_cast<int>((*this)[Fact::nodes]), static_cast<int>((*this)[Fact::ranks])};
  }
  friend auto operator<=>(const Probe&, const Probe&) = default;
};

/// A float sum on nodes of eight xGMI GPUs, with no variable set.
Probe usual_probe(std::uint64_t nodes) {
  Probe probe;
  probe[Fact::nodes] = nodes;
  probe[Fact::ranks] = nodes * 8;
  probe[Fact::dtype] = static_cast<std::uint64_t>(DataType::float32);
  probe[Fact::path] = static_cast<std::uint64_t>(nodes > 1 ? Path::network : Path::local);
  probe[Fact::pipe_ops] = probe[Fact::all_xgmi] = probe[Fact::dda] = 1;
  return probe;
}

/// The probe nearest the usual one that the rule accepts.
Probe probe_inside(const Rule& rule) {
  Probe probe = usual_probe(std::max<std::uint64_t>(rule.conditions[Fact::nodes].min, 1));
  probe[Fact::ranks] = round_up({probe[Fact::ranks]}, {rule.ranks_multiple_of}).count;
  for (const Fact fact : every<Fact>()) {
    const Condition& condition = rule.conditions[fact];
    if (condition.accepts(probe[fact])) continue;
    probe[fact] = is_count(fact) ? std::clamp(probe[fact], condition.min, condition.max)
                                 : std::countr_zero(condition.members);
  }
  return probe;
}

/// The values of a fact on either side of each edge of its condition.
std::vector<std::uint64_t> edge_values(Fact fact, const Condition& condition) {
  if (condition.open() || fact == Fact::collective) return {};
  std::vector<std::uint64_t> values;
  if (is_count(fact)) {
    values = {condition.min - 1, condition.min, condition.max, condition.max + 1};
    std::erase_if(values, [](std::uint64_t count) { return count < 1 || count > kLargestCount; });
  } else {
    for (std::uint64_t value = 0; value < value_names(fact).size(); ++value)
      values.push_back(value);
  }
  return values;
}

/// Only a rule whose conditions the other table lacks needs their edges tried.
void add_probes(const Rule& rule, const Table& other, std::set<Probe>& probes) {
  std::vector<Probe> variants{probe_inside(rule)};
  if (std::ranges::count(other.rules, rule.conditions, &Rule::conditions) == 0) {
    for (const Fact fact : every<Fact>()) {
      for (const std::uint64_t value : edge_values(fact, rule.conditions[fact])) {
        Probe probe = variants.front();
        probe[fact] = value;
        if (fact == Fact::nodes && rule.conditions[Fact::ranks].open())
          probe[Fact::ranks] = value * 8;
        variants.push_back(probe);
      }
    }
  }
  for (Probe probe : variants) {
    for (const Collective collective : every<Collective>()) {
      probe[Fact::collective] = static_cast<std::uint64_t>(collective);
      if (!rule.conditions[Fact::collective].accepts(probe[Fact::collective])) continue;
      if (probe[Fact::ranks] < probe[Fact::nodes]) continue;
      if (rule.archs.empty()) probes.insert(probe);
      for (const std::string& arch : rule.archs) probes.insert({probe.facts, arch});
    }
  }
}

/// How the probe differs from the usual one: "gfx942, registered true".
std::string probe_name(const Probe& probe) {
  const Probe usual = usual_probe(probe[Fact::nodes]);
  std::vector<std::string> parts;
  if (!probe.arch.empty()) parts.emplace_back(probe.arch);
  for (const Fact fact : every<Fact>()) {
    if (fact == Fact::collective || fact == Fact::ranks || probe[fact] == usual[fact]) continue;
    parts.push_back(is_count(fact) ? fmt::format("{} {}", fact, probe[fact])
                                   : fmt::format("{} {}", fact, value_names(fact)[probe[fact]]));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

/// One table's rules for one probe. Sizes count as aligned, and as spread over one channel.
class Ladder {
 public:
  Ladder(const Table& table, const Probe& probe) : situation_{.arch = probe.arch} {
    for (const Fact fact : every<Fact>()) situation_.facts[fact] = probe[fact];
    const JobShape job = probe.job();
    situation_.chunk = job.nodes > 1 ? Settings{}.p2p_net_chunk : Settings{}.p2p_nvl_chunk;
    const Call one_byte_each{.collective = job.collective, .count = 1, .type = DataType::uint8};
    blocks_ = std::max<std::uint64_t>(nominal_bytes(one_byte_each, job.ranks).count, 1);
    for (const Rule& rule : table.rules) {
      if (!rule.conditions_hold(situation_)) continue;
      rules_.push_back(rule);
      rules_.back().bytes_multiple_of = rules_.back().shard_multiple_of = 1;
    }
  }

  /// Adds each size after which the outcome may change.
  void add_edges(std::set<Bytes>& edges) const {
    for (const Rule& rule : rules_) {
      const std::uint64_t scale = rule.per_peer ? blocks_ : 1;
      if (rule.min_bytes > 0_B) edges.insert((rule.min_bytes - 1_B) * scale);
      for (const Band& band : rule.bands) {
        const Bytes ceiling = band.ceiling.in(situation_);
        if (ceiling < kMaxBytes / scale) edges.insert(ceiling * scale);
      }
    }
  }

  /// What the rules ask for if everything can run.
  Arm at(Bytes bytes) const {
    Situation situation = situation_;
    situation.bytes = bytes;
    situation.message = {pieces_in(bytes, {blocks_})};
    Arm arm;
    for (const Rule& rule : rules_) {
      const Band* band = rule.match(situation);
      if (band == nullptr) continue;
      const ChoiceSet both{arm.choices.algorithms & band->choices.algorithms,
                           arm.choices.protocols & band->choices.protocols};
      if (both.algorithms == 0 || both.protocols == 0) continue;
      arm = {both, arm.channels > 0 ? arm.channels : band->channels};
      if (both.is_one_pair()) break;
    }
    return arm;
  }

 private:
  Situation situation_;
  std::uint64_t blocks_;
  std::vector<Rule> rules_;
};

std::string arm_name(const Arm& arm) {
  if (arm == Arm{}) return "no rule";
  return describe(arm.choices) + (arm.channels > 0 ? fmt::format(" x{}", arm.channels) : "");
}

/// A change, with what it takes to price it.
struct ChangedBand {
  Change change;
  Probe probe;
  Arm before;
  Arm after;
  double highest_ratio = 1;  ///< of the new time to the old, once it is priced

  /// Its ends, and sizes between them that grow by four.
  std::vector<Bytes> sizes() const {
    const Bytes first = std::max(change.from, least(4_B * probe.job().ranks, change.to));
    const Bytes last = least(change.to, std::max(first, 16_GiB));
    std::vector<Bytes> all{first};
    while (all.back() < last) all.push_back(least(all.back() * 4 + 1_B, last));
    return all;
  }
};

/// A band that is slower at any size counts as slower. Its ratio is that of the size that moved
/// most.
void price_change(ChangedBand& band, ArmPrices& prices, double tolerance) {
  Change& change = band.change;
  struct Ratio {
    double value;
    Range range;
  };
  std::vector<Ratio> ratios;
  for (const Bytes size : band.sizes()) {
    const auto price = [&](const Arm& arm) {
      return prices.price(band.probe.job(), band.probe[Fact::registered] != 0, arm, size);
    };
    const ArmPrice before = price(band.before);
    const ArmPrice after = price(band.after);
    ratios.push_back({after.time / before.time, range_of_ratio(before, after)});
  }
  const auto [lowest, highest] = std::ranges::minmax(ratios, {}, &Ratio::value);
  band.highest_ratio = highest.value;
  const bool slower = highest.value > 1 + tolerance;
  const bool faster = !slower && lowest.value * (1 + tolerance) < 1;
  change.kind = slower   ? Change::Kind::slower
                : faster ? Change::Kind::faster
                         : Change::Kind::winner;
  const auto [ratio, range] = faster ? lowest : highest;
  change.ratio = ratio;
  change.ratio_low = ratio * range.low;
  change.ratio_high = ratio * range.high;
}

/// Sizes up to `last`, from where the stretch before ends.
struct SizeRange {
  Bytes last;
  Arm before;
  Arm after;
};

std::vector<SizeRange> stretches_of(const Ladder& before, const Ladder& after) {
  std::set<Bytes> edges{kUnbounded};
  before.add_edges(edges);
  after.add_edges(edges);
  std::vector<SizeRange> stretches;
  for (const Bytes edge : edges) {
    const SizeRange next{edge, before.at(least(edge, kMaxBytes)), after.at(least(edge, kMaxBytes))};
    if (!stretches.empty() && stretches.back().before == next.before &&
        stretches.back().after == next.after) {
      stretches.pop_back();
    }
    stretches.push_back(next);
  }
  return stretches;
}

report::WinnerStrip strip_of_side(std::string name, const std::vector<SizeRange>& stretches,
                                  Arm SizeRange::* side) {
  Rule rule{.name = std::move(name)};
  for (const SizeRange& stretch : stretches) {
    const Arm& arm = stretch.*side;
    if (rule.bands.empty() || Arm{rule.bands.back().choices, rule.bands.back().channels} != arm) {
      rule.bands.push_back({.choices = arm.choices, .channels = arm.channels});
    }
    rule.bands.back().ceiling.bytes =
        stretch.last == kUnbounded ? std::nullopt : std::optional(stretch.last);
  }
  return strip_of(rule);
}

/// Adds the probe's strips to the result if it has changes.
std::vector<ChangedBand> changes_at(const Probe& probe, const Table& before, const Table& after,
                                    TableComparison& result) {
  const std::vector<SizeRange> stretches =
      stretches_of(Ladder(before, probe), Ladder(after, probe));
  const std::string job = job_name(probe.job());
  std::vector<ChangedBand> bands;
  Bytes first;
  for (const auto& [last, old_arm, new_arm] : stretches) {
    if (old_arm != new_arm) {
      bands.push_back({{Change::Kind::winner, job, probe_name(probe), first, last, std::nullopt,
                        arm_name(old_arm), arm_name(new_arm)},
                       probe,
                       old_arm,
                       new_arm});
    }
    first = last + 1_B;
  }
  if (bands.empty()) return bands;
  const std::string name = fmt::format("{} {}", job, probe_name(probe));
  result.strips.push_back(strip_of_side("old: " + name, stretches, &SizeRange::before));
  result.strips.push_back(strip_of_side("new: " + name, stretches, &SizeRange::after));
  return bands;
}

/// How many of the bands, from the first on, can have each of their sizes predicted in a second or
/// two. A prediction takes about as long as planning for each rank and for a sample of some
/// hundred.
std::size_t predictable_count(std::span<ChangedBand* const> bands) {
  constexpr std::size_t kSampledPlans = 400;
  constexpr std::size_t kMostPlans = 150'000;
  std::size_t count = 0;
  for (std::size_t plans = 0; count < bands.size(); ++count) {
    plans += bands[count]->sizes().size() * (bands[count]->probe[Fact::ranks] + kSampledPlans);
    if (plans > kMostPlans) break;
  }
  return count;
}

/// Says whether it had to interpolate. If so, the bands that come nearest to the tolerance are
/// predicted after all, since a small error changes their verdict.
bool price_changes(std::vector<ChangedBand*> bands, const Machine& machine, Reader reader,
                   double tolerance, const OnProgress& on_progress) {
  constexpr double kInterpolatingShare = 0.8;
  const bool interpolates = predictable_count(bands) < bands.size();
  const auto price = [&](bool quickly, double first, double last) {
    ArmPrices prices(machine, reader, quickly);
    in_parallel(
        bands.size(), [&](std::size_t i) { price_change(*bands[i], prices, tolerance); },
        [&](double fraction) { on_progress(std::lerp(first, last, fraction)); });
  };
  if (interpolates) {
    // Neighbours need the same predictions, so threads would only wait for each other.
    std::ranges::sort(bands, {}, [start = std::ranges::min(bands)](const ChangedBand* band) {
      return scramble(band - start);
    });
    price(true, 0, kInterpolatingShare);
    std::ranges::sort(bands, {}, [&](const ChangedBand* band) {
      return std::pair(std::abs(std::log(band->highest_ratio / (1 + tolerance))), band);
    });
    bands.resize(predictable_count(bands));
  }
  price(false, interpolates ? kInterpolatingShare : 0, 1);
  return interpolates;
}

}  // namespace

TableComparison compare_tables(const Table& before, const Table& after, const Machine* machine,
                               double tolerance, const OnProgress& on_progress) {
  constexpr double kFindingShare = 0.1;
  const auto show = [&](double fraction) {
    if (on_progress) on_progress(fraction);
  };
  std::set<Probe> probes;
  for (const Rule& rule : before.rules) add_probes(rule, after, probes);
  for (const Rule& rule : after.rules) add_probes(rule, before, probes);

  TableComparison result;
  std::vector<ChangedBand> bands;
  for (double done = 0; const Probe& probe : probes) {
    std::ranges::move(changes_at(probe, before, after, result), std::back_inserter(bands));
    show((machine != nullptr ? kFindingShare : 1) * ++done / static_cast<double>(probes.size()));
  }
  if (machine != nullptr) {
    std::vector<ChangedBand*> priced;
    for (ChangedBand& band : bands) {
      const std::string_view arch = band.probe.arch;
      if (arch.empty() || arch == machine->capabilities.arch) priced.push_back(&band);
    }
    const bool stock = !is_toml_table(before.origin) && !is_toml_table(after.origin);
    result.interpolated = price_changes(
        std::move(priced), *machine, stock ? Reader::stock : Reader::lockstep, tolerance,
        [&](double fraction) { show(std::lerp(kFindingShare, 1, fraction)); });
  }
  for (ChangedBand& band : bands) result.changes.push_back(std::move(band.change));
  return result;
}

}  // namespace lockstep::tuner
