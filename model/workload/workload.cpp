#include "model/workload/workload.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/tokens.hpp"
#include "model/machine/topology.hpp"
#include "model/names.hpp"

namespace lockstep {
namespace {

constexpr Time kLongestComputation{3600e6};

template <typename Number>
Number number_within(std::string_view word, std::string_view what, Number least, Number most) {
  const std::optional<Number> value = number_in<Number>(word);
  if (!value || !(*value >= least && *value <= most)) {
    throw BadInput("{} must be a number from {} to {}, not '{}'", what, least, most, word);
  }
  return *value;
}

Time parse_duration(std::string_view word) {
  for (const auto& [unit, us] : {std::pair{"us", 1.0}, {"ms", 1e3}, {"s", 1e6}}) {
    if (!canonical(word).ends_with(unit)) continue;
    const std::string_view digits = word.substr(0, word.size() - std::string_view(unit).size());
    return Time{us * number_within(digits, "a time", 0.0, kLongestComputation.count() / us)};
  }
  throw BadInput("'{}' is not a time: write one like 150us, 2.5ms or 1s", word);
}

/// One line: a verb, perhaps an argument, and then KEY=VALUE options.
class Statement {
 public:
  explicit Statement(const Tokens& words) : verb_(canonical(words[0])) {
    for (std::size_t i = 1; i < words.size(); ++i) {
      const std::size_t equals = words[i].find('=');
      if (equals == std::string_view::npos && i == 1) {
        argument_ = words[i];
      } else if (equals == std::string_view::npos || equals + 1 == words[i].size()) {
        throw BadInput("expected KEY=VALUE, with no blanks in it, at '{}'", words[i]);
      } else if (!options_
                      .emplace(canonical(words[i].substr(0, equals)), words[i].substr(equals + 1))
                      .second) {
        throw BadInput("'{}' is given twice", words[i].substr(0, equals));
      }
    }
  }

  const std::string& verb() const { return verb_; }

  std::string_view argument(std::string_view what) const {
    if (argument_.empty()) throw BadInput("'{}' needs {}", verb_, what);
    return argument_;
  }

  std::optional<std::string_view> take(const std::string& key) {
    known_.push_back(key);
    const auto option = options_.extract(key);
    return option ? std::optional(option.mapped()) : std::nullopt;
  }

  void refuse_other_options() const {
    if (options_.empty()) return;
    throw BadInput("'{}' has no option '{}'{}{}", verb_, options_.begin()->first,
                   known_.empty() ? "" : ": it has ", fmt::join(known_, ", "));
  }

 private:
  std::string verb_;
  std::string_view argument_;
  std::map<std::string, std::string_view> options_;
  std::vector<std::string> known_;
};

class WorkloadReader {
 public:
  explicit WorkloadReader(const std::string& origin) : workload_{.origin = origin} {}

  void read(const Tokens& words, int line) {
    if (!begun_) return read_header(words);
    Statement statement(words);
    if (statement.verb() == "ranks") {
      workload_.ranks = number_within(statement.argument("a count"), "ranks", 1, kMaxRanks);
    } else if (statement.verb() == "group") {
      add_group(statement, line);
    } else if (statement.verb() == "repeat") {
      const auto times =
          number_within<std::size_t>(statement.argument("a count"), "a repeat", 1, kMaxOperations);
      repeats_.push_back({workload_.operations.size(), times, line});
    } else if (statement.verb() == "end") {
      end_repeat();
    } else {
      add_operation(statement, line);
    }
    statement.refuse_other_options();
  }

  Workload finish() && {
    const std::string& origin = workload_.origin;
    if (!repeats_.empty())
      throw BadInput("{}:{}: this 'repeat' has no 'end'", origin, repeats_.back().line);
    if (workload_.operations.empty()) throw BadInput("{}: the workload has no operations", origin);
    std::set<std::string_view> streams;
    for (const WorkloadOperation& operation : workload_.operations)
      streams.insert(operation.stream);
    for (const WorkloadOperation& operation : workload_.operations) {
      for (const std::string& stream : operation.after) {
        if (streams.contains(stream)) continue;
        throw BadInput("{}:{}: nothing runs on a stream '{}'", origin, operation.line, stream);
      }
    }
    return std::move(workload_);
  }

 private:
  struct Repeat {
    std::size_t first;
    std::size_t times;
    int line;
  };

  void read_header(const Tokens& words) {
    if (words.size() != 2 || canonical(words[0]) != canonical("lockstep-workload")) {
      throw BadInput(
          "a workload starts with 'lockstep-workload {}', and a log has 'NCCL INFO' lines",
          kWorkloadVersion);
    }
    if (number_in<int>(words[1]) != kWorkloadVersion) {
      throw BadInput("this is version {} of the format, and only {} is known", words[1],
                     kWorkloadVersion);
    }
    begun_ = true;
  }

  int group_named(std::string_view name) const {
    const auto& groups = workload_.groups;
    return static_cast<int>(
        std::ranges::find(groups, canonical(name),
                          [](const CommunicatorGroup& g) { return canonical(g.name); }) -
        groups.begin());
  }

