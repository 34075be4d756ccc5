// Finds the rules of a table that cannot do what their author meant.
#include <algorithm>

#include "model/algorithms/planner.hpp"
#include "tuner/tables/table.hpp"

namespace lockstep::tuner {
namespace {

constexpr std::size_t kMostFlaws = 100;

/// The largest size that the rule may apply to.
Bytes reach(const Rule& rule) {
  Bytes largest;
  for (const Band& band : rule.bands) {
    const Ceiling& ceiling = band.ceiling;
    largest =
        std::max(largest, ceiling.set_by.empty() ? ceiling.bytes.value_or(kUnbounded) : kUnbounded);
  }
  return largest;
}

bool names_arch(const Rule& rule, const std::string& arch) {
  return rule.archs.empty() || std::ranges::count(rule.archs, arch) > 0;
}

/// Whether some situation meets the conditions of both, sizes apart.
bool conditions_meet(const Rule& a, const Rule& b) {
  for (const Fact fact : every<Fact>()) {
    const Condition& x = a.conditions[fact];
    const Condition& y = b.conditions[fact];
    if (x.max < y.min || y.max < x.min || (x.members & y.members) == 0) return false;
  }
  return a.archs.empty() ||
         std::ranges::any_of(a.archs, [&](const std::string& arch) { return names_arch(b, arch); });
}

bool conditions_include(const Rule& wide, const Rule& narrow) {
  for (const Fact fact : every<Fact>()) {
    const Condition& x = wide.conditions[fact];
    const Condition& y = narrow.conditions[fact];
    if (y.min < x.min || y.max > x.max || (y.members & ~x.members) != 0) return false;
  }
  const auto named = [&](const std::string& arch) { return names_arch(wide, arch); };
  return (narrow.archs.empty() ? wide.archs.empty() : std::ranges::all_of(narrow.archs, named)) &&
         wide.per_peer == narrow.per_peer &&
         narrow.ranks_multiple_of % wide.ranks_multiple_of == 0 &&
         narrow.bytes_multiple_of % wide.bytes_multiple_of == 0 &&
         narrow.shard_multiple_of % wide.shard_multiple_of == 0;
}

/// The most of Lockstep's choices that the band names for any one of the rule's collectives.
std::ptrdiff_t choices_named(const Rule& rule, const Band& band) {
  std::ptrdiff_t most = 0;
  for (const Collective collective : every<Collective>()) {
    if ((rule.conditions[Fact::collective].members & member(collective)) == 0) continue;
    most = std::max(most, std::ranges::count_if(choices_for(collective), [&](Choice choice) {
                      return band.choices.contains(choice);
                    }));
  }
  return most;
}

/// Whether the rule leaves later ones nothing to decide, at any size that it reaches.
bool is_decisive(const Rule& rule) {
  return std::ranges::all_of(rule.bands, [&](const Band& band) {
    return band.ceiling.fixed() && choices_named(rule, band) == 1;
  });
}

/// Whether the earlier rules' sizes, taken together, cover all of this one's.
bool covers_sizes(std::vector<const Rule*> earlier, const Rule& rule) {
  std::ranges::sort(earlier, {}, &Rule::min_bytes);
  Bytes next = rule.min_bytes;
  for (const Rule* other : earlier) {
    if (other->min_bytes > next) break;
    if (reach(*other) >= reach(rule)) return true;
    next = std::max(next, reach(*other) + 1_B);
  }
  return false;
}

std::optional<std::string> flaw_within(const Rule& rule, Reader reader) {
  if (rule.conditions[Fact::ranks].max < rule.conditions[Fact::nodes].min) {
    return "is unreachable: it asks for fewer ranks than nodes";
  }
  std::optional<Bytes> covered;
  if (rule.min_bytes > 0_B) covered = rule.min_bytes - 1_B;
  for (const Band& band : rule.bands) {
    const Bytes top = band.ceiling.bytes.value_or(kUnbounded);
    if (covered && top <= *covered && band.ceiling.set_by.empty()) {
      return fmt::format("has an unreachable band: no size is left for {}", describe(band.choices));
    }
    if (band.ceiling.fixed()) covered = top;
    if (reader == Reader::lockstep && choices_named(rule, band) == 0) {
      return fmt::format("is unreachable in Lockstep, which has no {} for that collective",
                         describe(band.choices));
    }
  }
  return std::nullopt;
}

std::optional<std::string> flaw_among(std::span<const Rule> rules, std::size_t position,
                                      const std::vector<bool>& decisive) {
  const Rule& rule = rules[position];
  const Rule* overlapped = nullptr;
  std::vector<const Rule*> covering;
  for (std::size_t i = 0; i < position; ++i) {
    const Rule& other = rules[i];
    if (!conditions_meet(other, rule)) continue;
    const bool sizes_meet = other.min_bytes <= reach(rule) && rule.min_bytes <= reach(other);
    if (!sizes_meet && other.per_peer == rule.per_peer) continue;
    if (overlapped == nullptr) overlapped = &other;
    if (decisive[i] && conditions_include(other, rule)) covering.push_back(&other);
  }
  if (covers_sizes(covering, rule)) {
    return fmt::format("is unreachable: earlier rules, from line {}, overlap all of it",
                       covering.front()->line);
  }
  if (overlapped == nullptr || rule.otherwise) return std::nullopt;
  return fmt::format("overlaps the one at line {}, which comes first", overlapped->line);
}

}  // namespace

std::vector<std::string> flaws(const Table& table, Reader reader) {
  if (table.rules.empty() && !table.replace) return {table.origin + ": the table has no rules"};
  std::vector<std::string> found = table.notes;
  std::vector<bool> decisive;
  for (const Rule& rule : table.rules) {
    std::optional<std::string> flaw = flaw_within(rule, reader);
    if (!flaw) flaw = flaw_among(table.rules, decisive.size(), decisive);
    decisive.push_back(is_decisive(rule));
    if (flaw) found.push_back(fmt::format("{}:{}: the rule {}", table.origin, rule.line, *flaw));
    if (found.size() >= kMostFlaws) {
      found.push_back(
          fmt::format("{}: the rules after line {} were not checked", table.origin, rule.line));
      break;
    }
  }
  return found;
}

}  // namespace lockstep::tuner
