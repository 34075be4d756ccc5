#include <algorithm>

#include "tuner/tables/tuner_columns.hpp"

namespace lockstep::tuner {
namespace {

/// The columns from nNodes on.
std::string tuner_conditions(const Rule& rule) {
  Rule expressible{
      .name = rule.name, .min_bytes = rule.min_bytes, .bands = rule.bands, .line = rule.line};
  std::string text;
  for (const Fact fact : kCountColumns) {
    const Condition& condition = rule.conditions[fact];
    if (!condition.open()) expressible.conditions[fact] = Condition::exactly(condition.min);
    text += condition.open() ? "-1," : fmt::format("{},", condition.min);
  }
  const Condition& registered = rule.conditions[Fact::registered];
  expressible.conditions[Fact::registered] = registered;
  expressible.conditions[Fact::collective] = rule.conditions[Fact::collective];
  if (rule != expressible)
    throw BadInput("the tuner format lacks a condition of rule '{}'", rule.name);
  return text + (registered.open() ? "-1" : registered.accepts(1) ? "1" : "0");
}

std::string tuner_choice(Collective collective, const Band& band) {
  if (!band.ceiling.fixed() || !is_stock_pair(collective, band.choices)) {
    throw BadInput("the tuner format cannot hold {} for {}", describe(band.choices), collective);
  }
  return fmt::format("{},{},{}", algorithm_list(band.choices.algorithms),
                     protocol_list(band.choices.protocols), band.channels > 0 ? band.channels : -1);
}

}  // namespace

std::string table_csv(const Table& table) {
  std::string text = fmt::format("# {}\n", fmt::join(kTunerColumns, ","));
  std::size_t lines = 0;
  for (const Rule& rule : table.rules) {
    for (const Collective collective : every<Collective>()) {
      if ((rule.conditions[Fact::collective].members & member(collective)) == 0) continue;
      Bytes first = rule.min_bytes;
      for (const Band& band : rule.bands) {
        const Bytes last = band.ceiling.bytes.value_or(kMaxBytes);
        if (!band.forces_nothing()) {
          if (++lines > kMaxRules)
            throw BadInput("the table has over {} bands, which only TOML can hold", kMaxRules);
          text += fmt::format("{}{},{},{},{},{}\n",
                              band.predicted ? "# predicted, not measured:\n" : "", collective,
                              first, last, tuner_choice(collective, band), tuner_conditions(rule));
        }
        first = std::max(first, last + 1_B);
      }
    }
  }
  return text;
}

}  // namespace lockstep::tuner
