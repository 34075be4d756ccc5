// Threshold tables: rules that say which choices to use in which situations. See docs/tables.md.
#pragma once

#include <array>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tuner/tables/choice_set.hpp"

namespace lockstep::tuner {

inline constexpr Bytes kMaxTableBytes = 4_MiB;
inline constexpr std::size_t kMaxRules = 4096;
inline constexpr int kLargestCount = 1 << 17;  ///< in a condition
inline constexpr Bytes kUnbounded{std::numeric_limits<std::uint64_t>::max()};

/// What a rule may depend on. All ranks that take part know the same value of each.
enum class Fact : std::uint8_t {
  collective,
  dtype,
  op,
  path,
  direct_allgather,
  // Counts
  nodes,
  ranks,
  pipe_ops,
  // True or false
  registered,
  all_xgmi,
  ainic,
  partitioned,
  dda,
  p2p_ll128,
  p2p_ll_threshold_set,
  p2p_net_ll,
  p2p_net_ll_set,
};

constexpr bool is_count(Fact fact) { return fact >= Fact::nodes && fact <= Fact::pipe_ops; }
constexpr bool is_truth(Fact fact) { return fact >= Fact::registered; }

/// The names of the values of a fact that is not a count.
std::span<const char* const> value_names(Fact fact);

/// The longest way that the data travel.
enum class Path : std::uint8_t { self, local, network };

/// What the user said of a feature.
enum class Switch : std::uint8_t { unset, on, off };

}  // namespace lockstep::tuner

template <>
struct lockstep::Spelling<lockstep::tuner::Fact> {
  static constexpr std::string_view what = "condition";
  static constexpr std::array names{
      "collective", "dtype",         "op",       "path",       "direct_allgather",
      "nodes",      "ranks",         "pipe_ops", "registered", "all_xgmi",
      "ainic",      "partitioned",   "dda",      "p2p_ll128",  "p2p_ll_threshold_set",
      "p2p_net_ll", "p2p_net_ll_set"};
};

template <>
struct lockstep::Spelling<lockstep::tuner::Path> {
  static constexpr std::string_view what = "path";
  static constexpr std::array names{"self", "local", "network"};
};

template <>
struct lockstep::Spelling<lockstep::tuner::Switch> {
  static constexpr std::string_view what = "switch";
  static constexpr std::array names{"unset", "on", "off"};
};

namespace lockstep::tuner {

template <typename T>
struct PerFact {
  std::array<T, every<Fact>().size()> values{};

  T& operator[](Fact fact) { return values[static_cast<std::size_t>(fact)]; }
  const T& operator[](Fact fact) const { return values[static_cast<std::size_t>(fact)]; }
  friend bool operator==(const PerFact&, const PerFact&) = default;
};

/// The variables that move a band's ceiling, and the values of those that are set.
inline constexpr std::array<std::string_view, 6> kThresholdVariables{
    "NCCL_P2P_LL_THRESHOLD", "NCCL_P2P_LL128_THRESHOLD", "RCCL_DDA_THRESHOLD",
    "RCCL_DDA_LL_THRESHOLD", "RCCL_DDA_LL128_THRESHOLD", "RCCL_DIRECT_ALLGATHER_THRESHOLD"};
using Thresholds = std::map<std::string, Bytes, std::less<>>;

/// One call, or one message of a point-to-point call, as rules see it.
struct Situation {
  /// A rule that depends on an unknown fact does not match.
  PerFact<std::optional<std::uint64_t>> facts;
  std::string_view arch;
  Bytes bytes;       ///< the nominal size
  Bytes message;     ///< what goes to one peer
  Bytes chunk;       ///< the point-to-point chunk
  int channels = 1;  ///< over which a message is spread
  const Thresholds* thresholds = nullptr;

  template <typename Value>
  void set(Fact fact, Value value) {
    facts[fact] = static_cast<std::uint64_t>(value);
  }
};

/// The values of one fact that a rule accepts: a range of a count, or a set of anything else.
struct Condition {
  std::uint64_t min = 0;
  std::uint64_t max = kUnbounded.count;
  Members members = kEverything;

