// The tuner format as RCCL and NCCL read it, and as a spreadsheet saves it.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "base/csv_rows.hpp"
#include "model/plan/program.hpp"
#include "tuner/tables/tuner_columns.hpp"

namespace lockstep::tuner {
namespace {

using TunerFields = std::vector<std::string>;

/// Positions in kTunerColumns.
enum TunerColumn : std::uint8_t {
  kCollective,
  kMinBytes,
  kMaxBytesColumn,
  kAlgorithm,
  kProtocol,
  kChannels,
  kFirstCount,
  kFirstOptional = 8,
  kRegistered,
  kNoColumn,
};

std::size_t tuner_column_named(std::string_view heading) {
  static constexpr std::pair<std::string_view, std::size_t> kOtherNames[] = {
      {"collective", 0}, {"colltype", 0}, {"algo", 3},    {"proto", 4},     {"nchannels", 5},
      {"nodes", 6},      {"ranks", 7},    {"pipeops", 8}, {"registered", 9}};
  const std::string name = canonical(heading.substr(heading.starts_with('#') ? 1 : 0));
  const auto* const other =
      std::ranges::find(kOtherNames, name, [](auto entry) { return entry.first; });
  if (other != std::end(kOtherNames)) return other->second;
  return std::ranges::find(kTunerColumns, name, canonical) - kTunerColumns.begin();
}

TunerFields tuner_fields(std::string_view line) {
  // A '#' with no blank before it is a spreadsheet's error value, such as #N/A.
  line = without_blanks(line).starts_with('#')
             ? line
             : line.substr(0, std::min(line.find(" #"), line.find("\t# ")));
  std::string text(line.substr(0, line.find('\0')));
  if (std::ranges::count(text, '"') % 2 == 1) std::erase(text, '"');
  // The separator is the mark that gives most fields. Commas may also stand in numbers, so another
  // mark wins if it gives enough for a rule.
  TunerFields most;
  for (const char separator : {';', '\t', '|', ','}) {
    std::string copy = text;
    Tokens cells;
    split_csv(copy, separator, cells);
    if (cells.size() > most.size()) most.assign(cells.begin(), cells.end());
    if (most.size() >= kFirstOptional && !most[0].ends_with(',')) break;
  }
  while (!most.empty() && most.back().empty()) most.pop_back();
  return most;
}

bool is_tuner_header(const TunerFields& fields) {
  std::set<std::size_t> named;
  for (const std::string& field : fields) named.insert(tuner_column_named(field));
  named.erase(kNoColumn);
  return named.size() >= kChannels;
}

/// A title or a header. Lines with a mistake in them still have the numbers of a rule.
bool is_heading(const TunerFields& fields) {
  const auto numeric = [](std::string_view field) { return number_in<double>(field).has_value(); };
  return std::ranges::count_if(fields, numeric) < 2 &&
         (fields.size() == 1 || !find_named<Collective>(fields[0]));
}

/// Whether a number with an exponent seems to be a spreadsheet's rounding of a longer one, as
/// 1.07E+09 is of 1073741824. Someone who types 1e9, 1E+09 or 1.25e6 means just that.
bool has_lost_digits(std::string_view number, double value) {
  std::string digits(number.substr(0, number.find_first_of("eE")));
  std::erase(digits, '.');
  return mentions(number, "+") && digits.size() < fmt::format("{:.0f}", value).size() &&
         digits.find_last_not_of('0') + 1 > 2;
}

class TableCsvReader {
 public:
  explicit TableCsvReader(std::string_view origin) : table_{.origin = std::string(origin)} {
    std::iota(positions_.begin(), positions_.end(), 0);
  }

  Table read(std::string_view text) && {
    bool headed = false;
    for (Lines lines(text); const std::optional<std::string_view> line = lines.next();) {
      line_ = lines.number();
      fields_ = tuner_fields(*line);
      if (fields_.empty() || line->starts_with("```")) continue;
      const bool comment = fields_[0].starts_with('#');
      try {
        if (is_heading(fields_) && is_tuner_header(fields_)) {
          take_header(comment);
        } else if (!comment && table_.rules.empty() && is_heading(fields_)) {
          headed = true;
        } else if (!comment) {
          if (table_.rules.size() == kMaxRules) throw BadInput("over {} rules", kMaxRules);
          table_.rules.push_back(rule());
        }
      } catch (const BadInput& error) {
        throw BadInput("{}:{}: {}", table_.origin, line_, error.what());
      }
    }
    if (table_.rules.empty() && headed) {
      throw BadInput(
          "{}:1: no rules: expected lines of {} in UTF-8, or a file whose name ends in .toml",
          table_.origin, fmt::join(kTunerColumns, ","));
    }
    return std::move(table_);
  }

 private:
  static constexpr std::size_t kAbsent = std::string::npos;

