#include <algorithm>
#include <set>

#include "model/machine/topology.hpp"
#include "model/names.hpp"
#include "model/workload/kernel_statement.hpp"
#include "model/workload/statement.hpp"
#include "model/workload/workload.hpp"

namespace lockstep {
namespace {

constexpr int kMostCallsInARow = 1'000'000;
constexpr double kMostSlowdown = 1000;

Peer parse_peer(std::string_view word) {
  const bool ahead = word.starts_with('+');
  return {number_within(word.substr(ahead ? 1 : 0), "a peer", -kMaxRanks, kMaxRanks),
          ahead || word.starts_with('-')};
}

void read_counts(std::string_view text, WorkloadOperation& exchange) {
  SendCounts rows;
  for (const std::string_view row : split_list(text, '/')) {
    rows.emplace_back();
    Bytes sent;
    for (const std::string_view size : split_list(row, ','))
      sent += rows.back().emplace_back(parse_bytes(size));
    exchange.bytes = std::max(exchange.bytes, sent);
  }
  const auto suits = [&](const auto& row) { return row.size() == rows.size(); };
  if (rows.size() > 1 && !std::ranges::all_of(rows, suits))
    throw BadInput("counts has {0} rows, so each must have {0} sizes", rows.size());
  exchange.counts = std::make_shared<const SendCounts>(std::move(rows));
}

void read_skew(Statement& statement, WorkloadOperation& operation) {
  const auto factor = statement.take("skew");
  if (!factor) return;
  operation.skew = {number_within<double>(*factor, "skew", 1, kMaxRanks)};
  if (const auto hot = statement.take("hot"))
    operation.root = Rank{number_within(*hot, "hot", 0, kMaxRanks - 1)};
  if (!operation.collective) return;
  operation.skew->of_sends =
      statement.take_either("skewed", "sends", "receives", "receives") == "sends";
}

void read_call(Statement& statement, WorkloadOperation& call) {
  const bool uneven = call.collective == Collective::alltoallv;
  if (const auto counts = uneven ? statement.take("counts") : std::nullopt) {
    if (statement.has_argument()) throw BadInput("'alltoallv' has either a size or counts");
    read_counts(*counts, call);
  } else {
    call.bytes = parse_bytes(statement.argument("a size"));
    if (uneven) read_skew(statement, call);
  }
  if (const auto type = statement.take("dtype")) call.type = parse<DataType>(*type);
  if (call.is_message()) {
    call.peer = parse_peer(statement.require(call.activity == Activity::send ? "to" : "from"));
  } else if (const auto root = statement.take("root")) {
    call.root = Rank{number_within(*root, "root", 0, kMaxRanks - 1)};
  }
  if (const auto calls = statement.take("calls"))
    call.calls = number_within(*calls, "calls", 1, kMostCallsInARow);
  if (const auto factor = statement.take("slowdown"))
    call.slowdown = number_within(*factor, "slowdown", 1 / kMostSlowdown, kMostSlowdown);
  if (const auto time = statement.take("measured")) call.measured = parse_duration(*time);
}

/// The things that a file has defined so far, by their canonical names.
using DefinedNames = std::map<std::string, int>;

int number_of_defined(const DefinedNames& numbers, std::string_view what, std::string_view name) {
  const auto found = numbers.find(canonical(name));
  if (found == numbers.end()) throw BadInput("no {} '{}' is defined above", what, name);
  return found->second;
}

/// Reads "norm,2*projection".
std::vector<KernelLaunches> parse_launches(std::string_view list, const DefinedNames& kernels) {
  std::vector<KernelLaunches> launches;
  for (const std::string_view item : split_list(list, ',')) {
    const std::size_t star = item.find('*');
    const bool counted = star != std::string_view::npos;
    launches.push_back(
        {number_of_defined(kernels, "kernel", counted ? item.substr(star + 1) : item),
         counted ? number_within(item.substr(0, star), "a count", 1, kMostCallsInARow) : 1});
  }
  return launches;
}

void read_computation(Statement& statement, const DefinedNames& kernels,
                      WorkloadOperation& operation) {
  if (statement.verb() == "idle") operation.activity = Activity::idle;
  if (const auto list = statement.verb() == "compute" ? statement.take("kernels") : std::nullopt) {
    if (statement.has_argument()) throw BadInput("'compute' has either a time or kernels");
    operation.kernels =
        std::make_shared<std::vector<KernelLaunches>>(parse_launches(*list, kernels));
  } else {
    operation.duration = parse_duration(statement.argument("a time"));
  }
  read_skew(statement, operation);
}

/// What the statement does, apart from where and when.
WorkloadOperation action_of(Statement& statement, const DefinedNames& kernels) {
  const std::string& verb = statement.verb();
  WorkloadOperation operation{.collective = find_named<Collective>(verb)};
  if (verb == "send" || verb == "recv" || verb == "receive") {
    operation.collective = Collective::sendrecv;
    operation.activity = verb == "send" ? Activity::send : Activity::receive;
  }
  if (operation.collective) {
    read_call(statement, operation);
  } else if (verb == "compute" || verb == "idle") {
    read_computation(statement, kernels, operation);
  } else if (verb != "wait") {
    throw BadInput(
        "unknown statement '{}': expected ranks, steps, job, group, kernel, on, repeat, end, "
        "compute, idle, wait, send, recv or one of {}",
        verb, fmt::join(Spelling<Collective>::names, " "));
  }
  return operation;
}

class WorkloadReader {
 public:
  explicit WorkloadReader(const std::string& origin) : workload_{.origin = origin} {}

