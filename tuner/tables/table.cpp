#include "tuner/tables/table.hpp"

#include <algorithm>
#include <filesystem>

#include "base/embedded.hpp"
#include "base/files.hpp"

namespace lockstep {
std::span<const EmbeddedFile> table_files();
}

namespace lockstep::tuner {
namespace {

std::optional<Bytes> threshold_in(const Situation& situation, const std::string& variable) {
  if (situation.thresholds == nullptr) return std::nullopt;
  const auto found = situation.thresholds->find(variable);
  return found == situation.thresholds->end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::span<const char* const> value_names(Fact fact) {
  static constexpr std::array kTruths{"false", "true"};
  switch (fact) {
    case Fact::collective: return Spelling<Collective>::names;
    case Fact::dtype: return Spelling<DataType>::names;
    case Fact::op: return Spelling<Operator>::names;
    case Fact::path: return Spelling<Path>::names;
    case Fact::direct_allgather: return Spelling<Switch>::names;
    default: return kTruths;
  }
}

Bytes Ceiling::in(const Situation& situation) const {
  const std::optional<Bytes> replacement = threshold_in(situation, set_by);
  if (replacement && !per_channel) return *replacement;

  Bytes ceiling =
      least(bytes.value_or(kUnbounded), threshold_in(situation, lowered_by).value_or(kUnbounded));
  if (per_rank) ceiling = least(ceiling, *per_rank * situation.facts[Fact::ranks].value_or(1));
  if (per_node) ceiling = least(ceiling, *per_node * situation.facts[Fact::nodes].value_or(1));
  if (per_channel)
    ceiling = least(ceiling, replacement.value_or(*per_channel) * situation.channels);
  if (chunk_over) ceiling = least(ceiling, situation.chunk / *chunk_over);
  return ceiling;
}

bool Rule::conditions_hold(const Situation& situation) const {
  for (const Fact fact : every<Fact>()) {
    const std::optional<std::uint64_t>& value = situation.facts[fact];
    if (value ? !conditions[fact].accepts(*value) : !conditions[fact].open()) return false;
  }
  return situation.facts[Fact::ranks].value_or(1) % ranks_multiple_of == 0 &&
         (archs.empty() || std::ranges::count(archs, situation.arch) > 0);
}

const Band* Rule::match(const Situation& situation) const {
  const Bytes size = per_peer ? situation.message : situation.bytes;
  if (size < min_bytes || !conditions_hold(situation)) return nullptr;
  const std::uint64_t ranks = situation.facts[Fact::ranks].value_or(1);
  if (size.count % bytes_multiple_of != 0) return nullptr;
  if (shard_multiple_of > 1 && size.count % (ranks * shard_multiple_of) != 0) return nullptr;
  const auto band =
      std::ranges::find_if(bands, [&](const Band& b) { return size <= b.ceiling.in(situation); });
  return band == bands.end() ? nullptr : &*band;
}

// RCCL's tables go by several extensions: .csv, .conf, .txt.
bool is_toml_table(const std::string& path) {
  return canonical(std::filesystem::path(path).extension().string()) == ".toml";
}

Table load_table(const std::string& path) {
  if (path == "rccl") return *std::ranges::find(shipped_tables(), kRcclRules, &Table::origin);
  const std::string text = read_file(path, kMaxTableBytes);
  return is_toml_table(path) ? parse_table_toml(text, path) : parse_table_csv(text, path);
}

std::span<const Table> shipped_tables() {
  static const std::vector<Table> tables = [] {
    std::vector<Table> all;
    for (const EmbeddedFile& file : table_files()) {
      all.push_back(parse_table_toml(file.contents, file.name));
    }
    return all;
  }();
  return tables;
}

}  // namespace lockstep::tuner
