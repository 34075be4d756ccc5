// MLCommons' Chakra execution traces: protobuf messages, each after its length. The first has
// metadata, and each of the rest is a node of a graph. Field numbers are those of its et_def.proto.
#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "model/machine/topology.hpp"
#include "traces/call_names.hpp"
#include "traces/readers.hpp"

namespace lockstep::traces {
namespace {

constexpr std::uint64_t kLongestChakraMessage = 1U << 26U;
constexpr std::uint64_t kLongestChakraNodeUs = 3'600'000'000;

enum class ChakraType : std::uint8_t {
  invalid = 0,
  metadata = 1,
  send = 5,
  receive = 6,
  collective = 7
};

/// In the order of CollectiveCommType.
constexpr std::array kChakraCollectives{"allreduce",     "reduce",    "allgather", "gather",
                                        "scatter",       "broadcast", "alltoall",  "reducescatter",
                                        "reducescatter", "barrier"};

struct ChakraNode {
  std::uint64_t id = 0;
  std::vector<std::uint64_t> data_needs;
  std::vector<std::uint64_t> control_needs;
  std::uint64_t start = 0;
  TracedOperation operation;
};

/// A node's fields that matter only while it is read.
struct ChakraFields {
  std::string name;
  ChakraType type{};
  std::uint64_t duration = 0;
  std::map<std::string, std::int64_t, std::less<>> numbers;  ///< its attributes
  std::string group;

  std::optional<std::int64_t> number(std::string_view key) const {
    const auto found = numbers.find(key);
    return found == numbers.end() ? std::nullopt : std::optional(found->second);
  }
};

void read_attribute(protozero::pbf_reader attribute, ChakraFields& fields) {
  using enum protozero::pbf_wire_type;
  using protozero::tag_and_type;
  std::string name;
  std::string text;
  std::optional<std::int64_t> number;
  while (attribute.next()) {
    if (attribute.tag_and_type() == tag_and_type(1, length_delimited)) {
      name = attribute.get_string();
    } else if (attribute.tag_and_type() == tag_and_type(29, length_delimited)) {
      text = attribute.get_string();
    } else if (attribute.wire_type() == varint) {
      const bool zigzag = attribute.tag() == 15 || attribute.tag() == 17;
      number = zigzag ? attribute.get_sint64() : attribute.get_int64();
    } else {
      attribute.skip();
    }
  }
  if (name == "pg_name") fields.group = text;
  if (number) fields.numbers[name] = *number;
}

void read_node(protozero::pbf_reader message, ChakraNode& node, ChakraFields& fields) {
  using enum protozero::pbf_wire_type;
  using protozero::tag_and_type;
  while (message.next()) {
    std::vector<std::uint64_t>& needs = message.tag() == 4 ? node.control_needs : node.data_needs;
    switch (message.tag_and_type()) {
      case tag_and_type(1, varint): node.id = message.get_uint64(); break;
      case tag_and_type(2, length_delimited): fields.name = message.get_string(); break;
      case tag_and_type(3, varint):
        fields.type = static_cast<ChakraType>(message.get_enum());
        break;
      case tag_and_type(4, varint):
      case tag_and_type(5, varint): needs.push_back(message.get_uint64()); break;
      case tag_and_type(4, length_delimited):
      case tag_and_type(5, length_delimited):
        for (const std::uint64_t id : message.get_packed_uint64()) needs.push_back(id);
        break;
      case tag_and_type(6, varint): node.start = message.get_uint64(); break;
      case tag_and_type(7, varint): fields.duration = message.get_uint64(); break;
      case tag_and_type(10, length_delimited): read_attribute(message.get_message(), fields); break;
      default: message.skip();
    }
  }
}

std::optional<TracedCall> call_of(const ChakraFields& fields) {
  const auto size = static_cast<std::uint64_t>(fields.number("comm_size").value_or(-1));
  const auto kind = static_cast<std::size_t>(fields.number("comm_type").value_or(-1));
  const bool sends = fields.type == ChakraType::send;
  const bool is_message = sends || fields.type == ChakraType::receive;
  if (size > kMaxBytes.count || (!is_message && kind >= kChakraCollectives.size()))
    return std::nullopt;
  TracedCall call = *call_named(!is_message ? kChakraCollectives[kind] : sends ? "send" : "recv");
  call.bytes = {size};
  call.type = size % 4 == 0 ? DataType::float32 : DataType::uint8;
  call.group = fields.group.empty() ? "unnamed" : fields.group;
  const std::int64_t peer = fields.number(sends ? "comm_dst" : "comm_src").value_or(-1);
  if (is_message && peer >= 0 && peer < kMaxRanks) call.peer = Rank{static_cast<int>(peer)};
  return call;
}

class ChakraReader {
 public:
  ChakraReader(TraceInput& input, ProfileReading& reading) : input_(input), reading_(reading) {}

