// Lockstep's own table format.
#include <algorithm>

#include "base/toml_reader.hpp"
#include "model/plan/program.hpp"
#include "tuner/tables/table.hpp"

namespace lockstep::tuner {
namespace {

constexpr int kTableVersion = 1;

/// A value may stand for a list of one.
std::vector<TomlValue> entries_in(const TomlValue& value) {
  if (!value.is_list()) return {value};
  if (value.list().empty()) value.refuse("must not be an empty list");
  return value.list();
}

std::vector<std::string> texts_in(const TomlValue& value) {
  std::vector<std::string> texts;
  for (const TomlValue& entry : entries_in(value)) texts.push_back(entry.text());
  return texts;
}

Members names_in(const TomlValue& value, Members (*parse_names)(std::string_view)) {
  const std::string list = fmt::format("{}", fmt::join(texts_in(value), ","));
  try {
    return parse_names(list);
  } catch (const BadInput& error) {
    value.refuse(fmt::format("cannot be used: {}", error.what()));
  }
}

Bytes size_in(const TomlValue& value) { return value.bytes(0_B, kMaxBytes); }
int count_in(const TomlValue& value) { return value.integer(1, kLargestCount); }

std::string variable_in(const TomlValue& value) {
  if (std::ranges::count(kThresholdVariables, value.text()) == 0) {
    value.refuse(fmt::format("must be one of {}", fmt::join(kThresholdVariables, " ")));
  }
  return value.text();
}

Condition condition_in(Fact fact, const TomlValue& value) {
  if (is_truth(fact)) return Condition::only(value.boolean());
  if (!is_count(fact)) {
    const std::span<const char* const> names = value_names(fact);
    Condition set{.members = 0};
    for (const std::string& text : texts_in(value)) {
      const auto name = std::ranges::find(names, canonical(text), canonical);
      if (name == names.end()) value.refuse(fmt::format("must be among {}", fmt::join(names, " ")));
      set.members |= member(name - names.begin());
    }
    return set;
  }
  if (!value.is_table()) return Condition::exactly(count_in(value));
  TomlReader bounds(value);
  Condition range;
  if (const auto min = bounds.find("min")) range.min = count_in(*min);
  if (const auto max = bounds.find("max")) range.max = count_in(*max);
  bounds.refuse_unknown_keys();
  if (range.min > range.max) value.refuse("has a min greater than its max");
  return range;
}

Band band_in(const TomlValue& value) {
  TomlReader keys(value);
  Band band;
  if (const auto v = keys.find("max_bytes")) band.ceiling.bytes = size_in(*v);
  if (const auto v = keys.find("max_per_rank")) band.ceiling.per_rank = size_in(*v);
  if (const auto v = keys.find("max_per_node")) band.ceiling.per_node = size_in(*v);
  if (const auto v = keys.find("max_per_channel")) band.ceiling.per_channel = size_in(*v);
  if (const auto v = keys.find("max_chunk_over")) band.ceiling.chunk_over = count_in(*v);
  if (const auto v = keys.find("set_by")) band.ceiling.set_by = variable_in(*v);
  if (const auto v = keys.find("lowered_by")) band.ceiling.lowered_by = variable_in(*v);
  if (const auto v = keys.find("algo")) band.choices.algorithms = names_in(*v, parse_algorithms);
  if (const auto v = keys.find("proto")) band.choices.protocols = names_in(*v, parse_protocols);
  if (const auto v = keys.find("channels")) band.channels = v->integer(1, kMaxChannels);
  if (const auto v = keys.find("predicted")) band.predicted = v->boolean();
  keys.refuse_unknown_keys();
  return band;
}

Rule rule_in(const TomlValue& value) {
  TomlReader keys(value);
  Rule rule{.line = value.line()};
  if (const auto v = keys.find("name")) rule.name = v->text();
  if (const auto v = keys.find("arch")) rule.archs = texts_in(*v);
  for (const Fact fact : every<Fact>()) {
    if (const auto v = keys.find(std::string(name_of(fact))))
      rule.conditions[fact] = condition_in(fact, *v);
  }
  if (const auto v = keys.find("ranks_multiple_of")) rule.ranks_multiple_of = count_in(*v);
  if (const auto v = keys.find("bytes_multiple_of")) rule.bytes_multiple_of = count_in(*v);
  if (const auto v = keys.find("shard_multiple_of")) rule.shard_multiple_of = count_in(*v);
  if (const auto v = keys.find("per_peer")) rule.per_peer = v->boolean();
  if (const auto v = keys.find("otherwise")) rule.otherwise = v->boolean();
  if (const auto v = keys.find("min_bytes")) rule.min_bytes = size_in(*v);
  const std::optional<TomlValue> bands = keys.find("bands");
  keys.refuse_unknown_keys();
  if (!bands) value.refuse("has no bands");
  if (entries_in(*bands).size() > kMaxRules)
    bands->refuse(fmt::format("has over {} entries", kMaxRules));
  for (const TomlValue& band : entries_in(*bands)) rule.bands.push_back(band_in(band));
  return rule;
}

std::string toml_texts(const std::vector<std::string>& texts) {
  std::vector<std::string> items(texts.size());
  std::ranges::transform(texts, items.begin(), toml_string);
  return items.size() == 1 ? items.front() : fmt::format("[{}]", fmt::join(items, ", "));
}

std::string toml_size(Bytes size) {
  const std::string text = readable(size);
  return text.ends_with(" B") ? std::to_string(size.count) : toml_string(text);
}

std::string toml_condition(Fact fact, const Condition& condition) {
  if (is_truth(fact)) return condition.accepts(1) ? "true" : "false";
  if (!is_count(fact)) {
    std::vector<std::string> names;
    for (std::size_t value = 0; value < value_names(fact).size(); ++value) {
      if (condition.accepts(value)) names.emplace_back(value_names(fact)[value]);
    }
    return toml_texts(names);
  }
  if (condition.min == condition.max) return std::to_string(condition.min);
  std::vector<std::string> bounds;
  if (condition.min > 0) bounds.push_back(fmt::format("min = {}", condition.min));
  if (condition.max < kUnbounded.count) bounds.push_back(fmt::format("max = {}", condition.max));
  return fmt::format("{{ {} }}", fmt::join(bounds, ", "));
}

/// The "key = value" entries of one table, without those that have their default.
struct TomlEntries {
  std::vector<std::string> all;