  void read(const Tokens& words, int line) {
    if (!begun_) return read_header(words);
    Statement statement(words);
    const std::string& verb = statement.verb();
    if (verb == "ranks") {
      workload_.ranks = number_within(statement.argument("a count"), "ranks", 1, kMaxRanks);
    } else if (verb == "steps") {
      workload_.steps = number_within(statement.argument("a count"), "steps", 1, kMostCallsInARow);
      if (const auto time = statement.take("measured")) workload_.measured = parse_duration(*time);
    } else if (verb == "kernel") {
      add_kernel(statement);
    } else if (verb == "job") {
      begin_job(statement, line);
    } else if (verb == "end") {
      end_block();
    } else {
      read_within_job(statement, line);
    }
    statement.refuse_other_options();
  }

  Workload finish() && {
    const std::string& origin = workload_.origin;
    if (!blocks_.empty()) {
      throw BadInput("{}:{}: this '{}' has no 'end'", origin, blocks_.back().line,
                     blocks_.back().verb);
    }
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
  /// From a `job`, an `on` or a `repeat` to its `end`.
  struct Block {
    std::string verb;
    int line;
    int on;             ///< the rank set in force
    std::size_t first;  ///< operation
    std::size_t times = 1;
  };

  void read_header(const Tokens& words) {
    if (words.size() != 2 || canonical(words[0]) != canonical("lockstep-workload")) {
      throw BadInput(
          "a workload starts with 'lockstep-workload {}', and a log has 'NCCL INFO' lines",
          kWorkloadVersion);
    }
    const int version = number_in<int>(words[1]).value_or(0);
    if (version < 1 || version > kWorkloadVersion) {
      throw BadInput("this is version {} of the format, and only 1 to {} are known", words[1],
                     kWorkloadVersion);
    }
    begun_ = true;
  }

  bool has_jobs() const { return !workload_.jobs.back().name.empty(); }
  int ranks_in_force() const { return blocks_.empty() ? 0 : blocks_.back().on; }

  Block& begin_block(const Statement& statement, int line) {
    blocks_.push_back({statement.verb(), line, ranks_in_force(), workload_.operations.size()});
    return blocks_.back();
  }

  std::vector<Rank> listed_ranks(std::string_view list) {
    std::vector<Rank> ranks = parse_ranks(list);
    listed_ += ranks.size();
    if (listed_ > kMaxListedRanks)
      throw BadInput("the file's lists have over {} ranks in all", kMaxListedRanks);
    return ranks;
  }

  void begin_job(Statement& statement, int line) {
    if (!has_jobs() && workload_.operations.empty() && workload_.groups.size() == 1) {
      workload_.jobs.clear();
      workload_.groups.clear();
    }
    if (!blocks_.empty() || (!workload_.jobs.empty() && !has_jobs()))
      throw BadInput("a job stands in no block, and after no group or operation outside a job");
    WorkloadJob job{std::string(statement.argument("a name")),
                    listed_ranks(statement.require("ranks")), line};
    if (!job_names_.insert(canonical(job.name)).second)
      throw BadInput("there is already a job '{}'", job.name);
    group_named_ = {{"all", static_cast<int>(workload_.groups.size())}};
    operation_named_.clear();
    workload_.groups.push_back({.name = "all", .job = static_cast<int>(workload_.jobs.size())});
    workload_.jobs.push_back(std::move(job));
    begin_block(statement, line);
  }

  void read_within_job(Statement& statement, int line) {
    if (has_jobs() && blocks_.empty())
      throw BadInput("'{}' must stand in a job, since the file has jobs", statement.verb());
    if (statement.verb() == "group") {
      add_group(statement, line);
    } else if (statement.verb() == "on") {
      begin_block(statement, line).on = narrowed_to(statement.argument("ranks"));
    } else if (statement.verb() == "repeat") {
      begin_block(statement, line).times =
          number_within<std::size_t>(statement.argument("a count"), "a repeat", 1, kMaxOperations);
    } else {
      add_operation(statement, line);
    }
  }

  /// The rank set of those in force that are also in `list`.
  int narrowed_to(std::string_view list) {
    const int outer = ranks_in_force();
    const auto [set, is_new] = rank_set_of_.try_emplace({outer, list}, workload_.rank_sets.size());
    if (!is_new) return set->second;
    std::vector<Rank> ranks = listed_ranks(list);
    std::ranges::sort(ranks);
    std::erase_if(ranks, [&](Rank rank) {
      return outer != 0 && !std::ranges::binary_search(workload_.rank_sets[outer], rank);
    });
    if (ranks.empty()) throw BadInput("the 'on' around this has none of ranks {}", list);
    workload_.rank_sets.push_back(std::move(ranks));
    return set->second;
  }

  void add_group(Statement& statement, int line) {
    CommunicatorGroup group{.name = std::string(statement.argument("a name")),
                            .line = line,
                            .job = static_cast<int>(workload_.jobs.size()) - 1};
    if (!group_named_.emplace(canonical(group.name), workload_.groups.size()).second)
      throw BadInput("there is already a group '{}'", group.name);
    const auto size = statement.take("size");
    const auto stride = statement.take("stride");
    if (size) group.size = number_within(*size, "size", 1, kMaxRanks);
    if (stride) group.stride = number_within(*stride, "stride", 1, kMaxRanks);
    if (const auto list = statement.take("ranks")) {
      if (size || stride) throw BadInput("a group has either ranks, or a size and a stride");
      group.ranks = listed_ranks(*list);
    }
    workload_.groups.push_back(std::move(group));
  }

  void add_kernel(Statement& statement) {
    const std::string name(statement.argument("a name"));
    if (name.find_first_of("*,") != std::string::npos)
      throw BadInput("a kernel's name cannot hold '*' or ',', as '{}' does", name);
    if (!kernel_named_.emplace(canonical(name), workload_.kernels.size()).second)
      throw BadInput("there is already a kernel '{}'", name);
    workload_.kernels.push_back({name, parse_kernel(statement)});
  }

  void add_operation(Statement& statement, int line) {
    WorkloadOperation operation = action_of(statement, kernel_named_);
    operation.line = line;
    if (const auto after =
            statement.verb() == "wait" ? statement.argument("a stream") : statement.take("after")) {
      for (const std::string_view stream : split_list(*after, ','))
        operation.after.push_back(canonical(stream));
    }
    if (const auto stream = statement.take("stream")) operation.stream = canonical(*stream);
    operation.group =
        number_of_defined(group_named_, "group", statement.take("group").value_or("all"));
    const auto ranks = statement.take("on");
    operation.on = ranks ? narrowed_to(*ranks) : ranks_in_force();
    if (const auto ids = statement.take("needs")) {
      for (const std::string_view id : split_list(*ids, ','))
        operation.needs.push_back(number_of_defined(operation_named_, "id", id));
    }
    if (const auto id = statement.take("id"))
      operation_named_[canonical(*id)] = static_cast<int>(workload_.operations.size());
    operation.label = statement.take("label").value_or("");
    make_room(1);
    workload_.operations.push_back(std::move(operation));
  }

  void end_block() {
    if (blocks_.empty()) throw BadInput("this 'end' has no 'repeat', 'on' or 'job'");
    std::vector<WorkloadOperation>& operations = workload_.operations;
    const auto first = static_cast<int>(blocks_.back().first);
    const int length = static_cast<int>(operations.size()) - first;
    const std::size_t more = length * (blocks_.back().times - 1);
    blocks_.pop_back();
    if (more == 0) return;
    make_room(more);
    // An id inside the block means the copy in the same pass, and afterwards that in the last.
    for (std::size_t i = 0; i < more; ++i) {
      operations.push_back(operations[first + i]);
      for (int& needed : operations.back().needs) needed += needed >= first ? length : 0;
    }
    for (auto& [id, named] : operation_named_) named += named >= first ? static_cast<int>(more) : 0;
  }

  void make_room(std::size_t more) const {
    if (workload_.operations.size() + more <= kMaxOperations) return;
    throw BadInput("this makes {} operations, and the limit is {}",
                   workload_.operations.size() + more, kMaxOperations);
  }

  Workload workload_;
  std::vector<Block> blocks_;
  std::set<std::string> job_names_;
  DefinedNames kernel_named_;
  DefinedNames group_named_{{"all", 0}};  ///< in the job being read
  DefinedNames operation_named_;          ///< likewise
  std::map<std::pair<int, std::string_view>, int> rank_set_of_;
  std::size_t listed_ = 0;
  bool begun_ = false;
};

}  // namespace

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

}  // namespace lockstep