  void read() {
    try {
      next_message();
      while (!input_.available().empty()) add_node(next_message());
    } catch (const protozero::exception&) {
      throw BadInput("{}: the Chakra message before byte {} is damaged", input_.name(),
                     input_.offset());
    }
    if (nodes_.empty()) throw BadInput("{}: the Chakra trace has no nodes", input_.name());
    order_nodes();
    measure_span();
    reading_.profile.note(
        "a Chakra trace marks no steps and has no idle gaps: it counts as one step, in which each "
        "node starts when its stream and its dependences allow");
    reading_.add_rank(input_, std::nullopt, std::move(rank_));
  }

 private:
  std::string next_message() {
    std::string prefix = input_.take(1);
    while (!prefix.empty() && (prefix.back() & 0x80) != 0 && prefix.size() < 10 &&
           !input_.available().empty())
      prefix += input_.take(1);
    const char* first = prefix.data();
    const std::uint64_t length = protozero::decode_varint(&first, first + prefix.size());
    std::string message = input_.take(std::min(length, kLongestChakraMessage));
    if (message.size() == length) return message;
    throw BadInput("{}: the Chakra trace is cut short or damaged, at byte {}", input_.name(),
                   input_.offset());
  }

  void add_node(const std::string& message) {
    reading_.count_gpu_event(input_);
    ChakraNode& node = nodes_.emplace_back();
    ChakraFields fields;
    read_node(protozero::pbf_reader(message), node, fields);
    if (fields.duration > kLongestChakraNodeUs)
      throw BadInput("{}: node {} lasts over an hour", input_.name(), node.id);
    TracedOperation& operation = node.operation;
    operation.duration = Time{static_cast<double>(fields.duration)};
    const std::optional<std::int64_t> thread = fields.number("tid");
    if (fields.number("is_cpu_op").value_or(0) != 0 || fields.type == ChakraType::metadata) {
      operation.stream = rank_.stream_named(fmt::format("host{}", thread.value_or(0)));
      return;
    }
    const bool is_call = fields.type >= ChakraType::send && fields.type <= ChakraType::collective;
    operation.kind = is_call ? TracedOperation::Kind::call : kind_of_kernel(fields.name);
    // A synthetic trace has no streams. Its calls then wait only for those like them.
    std::string stream = is_call ? "calls" : "main";
    if (std::optional<TracedCall> call = is_call ? call_of(fields) : std::nullopt) {
      stream = call->peer ? fmt::format("{}{}", fields.type == ChakraType::send ? "to" : "from",
                                        *call->peer)
                          : "calls" + canonical(fields.group);
      operation.call = static_cast<int>(rank_.calls.size());
      rank_.calls.push_back(std::move(*call));
      reading_.profile.note(
          "Chakra's calls have no types, and their ranks are taken to be those whose files name "
          "the same process group");
    } else if (!is_call && fields.duration == 0 && fields.number("num_ops")) {
      reading_.profile.note("nodes that count operations and have no duration take no time");
    }
    if (const auto number = fields.number("stream") ? fields.number("stream") : thread)
      stream = fmt::format("gpu{}", *number);
    operation.stream = rank_.stream_named(stream);
  }