  /// A comment counts as a header only if it has nothing but the names of the required columns.
  void take_header(bool comment) {
    std::array<std::size_t, kNoColumn> positions{};
    positions.fill(kAbsent);
    bool in_order = true;
    std::string_view unknown;
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      const std::size_t column = tuner_column_named(fields_[i]);
      if (column == kNoColumn) {
        const std::string name = canonical(fields_[i]);
        if (!name.starts_with("note") && !name.starts_with("comment") && unknown.empty())
          unknown = fields_[i];
      } else if (std::exchange(positions[column], i) != kAbsent) {
        throw BadInput("two columns are named '{}'", fields_[i]);
      }
      in_order &= column == kNoColumn || column == i;
    }
    const auto missing =
        static_cast<std::size_t>(std::ranges::find(positions, kAbsent) - positions.begin());
    if (comment && (!unknown.empty() || missing < kFirstOptional)) return;
    by_name_ = !in_order;
    width_ = std::max(fields_.size(), in_order ? kTunerColumns.size() : 0);
    std::iota(positions_.begin(), positions_.end(), 0);
    if (in_order) return;
    // Beside an unknown column, a missing one is probably misspelt.
    if (missing < (unknown.empty() ? kChannels : kFirstOptional)) {
      throw BadInput("there is no column {}", kTunerColumns[missing]);
    }
    positions_ = positions;
    note("the columns are read by name, but RCCL's own plugin reads them by position: it needs " +
         fmt::format("{}", fmt::join(kTunerColumns, ",")));
  }

  std::string_view field(std::size_t column) const {
    return positions_[column] < fields_.size() ? fields_[positions_[column]] : std::string_view();
  }

  /// Nothing for -1, which stands for any value.
  std::optional<std::uint64_t> number(std::size_t column, std::uint64_t min, std::uint64_t max) {
    const std::string_view text = field(column);
    if (text.empty() && (column >= kFirstOptional || positions_[column] == kAbsent))
      return std::nullopt;
    // The numbers are whole, so a mark before just three digits groups them.
    std::string plain =
        plain_number(text, proven_decimal_mark(text.substr(0, text.find_first_of("eE"))));
    const bool exponent = plain.find_first_of("eE") != std::string::npos;
    if (exponent) std::ranges::replace(plain = text, ',', '.');
    std::optional<std::uint64_t> value = number_in<std::uint64_t>(plain);
    const double real = number_in<double>(plain).value_or(NAN);
    if (real == -1) return std::nullopt;
    if (!value && real >= 0 && real == std::floor(real) && real < 0x1p65) {
      value = real < 0x1p64 ? static_cast<std::uint64_t>(real) : kUnbounded.count;
    }
    if (!value || *value < min || *value > max) {
      throw BadInput("{} is '{}': expected -1 or a whole number from {} to {}",
                     kTunerColumns[column], text, min, max);
    }
    if (exponent) note("exponents are read here, but RCCL's own plugin would stop at the 'e'");
    if (exponent && *value < kMaxBytes.count && has_lost_digits(plain, real)) {
      throw BadInput("{} is '{}', which has lost digits: format the column as whole numbers",
                     kTunerColumns[column], text);
    }
    return value;
  }

  Rule rule() {
    if (fields_.size() > width_ || (!by_name_ && fields_.size() < kFirstOptional)) {
      if (by_name_)
        throw BadInput("found {} fields, and the header has {}", fields_.size(), width_);
      throw BadInput("found {} fields: expected {}, of which the last two are optional",
                     fields_.size(), fmt::join(kTunerColumns, ","));
    }
    Rule rule{.min_bytes = least({number(kMinBytes, 0, kUnbounded.count).value_or(0)}, kMaxBytes),
              .line = line_};
    rule.conditions[Fact::collective] = Condition::only(parse<Collective>(field(kCollective)));
    Band& band = rule.bands.emplace_back();
    const Bytes last{number(kMaxBytesColumn, 0, kUnbounded.count).value_or(kUnbounded.count)};
    if (last < kMaxBytes) band.ceiling.bytes = last;
    band.choices = {parse_algorithms(field(kAlgorithm)), parse_protocols(field(kProtocol))};
    band.channels = static_cast<int>(number(kChannels, 0, kMaxChannels).value_or(0));
    for (std::size_t i = 0; i < kCountColumns.size(); ++i) {
      if (const auto count = number(kFirstCount + i, 1, kLargestCount)) {
        rule.conditions[kCountColumns[i]] = Condition::exactly(*count);
      }
    }
    if (const auto registered = number(kRegistered, 0, 1)) {
      rule.conditions[Fact::registered] = Condition::only(*registered);
    }
    return rule;
  }

  /// Each text is noted once.
  void note(const std::string& text) {
    constexpr std::size_t kMostTableNotes = 10;
    if (noted_.size() == kMostTableNotes || !noted_.insert(text).second) return;
    table_.notes.push_back(fmt::format("{}:{}: {}", table_.origin, line_, text));
  }

  Table table_;
  std::array<std::size_t, kNoColumn> positions_{};  ///< of each column among a line's fields
  bool by_name_ = false;
  std::size_t width_ = kTunerColumns.size();
  int line_ = 0;
  TunerFields fields_;
  std::set<std::string> noted_;
};

}  // namespace

Table parse_table_csv(std::string_view text, std::string_view origin) {
  return TableCsvReader(origin).read(text);
}

bool resembles_table_csv(std::string_view text) {
  for (Lines lines(text); const std::optional<std::string_view> line = lines.next();) {
    const TunerFields fields = tuner_fields(*line);
    const auto is_time = [](std::string_view field) {
      return canonical(field).starts_with("time");
    };
    const auto is_bound = [](std::string_view field) {
      return tuner_column_named(field) == kMinBytes;
    };
    if (is_tuner_header(fields) && std::ranges::any_of(fields, is_bound)) return true;
    if (fields.empty() || fields[0].starts_with('#')) continue;
    if (std::ranges::any_of(fields, is_time)) return false;
    if (!is_heading(fields)) {
      return fields.size() > kProtocol && find_named<Protocol>(fields[kProtocol]).has_value();
    }
  }
  return false;
}

}  // namespace lockstep::tuner
