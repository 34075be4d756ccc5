// The tuner format of RCCL and NCCL: one rule to a line.
#include <algorithm>

#include "base/tokens.hpp"
#include "model/plan/program.hpp"
#include "tuner/tables/table.hpp"

namespace lockstep::tuner {
namespace {

constexpr std::array<std::string_view, 10> kTunerColumns{
    "collective_type", "min_bytes", "max_bytes", "algorithm",  "protocol",
    "channels",        "nNodes",    "nRanks",    "numPipeOps", "regBuff"};
constexpr std::size_t kRequiredTunerColumns = 8;
constexpr std::size_t kFirstCountColumn = 6;
constexpr std::array kCountColumns{Fact::nodes, Fact::ranks, Fact::pipe_ops};

/// Nothing for -1, which stands for any value.
std::optional<std::uint64_t> tuner_number(std::span<const std::string_view> fields,
                                          std::size_t column, std::uint64_t min,
                                          std::uint64_t max) {
  if (column >= fields.size() || fields[column] == "-1") return std::nullopt;
  const std::string_view text = fields[column];
  const auto value = number_in<std::uint64_t>(text);
  if (!value || *value < min || *value > max) {
    throw BadInput("{} is '{}': expected -1 or a whole number from {} to {}", kTunerColumns[column],
                   text, min, max);
  }
  return value;
}

Rule tuner_rule(std::span<const std::string_view> fields) {
  if (fields.size() < kRequiredTunerColumns || fields.size() > kTunerColumns.size()) {
    throw BadInput("found {} fields: expected {}, of which the last two are optional",
                   fields.size(), fmt::join(kTunerColumns, ","));
  }
  const auto size = [&](std::size_t column) -> std::optional<Bytes> {
    const std::optional<std::uint64_t> count = tuner_number(fields, column, 0, kUnbounded.count);
    return count ? std::optional(Bytes{*count}) : std::nullopt;
  };
  Rule rule{.min_bytes = least(size(1).value_or(0_B), kMaxBytes)};
  rule.conditions[Fact::collective] = Condition::only(parse<Collective>(fields[0]));
  Band& band = rule.bands.emplace_back();
  if (size(2).value_or(kUnbounded) < kMaxBytes) band.ceiling.bytes = size(2);
  band.choices = {parse_algorithms(fields[3]), parse_protocols(fields[4])};
  band.channels = static_cast<int>(tuner_number(fields, 5, 0, kMaxChannels).value_or(0));
  for (std::size_t i = 0; i < kCountColumns.size(); ++i) {
    if (const auto count = tuner_number(fields, kFirstCountColumn + i, 1, kLargestCount)) {
      rule.conditions[kCountColumns[i]] = Condition::exactly(*count);
    }
  }
  if (const auto registered = tuner_number(fields, kTunerColumns.size() - 1, 0, 1)) {
    rule.conditions[Fact::registered] = Condition::only(*registered);
  }
  return rule;
}

Tokens tuner_fields(std::string_view line) {
  // A '#' with no blank before it is a spreadsheet's error value, such as #N/A.
  line = line.substr(0, std::min(line.find(" #"), line.find("\t# ")));
  const auto uses = [&](char separator) { return std::ranges::count(line, separator); };
  Tokens fields = split_list(line, std::ranges::max({',', ';', '\t'}, {}, uses));
  for (std::string_view& field : fields) {
    if (field.starts_with('"')) field.remove_prefix(1);
    if (field.ends_with('"')) field.remove_suffix(1);
    if (field.ends_with(".0")) field.remove_suffix(2);
  }
  if (fields[0].starts_with('#')) return {};
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

/// Lines with a mistake in them still have the numbers of a rule.
bool is_heading(std::span<const std::string_view> fields) {
  const auto numeric = [](std::string_view field) { return number_in<double>(field).has_value(); };
  return std::ranges::count_if(fields, numeric) < 2 &&
         (fields.size() == 1 || !find_named<Collective>(fields[0]));
}

/// RCCL and NCCL go by position, so a header in another order means that they would misread the
/// file.
void check_header(std::span<const std::string_view> fields) {
  for (std::size_t i = 0; i < fields.size() && fields.size() >= kRequiredTunerColumns; ++i) {
    const auto* const known = std::ranges::find(kTunerColumns, canonical(fields[i]), canonical);
    if (known != kTunerColumns.end() && known != kTunerColumns.begin() + i) {
      throw BadInput("{} is column {}, but the columns must be {}, in that order", fields[i], i + 1,
                     fmt::join(kTunerColumns, ","));
    }
  }
}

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

Table parse_table_csv(std::string_view text, std::string_view origin) {
  Table table{.origin = std::string(origin)};
  Lines lines(text);
  int headings = 0;
  while (const std::optional<std::string_view> line = lines.next()) {
    const Tokens fields = tuner_fields(*line);
    if (fields.empty()) continue;
    try {
      if (table.rules.empty() && is_heading(fields)) {
        check_header(fields);
        ++headings;
        continue;
      }
      if (table.rules.size() == kMaxRules) throw BadInput("over {} rules", kMaxRules);
      table.rules.push_back(tuner_rule(fields));
      table.rules.back().line = lines.number();
    } catch (const BadInput& error) {
      throw BadInput("{}:{}: {}", origin, lines.number(), error.what());
    }
  }
  if (table.rules.empty() && headings > 0) {
    throw BadInput(
        "{}:1: no rules: expected lines of {} in UTF-8, or a file whose name ends in .toml", origin,
        fmt::join(kTunerColumns, ","));
  }
  return table;
}

bool resembles_table_csv(std::string_view text) {
  Lines lines(text);
  while (const std::optional<std::string_view> line = lines.next()) {
    const Tokens fields = tuner_fields(*line);
    if (fields.empty()) continue;
    const auto names_time = [](std::string_view field) {
      return canonical(field).starts_with("time");
    };
    if (std::ranges::any_of(fields, names_time)) return false;
    if (!is_heading(fields))
      return fields.size() > 4 && find_named<Protocol>(fields[4]).has_value();
  }
  return false;
}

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