  /// [node]: those that it needs. In a converted PyTorch trace, control dependences are the call
  /// stack and no order, so they count only where there are no others.
  std::vector<std::vector<int>> needs_of_nodes() {
    std::unordered_map<std::uint64_t, int> position;
    for (const ChakraNode& node : nodes_) {
      if (!position.emplace(node.id, position.size()).second)
        throw BadInput("{}: two nodes have the id {}", input_.name(), node.id);
    }
    const bool has_data_needs =
        !std::ranges::all_of(nodes_, &std::vector<std::uint64_t>::empty, &ChakraNode::data_needs);
    std::vector<std::vector<int>> needs;
    for (const ChakraNode& node : nodes_) {
      needs.emplace_back();
      for (const std::uint64_t id : has_data_needs ? node.data_needs : node.control_needs) {
        if (position.contains(id) && id != node.id) needs.back().push_back(position[id]);
      }
    }
    return needs;
  }

  /// Ids are in the order of issue, so each stream takes them in order, as far as needs allow.
  void order_nodes() {
    std::ranges::sort(nodes_, {}, &ChakraNode::id);
    const std::vector<std::vector<int>> needs = needs_of_nodes();
    std::vector<std::vector<int>> followers(nodes_.size());
    std::vector<std::size_t> unmet;
    std::set<int> ready;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      for (const int needed : needs[node]) followers[needed].push_back(node);
      if (unmet.emplace_back(needs[node].size()) == 0) ready.insert(node);
    }
    std::vector<int> operation_of(nodes_.size());
    while (!ready.empty()) {
      const int node = ready.extract(ready.begin()).value();
      std::map<int, int> last_needed;  // on each stream
      for (const int needed : needs[node]) {
        int& last = last_needed[nodes_[needed].operation.stream];
        last = std::max(last, operation_of[needed]);
      }
      operation_of[node] = static_cast<int>(rank_.operations.size());
      TracedOperation& operation = rank_.operations.emplace_back(nodes_[node].operation);
      for (const auto& [stream, last] : last_needed) operation.needs.push_back(last);
      for (const int follower : followers[node]) {
        if (--unmet[follower] == 0) ready.insert(follower);
      }
    }
    if (rank_.operations.size() < nodes_.size())
      throw BadInput("{}: the nodes' dependences form a cycle", input_.name());
  }

  void measure_span() {
    Time first = Time::max();
    for (const ChakraNode& node : nodes_) {
      if (node.start > 0) first = std::min(first, Time{static_cast<double>(node.start)});
    }
    for (const ChakraNode& node : nodes_) {
      if (node.start == 0) continue;
      rank_.span = std::max(
          rank_.span, Time{static_cast<double>(node.start)} - first + node.operation.duration);
    }
    if (rank_.span == Time{})
      reading_.profile.note("the trace has no start times, and so no measured step");
  }

  TraceInput& input_;
  ProfileReading& reading_;
  std::vector<ChakraNode> nodes_;
  RankProfile rank_;
};

}  // namespace

/// Its metadata has only the fields 1 and 2, and some length in it is no printable character.
bool resembles_chakra(std::string_view start) {
  try {
    const char* first = start.data();
    const std::uint64_t length = protozero::decode_varint(&first, start.data() + start.size());
    if (length > static_cast<std::uint64_t>(start.data() + start.size() - first)) return false;
    for (protozero::pbf_reader metadata(first, length); metadata.next(); metadata.skip()) {
      if (metadata.tag() > 2 || metadata.wire_type() != protozero::pbf_wire_type::length_delimited)
        return false;
    }
    return std::ranges::any_of(start.substr(0, length + 2),
                               [](unsigned char c) { return c < '\t'; });
  } catch (const protozero::exception&) {
    return false;
  }
}

void read_chakra(TraceInput& input, ProfileReading& reading) {
  ChakraReader(input, reading).read();
}

}  // namespace lockstep::traces