  void add(bool wanted, std::string_view key, std::string_view value) {
    if (wanted) all.push_back(fmt::format("{} = {}", key, value));
  }
  void text(std::string_view key, std::string_view value) {
    add(!value.empty(), key, toml_string(value));
  }
  void size(std::string_view key, std::optional<Bytes> value) {
    add(value.has_value(), key, toml_size(value.value_or(0_B)));
  }
  void count(std::string_view key, std::uint64_t value, std::uint64_t usual) {
    add(value != usual, key, std::to_string(value));
  }
};

std::string toml_band(const Band& band) {
  TomlEntries entries;
  entries.size("max_bytes", band.ceiling.bytes);
  entries.size("max_per_rank", band.ceiling.per_rank);
  entries.size("max_per_node", band.ceiling.per_node);
  entries.size("max_per_channel", band.ceiling.per_channel);
  entries.count("max_chunk_over", band.ceiling.chunk_over.value_or(0), 0);
  entries.text("set_by", band.ceiling.set_by);
  entries.text("lowered_by", band.ceiling.lowered_by);
  entries.text("algo", algorithm_list(band.choices.algorithms));
  entries.text("proto", protocol_list(band.choices.protocols));
  entries.count("channels", band.channels, 0);
  entries.add(band.predicted, "predicted", "true");
  return fmt::format("  {{ {} }},\n", fmt::join(entries.all, ", "));
}

std::string toml_rule(const Rule& rule) {
  TomlEntries entries{{"[[rule]]"}};
  entries.text("name", rule.name);
  entries.add(!rule.archs.empty(), "arch", toml_texts(rule.archs));
  for (const Fact fact : every<Fact>()) {
    const Condition& condition = rule.conditions[fact];
    entries.add(!condition.open(), name_of(fact), toml_condition(fact, condition));
  }
  entries.count("ranks_multiple_of", rule.ranks_multiple_of, 1);
  entries.count("bytes_multiple_of", rule.bytes_multiple_of, 1);
  entries.count("shard_multiple_of", rule.shard_multiple_of, 1);
  entries.add(rule.per_peer, "per_peer", "true");
  entries.add(rule.otherwise, "otherwise", "true");
  entries.add(rule.min_bytes > 0_B, "min_bytes", toml_size(rule.min_bytes));
  std::string text = fmt::format("\n{}\nbands = [\n", fmt::join(entries.all, "\n"));
  for (const Band& band : rule.bands) text += toml_band(band);
  return text + "]\n";
}

}  // namespace

Table parse_table_toml(std::string_view text, std::string_view origin) {
  TomlReader keys(text, origin);
  const TomlValue version = keys.require("version");
  if (count_in(version) != kTableVersion) {
    version.refuse(fmt::format("must be {}: a newer Lockstep wrote this table", kTableVersion));
  }
  Table table{.origin = std::string(origin)};
  if (const auto v = keys.find("source")) table.source = v->text();
  if (const auto v = keys.find("replace")) table.replace = v->boolean();
  const std::optional<TomlValue> rules = keys.find("rule");
  keys.refuse_unknown_keys();
  for (const TomlValue& rule : rules ? rules->list() : std::vector<TomlValue>{}) {
    if (table.rules.size() == kMaxRules)
      rule.refuse(fmt::format("is past the limit of {}", kMaxRules));
    table.rules.push_back(rule_in(rule));
  }
  return table;
}

std::string table_toml(const Table& table) {
  TomlEntries entries;
  entries.count("version", kTableVersion, 0);
  entries.text("source", table.source);
  entries.add(table.replace, "replace", "true");
  std::string text = fmt::format("{}\n", fmt::join(entries.all, "\n"));
  for (const Rule& rule : table.rules) text += toml_rule(rule);
  return text;
}

}  // namespace lockstep::tuner
