// Workloads from the lines that NCCL and RCCL log as each call is made:
//   HOST:PID:TID [GPU] NCCL INFO AllReduce: opCount 2 ... count 8 datatype 7 op 0 root 0 comm 0x55
//   [nranks=16] stream 0x90
// A line that cannot be read for certain is skipped and counted.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/plural.hpp"
#include "base/tokens.hpp"
#include "model/machine/topology.hpp"
#include "model/names.hpp"
#include "model/plan/call.hpp"
#include "model/workload/log_scanner.hpp"
#include "model/workload/workload.hpp"

namespace lockstep {
namespace {

/// RCCL marks the calls that it hands to MSCCL or MSCCL++, and has variants of some collectives.
std::string_view plain_call_name(std::string_view name) {
  for (const std::string_view prefix : {"mscclFunc", "mscclpp_", "nccl"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  for (const std::string_view suffix : {"Pivot", "WithBias"}) {
    if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  }
  return name == "Bcast" ? "Broadcast" : name;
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

  Workload read(const ScannedLog& log) && {
    read_calls(log.calls);
    if (workload_.operations.empty()) {
      if (skipped_ > 0)
        throw BadInput("{}:{}: no call can be read: {}", workload_.origin, first_skipped_,
                       first_cause_);
      throw BadInput(
          "{}: the log has no calls: run with NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL",
          workload_.origin);
    }
    for (const auto& [key, group] : group_at_) {
      place(workload_.groups[group], key.second, log.communicators);
    }
    if (skipped_ > 0) {
      workload_.notes.push_back(
          fmt::format("skipped {} that cannot be read; the first is line {}: {}",
                      counted(skipped_, "line"), first_skipped_, first_cause_));
    }
    workload_.notes.push_back(
        fmt::format("every rank replays the calls of {}; a log records no computation and no order "
                    "between streams",
                    log.followed));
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

  void read_calls(const std::vector<LoggedCall>& calls) {
    std::set<std::string_view> own_addresses;
    for (const LoggedCall& call : calls) {
      if (!call.shared_line || !call.communicator.name.empty()) {
        own_addresses.insert(token_after(call.text, " comm "));
      }
    }
    for (const LoggedCall& call : calls) {
      try {
        const bool foreign =
            !own_addresses.empty() && !own_addresses.contains(token_after(call.text, " comm "));
        if (call.writer.empty() || foreign) throw BadInput("it is not clear who wrote it");
        read_call(call);
      } catch (const BadInput& cause) {
        if (skipped_++ == 0)
          std::tie(first_skipped_, first_cause_) = std::pair(call.line, cause.what());
      }
      if (workload_.operations.size() > kMaxOperations) {
        throw BadInput("{}:{}: one GPU makes over {} calls", workload_.origin, call.line,
                       kMaxOperations);
      }
    }
  }

  /// Changes nothing if it throws.
  void read_call(const LoggedCall& call) {
    const std::string_view text = call.text;
    const std::string_view head = text.substr(0, text.find(kCallMark));
    const std::string_view name = plain_call_name(head.substr(head.find_last_of(" \t") + 1));
    const bool message = name == "Send" || name == "Recv";
    const std::optional<Collective> collective = find_named<Collective>(name);
    if (!message && !collective) throw BadInput("unknown collective '{:.40}'", name);
    if (text.find(kCallMark) != text.rfind(kCallMark)) throw BadInput("two calls are mixed");
    const std::string_view stream = token_after(text, " stream ");
    if (stream.empty()) throw BadInput("it is cut short");
    const int ranks = logged_number(text, "nranks=", 1, kMaxRanks);
    const int root = logged_number(text, " root ", -1, ranks - 1);
    const auto type = static_cast<DataType>(
        logged_number<std::size_t>(text, " datatype ", 0, every<DataType>().size() - 1));
    const auto count =
        logged_number<std::uint64_t>(text, " count ", 0, kMaxBytes.count / 8 / ranks);

    WorkloadOperation operation{.type = type, .root = Rank{std::max(root, 0)}, .line = call.line};
    operation.group = group_of(call, ranks);
    operation.stream =
        fmt::format("stream{}", streams_.try_emplace(stream, streams_.size() + 1).first->second);
    if (message) return add_message(operation, name == "Send", size_of(type) * count);

    exchange_ = {};
    operation.collective = collective;
    const Collective even =
        collective == Collective::alltoallv ? Collective::alltoall : *collective;
    operation.bytes = nominal_bytes({.collective = even, .count = count, .type = type}, ranks);
    workload_.operations.push_back(operation);
  }

  int group_of(const LoggedCall& call, int ranks) {
    // A communicator that is destroyed leaves its address to a later one.
    const auto [group, is_new] = group_at_.try_emplace(
        {{token_after(call.text, " comm "), ranks}, call.communicator}, workload_.groups.size());
    if (is_new) {
      workload_.groups.push_back(
          {.name = fmt::format("comm{}", group->second), .size = ranks, .line = call.line});
    }
    return group->second;
  }

  /// A log does not show where a group ends. So messages in a row count as one operation, until a
  /// second send to a peer or a second receive from one.
  void add_message(WorkloadOperation message, bool sends, Bytes bytes) {
    const std::pair end(sends, index(std::exchange(message.root, {})));
    if (exchange_.ends.empty() || exchange_.ends.contains(end) ||
        workload_.operations.back().group != message.group ||
        workload_.operations.back().stream != message.stream) {
      exchange_ = {};
      workload_.operations.push_back(message);
    }
    has_messages_ = true;
    exchange_.ends.insert(end);
    exchange_.largest = std::max(exchange_.largest, bytes);
    if (sends) exchange_.sent += bytes;
    if (sends) ++exchange_.sends;
    const int ranks = workload_.groups[message.group].size;
    const bool to_all = exchange_.sends >= std::max(ranks - 1, 2);
    WorkloadOperation& whole = workload_.operations.back();
    whole.collective = to_all ? Collective::alltoall : Collective::sendrecv;
    whole.bytes = to_all ? exchange_.sent / exchange_.sends * ranks : exchange_.largest;
  }

  void place(CommunicatorGroup& group, const LoggedCommunicators::Id& id,
             const LoggedCommunicators& communicators) {
    const int size = group.size;
    if (size >= job_ranks_ || size == 1) return;
    if (!communicators.place(id, job_ranks_, group)) {
      group.stride = size <= ranks_per_node_ ? 1 : job_ranks_ / size;
      workload_.notes.push_back(
          fmt::format("the log does not say which {} ranks {} has: they are taken to be {} apart",
                      size, group.name, group.stride));
    } else if (!group.ranks.empty()) {
      workload_.notes.push_back(
          fmt::format("the {} ranks of {} are not evenly spaced, so they alone replay its calls",
                      size, group.name));
    }
  }

  Workload workload_;
  int job_ranks_;
  int ranks_per_node_;
  /// By the communicator's address and size, and its id.
  std::map<std::pair<std::pair<std::string_view, int>, LoggedCommunicators::Id>, int> group_at_;
  std::map<std::string_view, std::size_t> streams_;
  Exchange exchange_;
  bool has_messages_ = false;
  int skipped_ = 0;
  int first_skipped_ = 0;  ///< its line
  std::string first_cause_;
};

}  // namespace

bool is_nccl_log(std::string_view text) {
  return mentions(text, kLogMark) && !mentions(text, "lockstep-workload");
}

Workload workload_from_log(std::string_view text, const std::string& origin, int job_ranks,
                           int ranks_per_node) {
  return CallLogReader(origin, job_ranks, ranks_per_node).read(scan_log(text));
}

}  // namespace lockstep
