// Workloads from the lines that NCCL and RCCL log as each call is made:
//   HOST:PID:TID [GPU] NCCL INFO AllReduce: opCount 2 ... count 8 datatype 7 op 0 root 0 comm 0x55
//   [nranks=16] stream 0x90
// and, to learn which ranks a communicator has, from those that they log as it is made:
//   HOST:PID:TID [GPU] NCCL INFO comm 0x55 rank 0 nranks 16 ... commId 0xc0 - Init COMPLETE
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/tokens.hpp"
#include "model/machine/topology.hpp"
#include "model/names.hpp"
#include "model/plan/call.hpp"
#include "model/workload/workload.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kLogMark = "NCCL INFO ";
constexpr std::string_view kMscclPrefix = "mscclFunc";  ///< on the calls that RCCL gives to MSCCL

/// "HOST:PID [GPU]", whichever of the process's threads wrote the line.
std::string writer_of(std::string_view line) {
  const Tokens before = tokens_of(line.substr(0, line.find(kLogMark)));
  for (std::size_t gpu = before.size(); gpu-- > 1;) {
    const std::string_view thread = before[gpu - 1];
    if (!before[gpu].starts_with('[') || std::ranges::count(thread, ':') < 2) continue;
    std::string_view process = thread.substr(0, thread.rfind(':'));
    if (const std::size_t colour = process.rfind('\x1b'); colour != std::string_view::npos) {
      process.remove_prefix(process.find('m', colour) + 1);
    }
    return fmt::format("{} {}", process, before[gpu]);
  }
  return "its one writer";
}

template <typename Number>
Number logged_number(std::string_view line, std::string_view key, Number least, Number most) {
  const std::string_view word = token_after(line, key);
  const std::optional<Number> value = number_in<Number>(word.substr(0, word.find(']')));
  if (value && *value >= least && *value <= most) return *value;
  throw BadInput("expected a number from {} to {} after '{}'", least, most, without_blanks(key));
}

class CallLogReader {
 public:
  CallLogReader(const std::string& origin, int job_ranks, int ranks_per_node)
      : workload_{.origin = origin}, job_ranks_(job_ranks), ranks_per_node_(ranks_per_node) {}

  void read(std::string_view line, int number) {
    if (!mentions(line, kLogMark)) return;
    const std::string writer = writer_of(line);
    if (mentions(line, ": opCount ") && mentions(line, " sendbuff ")) {
      if (!followed_) followed_ = writer;
      if (writer == *followed_) read_call(line, number);
    } else if (mentions(line, " commId ") && mentions(line, " nranks ")) {
      const std::string_view id = token_after(line, " commId ");
      id_of_[{writer, token_after(line, " comm ")}] = id;
      members_[id][writer] = number_in<int>(token_after(line, " rank ")).value_or(0);
    }
  }

  Workload finish() && {
    if (!followed_) {
      throw BadInput(
          "{}: the log has no calls: run with NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL",
          workload_.origin);
    }
    for (const auto& [address, group] : group_at_) place(workload_.groups[group], address);
    workload_.notes.push_back(
        fmt::format("every rank replays the calls of {}; a log records no computation and no order "
                    "between streams",
                    *followed_));
    if (has_messages_)
      workload_.notes.emplace_back("sends and receives are replayed as alltoall, or as sendrecv");
    return std::move(workload_);
  }

 private:
  /// The sends and receives in a row that make up the last operation.
  struct Exchange {
    std::set<std::pair<bool, int>> ends;  ///< whether it sends, and the peer
    Bytes sent;
    Bytes largest;
    int sends = 0;
  };

  void read_call(std::string_view line, int number) {
    const std::string_view word = token_after(line, kLogMark);
    std::string_view name = word.substr(0, word.size() - 1);
    if (name.starts_with(kMscclPrefix)) name.remove_prefix(kMscclPrefix.size());
    const int ranks = logged_number(line, "nranks=", 1, kMaxRanks);
    const int root = logged_number(line, " root ", -1, ranks - 1);
    const auto type = static_cast<DataType>(
        logged_number<std::size_t>(line, " datatype ", 0, every<DataType>().size() - 1));
    const auto count =
        logged_number<std::uint64_t>(line, " count ", 0, kMaxBytes.count / 8 / ranks);

    Operation operation{.type = type, .root = Rank{std::max(root, 0)}, .line = number};
    const auto [group, is_new] =
        group_at_.try_emplace(token_after(line, " comm "), workload_.groups.size());
    if (is_new)
      workload_.groups.push_back(
          {.name = fmt::format("comm{}", group->second), .size = ranks, .line = number});
    operation.group = group->second;
    const auto stream =
        streams_.try_emplace(token_after(line, " stream "), streams_.size() + 1).first;
    operation.stream = fmt::format("stream{}", stream->second);
    if (name == "Send" || name == "Recv")
      return add_message(operation, name == "Send", size_of(type) * count);

    exchange_ = {};
    operation.collective = parse<Collective>(name);
    const Collective even = operation.collective == Collective::alltoallv ? Collective::alltoall
                                                                          : *operation.collective;
    operation.bytes = nominal_bytes({.collective = even, .count = count, .type = type}, ranks);
    add(operation);
  }

