// The JSON of PyTorch's profiler (Kineto), and of its execution traces.
#include <algorithm>
#include <cmath>

#include "model/machine/topology.hpp"
#include "model/names.hpp"
#include "traces/call_names.hpp"
#include "traces/json_records.hpp"
#include "traces/readers.hpp"
#include "traces/timed_events.hpp"
#include "tuner/data/record.hpp"

namespace lockstep::traces {
namespace {

constexpr std::size_t kMaxHostEvents = 20 * kMaxGpuEvents;  ///< that are kept, from one file
constexpr double kLongestEventUs = 3600e6;

Bytes bytes_of(double elements, DataType type) {
  const double bytes = elements * static_cast<double>(size_of(type).count);
  if (!(bytes >= 0 && bytes <= static_cast<double>(kMaxBytes.count)))
    throw BadInput("a call has {} elements", elements);
  return {static_cast<std::uint64_t>(bytes)};
}

std::vector<Bytes> splits_in(std::string_view list, DataType type) {
  std::vector<Bytes> splits;
  for (const std::string_view item : items_of(list)) {
    const std::optional<double> elements = number_in<double>(item);
    if (!elements) return {};  // PyTorch cuts long lists short
    splits.push_back(bytes_of(*elements, type));
  }
  return splits;
}

/// A long list is cut short, as in "[0, 8, 16, ..., 1016]".
std::vector<Rank> ranks_in(const JsonRecord& event) {
  std::vector<Rank> ranks;
  for (const std::string_view item : items_of(event["Process Group Ranks"])) {
    const std::optional<int> rank = number_in<int>(item);
    if (!rank) break;
    ranks.push_back(Rank{std::clamp(*rank, 0, kMaxRanks)});
  }
  const int size = std::min(event.number<int>("Group size").value_or(0), kMaxRanks);
  while (ranks.size() > 1 && std::ssize(ranks) < size && index(ranks.back()) < kMaxRanks &&
         ranks[1] > ranks[0]) {
    ranks.push_back(Rank{index(ranks.back()) + index(ranks[1]) - index(ranks[0])});
  }
  return ranks;
}

/// From the arguments that newer traces give a kernel, and its `record_param_comms`.
std::optional<TracedCall> call_in_arguments(const JsonRecord& event) {
  std::optional<TracedCall> call = call_named(event["Collective name"]);
  const std::optional<DataType> type = type_named(event["dtype"]);
  const auto in = event.number<double>("In msg nelems");
  if (!call || !type || !in) return std::nullopt;
  const double out = event.number<double>("Out msg nelems").value_or(0);
  const bool by_output =
      call->collective == Collective::scatter || call->activity == Activity::receive;
  call->type = *type;
  call->bytes = bytes_of(by_output && out > 0 ? out : *in, *type);
  call->per_rank |= call->collective == Collective::scatter;
  call->ranks = ranks_in(event);
  const std::string_view name = event["Process Group Name"];
  if (!call->ranks.empty()) {
    call->group = fmt::format("{}-{}-{}", name, call->ranks.front(), call->ranks.size());
  }
  if (call->collective == Collective::alltoall)
    call->splits = splits_in(event["In split size"], *type);
  // The peer is numbered within the group.
  const auto peer = event.number<int>(call->activity == Activity::send ? "Dst Rank" : "Src Rank");
  if (peer && *peer >= 0 && *peer < (call->ranks.empty() ? kMaxRanks : std::ssize(call->ranks)))
    call->peer = call->ranks.empty() ? Rank{*peer} : call->ranks[*peer];
  return call;
}

/// From the shapes of the inputs of an annotation such as "nccl:all_reduce".
std::optional<TracedCall> call_in_shapes(const JsonRecord& event) {
  std::optional<TracedCall> call = call_named(event["name"]);
  const Tokens shapes = items_of(event["Input Dims"]);
  const Tokens types = items_of(event["Input type"]);
  const std::optional<DataType> type = types.empty() ? std::nullopt : type_named(types[0]);
  if (!call || !type || shapes.empty()) return std::nullopt;
  double elements = 0;
  for (const std::string_view shape : shapes) {
    double product = 1;
    for (const std::string_view extent : items_of(shape))
      product *= number_in<double>(extent).value_or(0);
    elements += product;
  }
  call->type = *type;
  call->bytes = bytes_of(elements, *type);
  return call;
}

class PytorchReader {
 public:
  PytorchReader(TraceInput& input, ProfileReading& reading) : input_(input), reading_(reading) {}

  void read() {
    read_json_records(input_, [&](std::string_view section, const JsonRecord& record) {
      if (section == "traceEvents") add_event(record);
      if (section == "nodes") add_node(record);
      if (section == "distributedInfo") add_job(record);
      if (section == "deviceProperties") reading_.profile.gpu = tuner::gpu_model(record["name"]);
    });
    std::erase_if(ranks_, [](const auto& rank) { return rank.second.gpu.empty(); });
    if (ranks_.empty() && !has_nodes_) {
      throw BadInput("{}: there are no GPU kernels: profile with ProfilerActivity.CUDA",
                     input_.name());
    }
    for (auto& [rank, events] : ranks_) {
      reading_.add_rank(input_, rank ? rank : stated_rank_,
                        rank_profile_of(std::move(events), reading_.profile));
    }
  }

