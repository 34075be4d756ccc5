#include "tuner/data/record.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

namespace lockstep::tuner {
namespace {

struct FieldName {
  std::string_view name;
  Field field;
};

// A field's names are in order of preference.
constexpr FieldName kFieldNames[] = {
    {"collective", Field::collective},
    {"name", Field::collective},
    {"bytes", Field::bytes},
    {"size", Field::bytes},
    {"sizebytes", Field::bytes},
    {"sizeb", Field::bytes},
    {"timeus", Field::time},
    {"time", Field::time},
    {"cputime", Field::time},
    {"timeoopus", Field::out_of_place_time},
    {"timeipus", Field::in_place_time},
    {"ranks", Field::ranks},
    {"nranks", Field::ranks},
    {"numgpus", Field::ranks},
    {"nodes", Field::nodes},
    {"nnodes", Field::nodes},
    {"numnodes", Field::nodes},
    {"gpusperrank", Field::gpus_per_process},
    {"algo", Field::algorithm},
    {"algorithm", Field::algorithm},
    {"variant", Field::variant},
    {"proto", Field::protocol},
    {"protocol", Field::protocol},
    {"channels", Field::channels},
    {"nchannels", Field::channels},
    {"dtype", Field::type},
    {"type", Field::type},
    {"redop", Field::op},
    {"op", Field::op},
    {"root", Field::root},
    {"inplace", Field::in_place},
    {"place", Field::in_place},
    {"algbw", Field::algbw},
    {"busbw", Field::busbw},
    {"wrong", Field::wrong},
    {"nwrong", Field::wrong},
    {"error", Field::wrong},
    {"res", Field::wrong},
    {"delta", Field::wrong},
    {"gpu", Field::gpu},
    {"origin", Field::origin},
    {"src", Field::from},
    {"dst", Field::to},
    {"executor", Field::executor},
    {"load", Field::load},
    {"lanes", Field::sub_executors},
};

const FieldName* find_field(std::string_view heading) {
  std::string name = canonical(heading);
  std::erase_if(name, [](char c) { return mentions("#()[]", {&c, 1}); });
  return std::ranges::find(kFieldNames, name, &FieldName::name);
}

}  // namespace

Field field_named(std::string_view heading) {
  const FieldName* found = find_field(heading);
  return found == std::end(kFieldNames) ? Field::ignored : found->field;
}

std::vector<Field> fields_named(const Tokens& headings) {
  std::vector<const FieldName*> found;
  for (const std::string_view heading : headings) found.push_back(find_field(heading));
  std::vector<Field> fields(headings.size(), Field::ignored);
  for (const FieldName& known : kFieldNames) {
    const auto column = std::ranges::find(found, &known);
    if (column == found.end() || std::ranges::count(fields, known.field) > 0) continue;
    if (std::ranges::count(found, &known) > 1) {
      throw BadInput("two columns are named '{}'", headings[column - found.begin()]);
    }
    fields[column - found.begin()] = known.field;
  }
  return fields;
}

bool is_no_value(std::string_view text) {
  static constexpr std::string_view kNothing[] = {"-",    "N/A",  "n/a",  "NA",   "#N/A",
                                                  "none", "None", "NONE", "null", "NULL"};
  return text.empty() ||
         (text.size() <= 4 && std::ranges::find(kNothing, text) != std::end(kNothing));
}

void Record::set(Field field, std::string_view text) {
  text_[static_cast<int>(field)] = is_no_value(text) ? std::string_view() : text;
}

Bytes size_from(std::string_view text) {
  const std::optional<std::uint64_t> plain = number_in<std::uint64_t>(text);
  if (plain && *plain <= kMaxBytes.count) return {*plain};
  const Bytes size = parse_bytes(text);
  // A spreadsheet shows 1073741824 as 1.07E+09, and saves what it shows.
  const std::size_t exponent = text.find_first_of("eE");
  if (exponent != std::string_view::npos && exponent <= std::to_string(size.count).size() &&
      size >= 10_B) {
    throw BadInput("size '{}' has lost digits: format the column as whole numbers", text);
  }
  return size;
}

Time time_from(std::string_view text) {
  const std::optional<double> time = number_in<double>(text.substr(text.starts_with('+') ? 1 : 0));
  if (!time || !(*time == 0 || (*time >= 1e-9 && *time <= 1e15))) {
    throw BadInput("'{}' is not a time: expected a positive number of microseconds", text);
  }
  return Time{*time};
}

int count_from(std::string_view text, std::string_view what, int most) {
  const std::optional<double> count = number_in<double>(text);
  if (!count || !(*count >= 1 && *count <= most) || *count != std::floor(*count)) {
    throw BadInput("{} is '{}': expected a whole number from 1 to {}", what, text, most);
  }
  return static_cast<int>(*count);
}

bool flag_from(std::string_view text, std::string_view what) {
  const std::optional<double> number = number_in<double>(text);
  const std::string word = number ? "" : canonical(text);
  if (number == 1 || word == "true" || word == "yes" || word == "in") return true;
  if (number == 0 || word == "false" || word == "no" || word == "out") return false;
  throw BadInput("{} is '{}': expected 0 or 1", what, text);
}

std::uint64_t wrong_from(std::string_view text, const Measurement& row) {
  if (text.ends_with('*')) return 1;  // rccl-tests' mark of an error over its threshold
  const std::optional<double> value = number_in<double>(text);
  if (!value || *value < 0) throw BadInput("'{}' is not a count of wrong values", text);
  if (!(*value < 1e18)) return 1;
  if (*value >= 1) return static_cast<std::uint64_t>(*value);
  const bool coarse = row.type && size_of(*row.type) <= 2_B;
  return *value > (coarse ? 1e-2 : 1e-5) * row.ranks ? 1 : 0;
}

bool name_algorithm(Measurement& row, std::string_view name) {
  static constexpr std::string_view kForeign[] = {"nvls",    "nvlstree",      "pat",
                                                  "collnet", "collnetdirect", "collnetchain",
                                                  "msccl",   "mscclpp",       "dda"};
  const std::string wanted = canonical(name.substr(0, name.find('*')));
  row.algorithm = find_named<Algorithm>(wanted);
  row.variant = find_named<Variant>(wanted).value_or(Variant::none);
  if (row.variant != Variant::none) row.algorithm = Algorithm::direct;
  row.foreign_algorithm = std::ranges::count(kForeign, wanted) > 0 ? wanted : "";
  return row.algorithm || !row.foreign_algorithm.empty() || wanted == "default" || wanted == "auto";
}

std::string gpu_model(std::string_view product) {
  for (const std::string_view word : tokens_of(product)) {
    if (word.find_first_of("0123456789") == std::string_view::npos) continue;
    if (std::isalpha(static_cast<unsigned char>(word[0])) == 0) break;
    return canonical(word.substr(0, word.find('-')));
  }
  return std::string(without_blanks(product));
}

}  // namespace lockstep::tuner