  /// A log does not show where a group ends. So messages in a row count as one operation, until a
  /// second send to a peer or a second receive from one.
  void add_message(Operation message, bool sends, Bytes bytes) {
    const std::pair end(sends, index(std::exchange(message.root, {})));
    if (exchange_.ends.empty() || exchange_.ends.contains(end) ||
        workload_.operations.back().group != message.group ||
        workload_.operations.back().stream != message.stream) {
      exchange_ = {};
      add(message);
    }
    has_messages_ = true;
    exchange_.ends.insert(end);
    exchange_.largest = std::max(exchange_.largest, bytes);
    if (sends) exchange_.sent += bytes;
    if (sends) ++exchange_.sends;
    const int ranks = workload_.groups[message.group].size;
    const bool to_all = exchange_.sends >= std::max(ranks - 1, 2);
    Operation& whole = workload_.operations.back();
    whole.collective = to_all ? Collective::alltoall : Collective::sendrecv;
    whole.bytes = to_all ? exchange_.sent / exchange_.sends * ranks : exchange_.largest;
  }

  void add(const Operation& operation) {
    if (workload_.operations.size() == kMaxOperations)
      throw BadInput("one GPU makes over {} calls", kMaxOperations);
    workload_.operations.push_back(operation);
  }

  /// The distance between neighbours in the communicator, as ranks of the largest one logged.
  std::optional<int> logged_stride(std::string_view address) const {
    const auto id = id_of_.find({*followed_, address});
    if (id == id_of_.end()) return std::nullopt;
    const auto& world = std::ranges::max_element(members_, {}, [](const auto& m) {
                          return m.second.size();
                        })->second;
    const auto& members = members_.at(id->second);
    if (&members == &world || !world.contains(*followed_)) return std::nullopt;
    for (const auto& [writer, rank] : members) {
      const int apart = rank - members.at(*followed_);
      if (apart == 0 || !world.contains(writer)) continue;
      const int stride = (world.at(writer) - world.at(*followed_)) / apart;
      if (stride > 0) return stride;
    }
    return std::nullopt;
  }

  void place(Group& group, std::string_view address) {
    if (group.size >= job_ranks_) return;
    const std::optional<int> stride = logged_stride(address);
    group.stride = stride.value_or(group.size <= ranks_per_node_ ? 1 : job_ranks_ / group.size);
    if (stride || group.size == 1) return;
    workload_.notes.push_back(
        fmt::format("the log does not say which {} ranks {} has: they are taken to be {} apart",
                    group.size, group.name, group.stride));
  }

  Workload workload_;
  int job_ranks_;
  int ranks_per_node_;
  std::optional<std::string> followed_;
  std::map<std::string_view, int> group_at_;  ///< by the communicator's address
  std::map<std::string_view, std::size_t> streams_;
  std::map<std::pair<std::string, std::string_view>, std::string_view>
      id_of_;                                                       ///< [writer, address]
  std::map<std::string_view, std::map<std::string, int>> members_;  ///< [id][writer]: its rank
  Exchange exchange_;
  bool has_messages_ = false;
};

}  // namespace

bool is_nccl_log(std::string_view text) {
  return mentions(text, kLogMark) && !mentions(text, "lockstep-workload");
}

Workload workload_from_log(std::string_view text, const std::string& origin, int job_ranks,
                           int ranks_per_node) {
  CallLogReader reader(origin, job_ranks, ranks_per_node);
  // A job that was killed leaves its last line unfinished.
  const std::size_t last_line = text.find_last_of("\r\n") + 1;
  const bool cut_short = last_line > 0 && !mentions(text.substr(last_line), " stream ");
  Lines lines(cut_short ? text.substr(0, last_line) : text);
  while (const std::optional<std::string_view> line = lines.next()) {
    try {
      reader.read(*line, lines.number());
    } catch (const BadInput& error) {
      throw BadInput("{}:{}: {}", origin, lines.number(), error.what());
    }
  }
  return std::move(reader).finish();
}

}  // namespace lockstep