 private:
  void add_job(const JsonRecord& info) {
    stated_rank_ = info.number<int>("rank");
    const int world = info.number<int>("world_size").value_or(0);
    int& known = reading_.profile.world;
    if (world < 0 || world > kMaxRanks)
      throw BadInput("{}: the job has {} ranks, and the limit is {}", input_.name(), world,
                     kMaxRanks);
    if (known != 0 && world != 0 && world != known)
      throw BadInput("{}: its job has {} ranks, and an earlier file's {}", input_.name(), world,
                     known);
    known = std::max(known, world);
  }

  /// Its inputs end with the rank, the collective's name and the two lists of splits.
  void add_node(const JsonRecord& node) {
    has_nodes_ = reading_.has_execution_trace = true;
    if (node["name"] != "record_param_comms") return;
    const Tokens inputs = items_of(node["inputs"].empty() ? node["values"] : node["inputs"]);
    const auto name =
        std::ranges::find_if(inputs, [](auto item) { return item.starts_with("all_to_all"); });
    if (name == inputs.begin() || inputs.end() - name < 2) return;
    const Tokens tensor = items_of(inputs[0]);  // its fifth item is the size of an element
    const auto rank = number_in<int>(*std::prev(name));
    const auto each = tensor.size() > 4 ? number_in<std::uint8_t>(tensor[4]) : std::nullopt;
    if (!rank || !each) return;
    std::vector<Bytes> splits = splits_in(name[1], DataType::uint8);
    for (Bytes& bytes : splits) bytes = bytes * *each;
    reading_.splits[Rank{*rank}].push_back(std::move(splits));
  }

  void add_event(const JsonRecord& event) {
    const auto begin = event.number<double>("ts");
    const auto length = event.number<double>("dur");
    if (event["ph"] != "X" || !begin || !length) return;
    if (!(std::abs(*begin) < 1e19 && *length >= 0 && *length <= kLongestEventUs)) {
      return reading_.profile.note(
          "events that last less than nothing or over an hour are left out");
    }
    const TimedEvent time{Time{*begin}, Time{*begin + *length}};
    const std::string category = canonical(event["cat"]);
    TimedEvents& events = ranks_[event.number<int>("rank")];
    if (category == "kernel" || category.ends_with("memcpy") || category.ends_with("memset")) {
      reading_.count_gpu_event(input_);
      add_gpu_event(event, time, events);
    } else if (category.ends_with("runtime") || category == "cudadriver") {
      if (mentions(event["name"], "GraphLaunch"))
        reading_.profile.note(
            "the job launches graphs: kernels that the profiler missed in them count as idle gaps");
      add_runtime_event(event, time, events);
    } else if (category != "gpuuserannotation" && category != "pythonfunction") {
      add_annotation(event, time, events);
    }
    if (events.runtime.size() + events.annotations.size() + events.steps.size() > kMaxHostEvents)
      throw BadInput("{}: a rank has over {} runtime calls", input_.name(), kMaxHostEvents);
  }

  int keep_call(const JsonRecord& event, TimedEvents& events) const {
    try {
      std::optional<TracedCall> call = call_in_arguments(event);
      if (!call && event["name"].starts_with("nccl:")) call = call_in_shapes(event);
      if (!call) return -1;
      events.calls.push_back(std::move(*call));
      return static_cast<int>(events.calls.size()) - 1;
    } catch (const BadInput& error) {
      throw BadInput("{}: before byte {}, {}", input_.name(), input_.offset(), error.what());
    }
  }

  void add_gpu_event(const JsonRecord& event, TimedEvent time, TimedEvents& events) const {
    const std::string_view name = event["name"];
    const TracedOperation::Kind kind = kind_of_kernel(name);
    events.gpu.push_back({time, kind, event.number<std::int64_t>("stream").value_or(0),
                          event.number<std::int64_t>("correlation").value_or(0),
                          mentions(name, "DtoH"),
                          kind == TracedOperation::Kind::call ? keep_call(event, events) : -1});
    events.device = event.number<int>("device").value_or(0);
  }

  static void add_runtime_event(const JsonRecord& event, TimedEvent time, TimedEvents& events) {
    using enum RuntimeEvent::Kind;
    const std::string_view name = event["name"];
    if (name.ends_with("Query")) return;  // a watchdog's polling
    const bool blocks =
        mentions(name, "Synchronize") || (mentions(name, "Memcpy") && !mentions(name, "Async"));
    events.runtime.push_back({time,
                              blocks                        ? synchronises
                              : mentions(name, "WaitEvent") ? waits_for_event
                                                            : other,
                              event.number<std::int64_t>("correlation").value_or(0),
                              event.number<std::int64_t>("tid").value_or(0)});
  }

  void add_annotation(const JsonRecord& event, TimedEvent time, TimedEvents& events) const {
    const std::string_view name = event["name"];
    if (name.starts_with("ProfilerStep")) events.steps.push_back(time);
    if (name != "record_param_comms" && !name.starts_with("nccl:")) return;
    if (const int call = keep_call(event, events); call >= 0)
      events.annotations.push_back({time, event.number<std::int64_t>("tid").value_or(0), call});
  }

  TraceInput& input_;
  ProfileReading& reading_;
  std::map<std::optional<int>, TimedEvents> ranks_;  ///< only a merged file's events name one
  std::optional<int> stated_rank_;
  bool has_nodes_ = false;
};

}  // namespace

bool resembles_pytorch(std::string_view start) {
  const std::size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  return first < start.size() && start[first] == '{' &&
         (mentions(start, "\"traceEvents\"") || mentions(start, "\"deviceProperties\"") ||
          (mentions(start, "\"schema\"") && mentions(start, "\"start_ts\"")));
}

void read_pytorch(TraceInput& input, ProfileReading& reading) {
  PytorchReader(input, reading).read();
}

}  // namespace lockstep::traces