  static Condition exactly(std::uint64_t count) { return {count, count}; }
  template <typename Value>
  static Condition only(Value value) {
    return {.members = member(value)};
  }

  bool accepts(std::uint64_t value) const {
    return min <= value && value <= max && (value >= 64 || (members & member(value)) != 0);
  }
  bool open() const { return *this == Condition{}; }

  friend bool operator==(const Condition&, const Condition&) = default;
};

/// The largest size in a band: the least of the terms that are present.
struct Ceiling {
  std::optional<Bytes> bytes;
  std::optional<Bytes> per_rank;
  std::optional<Bytes> per_node;
  std::optional<Bytes> per_channel;
  std::optional<int> chunk_over;  ///< the chunk divided by this
  std::string set_by;      ///< a variable that replaces `per_channel` if there is one, or else all
  std::string lowered_by;  ///< a variable that is one more term

  Bytes in(const Situation& situation) const;
  /// Whether it is the same in every situation.
  bool fixed() const { return *this == Ceiling{bytes}; }

  friend bool operator==(const Ceiling&, const Ceiling&) = default;
};

/// The sizes above the bands before it, up to its ceiling.
struct Band {
  Ceiling ceiling;
  ChoiceSet choices;
  int channels = 0;        ///< 0 leaves them open
  bool predicted = false;  ///< fitted to a model rather than to measurements

  bool forces_nothing() const { return choices == ChoiceSet{} && channels == 0; }

  friend bool operator==(const Band&, const Band&) = default;
};

struct Rule {
  std::string name;
  std::vector<std::string> archs;  ///< empty for any
  PerFact<Condition> conditions;
  std::uint64_t ranks_multiple_of = 1;
  std::uint64_t bytes_multiple_of = 1;
  std::uint64_t shard_multiple_of = 1;  ///< of the size divided by the ranks
  bool per_peer = false;                ///< its sizes are those of one message
  bool otherwise = false;               ///< it is meant to overlap the rules before it
  Bytes min_bytes;
  std::vector<Band> bands;
  int line = 0;  ///< in its file

  /// All but those on the size.
  bool conditions_hold(const Situation& situation) const;
  /// Null if the rule does not apply.
  const Band* match(const Situation& situation) const;

  friend bool operator==(const Rule&, const Rule&) = default;
};

struct Table {
  std::string origin;    ///< the file's name
  std::string source;    ///< where its figures come from
  bool replace = false;  ///< the shipped tables do not apply after it
  std::vector<Rule> rules;
  std::vector<std::string> notes;  ///< doubts about its file, which flaws() passes on
};

/// Reads Lockstep's TOML or the RCCL/NCCL tuner CSV. Errors are BadInput, with the line.
Table load_table(const std::string& path);
Table parse_table_toml(std::string_view text, std::string_view origin);
Table parse_table_csv(std::string_view text, std::string_view origin);

/// Tells a table, even one with mistakes, from a dataset or a benchmark log.
bool resembles_table_csv(std::string_view text);
/// Whether the file's name marks it as in Lockstep's own format.
bool is_toml_table(const std::string& path);

std::string table_toml(const Table& table);
/// Throws BadInput if the table holds anything that stock RCCL would misread.
std::string table_csv(const Table& table);

/// Those of datasets/tables, in the order in which they apply.
std::span<const Table> shipped_tables();

/// The shipped table of RCCL's rules that the cost model replaces. It applies only if the settings
/// ask for it, and load_table() takes the name "rccl" for it.
inline constexpr std::string_view kRcclRules = "21-rccl.toml";

/// Who follows a table: RCCL and NCCL have algorithms that Lockstep does not.
enum class Reader : std::uint8_t { lockstep, stock };

/// A message, with its line, for each rule that overlaps another or can never apply.
std::vector<std::string> flaws(const Table& table, Reader reader = Reader::lockstep);

}  // namespace lockstep::tuner