  void add_group(Statement& statement, int line) {
    CommunicatorGroup group{.name = std::string(statement.argument("a name")), .line = line};
    if (group_named(group.name) < std::ssize(workload_.groups)) {
      throw BadInput("there is already a group '{}'", group.name);
    }
    const auto size = statement.take("size");
    const auto stride = statement.take("stride");
    if (size) group.size = number_within(*size, "size", 1, kMaxRanks);
    if (stride) group.stride = number_within(*stride, "stride", 1, kMaxRanks);
    if (const auto list = statement.take("ranks")) {
      if (size || stride) throw BadInput("a group has either ranks, or a size and a stride");
      for (const std::string_view rank : split_list(*list, ',')) {
        group.ranks.push_back(Rank{number_within(rank, "a rank", 0, kMaxRanks - 1)});
      }
      if (std::set(group.ranks.begin(), group.ranks.end()).size() < group.ranks.size()) {
        throw BadInput("group '{}' lists a rank twice", group.name);
      }
    }
    workload_.groups.push_back(std::move(group));
  }

  void add_operation(Statement& statement, int line) {
    WorkloadOperation operation{.collective = find_named<Collective>(statement.verb()),
                                .line = line};
    std::optional<std::string_view> after;
    if (statement.verb() == "wait") {
      after = statement.argument("a stream");
    } else if (statement.verb() == "compute") {
      operation.duration = parse_duration(statement.argument("a time"));
    } else if (operation.collective) {
      operation.bytes = parse_bytes(statement.argument("a size"));
      if (const auto type = statement.take("dtype")) operation.type = parse<DataType>(*type);
      if (const auto root = statement.take("root"))
        operation.root = Rank{number_within(*root, "root", 0, kMaxRanks - 1)};
    } else {
      throw BadInput(
          "unknown statement '{}': expected ranks, group, repeat, end, compute, wait or one of {}",
          statement.verb(), fmt::join(Spelling<Collective>::names, " "));
    }
    if (!after) after = statement.take("after");
    if (after) {
      for (const std::string_view stream : split_list(*after, ','))
        operation.after.push_back(canonical(stream));
    }
    if (const auto stream = statement.take("stream")) operation.stream = canonical(*stream);
    if (const auto group = statement.take("group")) {
      operation.group = group_named(*group);
      if (operation.group == std::ssize(workload_.groups))
        throw BadInput("no group '{}' is defined above", *group);
    }
    make_room(1);
    workload_.operations.push_back(std::move(operation));
  }

  void end_repeat() {
    if (repeats_.empty()) throw BadInput("this 'end' has no 'repeat'");
    std::vector<WorkloadOperation>& operations = workload_.operations;
    const std::size_t first = repeats_.back().first;
    const std::size_t more = (operations.size() - first) * (repeats_.back().times - 1);
    repeats_.pop_back();
    make_room(more);
    for (std::size_t i = 0; i < more; ++i) operations.push_back(operations[first + i]);
  }

  void make_room(std::size_t more) const {
    if (workload_.operations.size() + more <= kMaxOperations) return;
    throw BadInput("this makes {} operations, and the limit is {}",
                   workload_.operations.size() + more, kMaxOperations);
  }

  Workload workload_;
  std::vector<Repeat> repeats_;
  bool begun_ = false;
};

}  // namespace

std::vector<std::vector<Rank>> CommunicatorGroup::communicators(int job_ranks) const {
  if (!ranks.empty()) {
    if (index(std::ranges::max(ranks)) < job_ranks) return {ranks};
    throw BadInput("group '{}' has rank {}, and the job has {} ranks", name,
                   std::ranges::max(ranks), job_ranks);
  }
  const std::int64_t members = size > 0 ? size : std::max(job_ranks / stride, 1);
  if (job_ranks % (members * stride) != 0) {
    throw BadInput("group '{}' needs a multiple of {} ranks, and the job has {}", name,
                   members * stride, job_ranks);
  }
  std::vector<std::vector<Rank>> all(job_ranks / members);
  for (int rank = 0; rank < job_ranks; ++rank) {
    all[rank / (members * stride) * stride + rank % stride].push_back(Rank{rank});
  }
  return all;
}

Workload parse_workload(std::string_view text, const std::string& origin) {
  WorkloadReader reader(origin);
  Lines lines(text);
  while (const std::optional<std::string_view> line = lines.next()) {
    const Tokens words = tokens_of(line->substr(0, line->find('#')));
    try {
      if (!words.empty()) reader.read(words, lines.number());
    } catch (const BadInput& error) {
      throw BadInput("{}:{}: {}", origin, lines.number(), error.what());
    }
  }
  return std::move(reader).finish();
}

std::string workload_text(const Workload& workload) {
  std::string text = fmt::format("lockstep-workload {}\n", kWorkloadVersion);
  if (workload.ranks > 0) text += fmt::format("ranks {}\n", workload.ranks);
  for (const CommunicatorGroup& group : std::span(workload.groups).subspan(1)) {
    text += "group " + group.name;
    if (!group.ranks.empty()) text += fmt::format(" ranks={}", fmt::join(group.ranks, ","));
    if (group.size > 0) text += fmt::format(" size={}", group.size);
    text += group.stride > 1 ? fmt::format(" stride={}\n", group.stride) : "\n";
  }
  for (const WorkloadOperation& operation : workload.operations) {
    const std::optional<Collective> collective = operation.collective;
    text += collective ? fmt::format("{} {} dtype={}", *collective, operation.bytes, operation.type)
                       : fmt::format("compute {}us", operation.duration.count());
    if (collective && has_root(*collective)) text += fmt::format(" root={}", operation.root);
    if (operation.group != 0) text += " group=" + workload.groups[operation.group].name;
    if (!operation.after.empty()) text += fmt::format(" after={}", fmt::join(operation.after, ","));
    text += fmt::format(" stream={}\n", operation.stream);
  }
  return text;
}

}  // namespace lockstep
