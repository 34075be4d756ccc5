// MSCCL XML, as RCCL read it. docs/schedules.md has the format. Elements and attributes that RCCL
// passed over are passed over here.
#include <algorithm>
#include <map>
#include <set>

#include "base/hash.hpp"
#include "base/tokens.hpp"
#include "model/machine/xml_file.hpp"
#include "model/names.hpp"
#include "model/schedule/schedule.hpp"

namespace lockstep {
namespace {

struct StepType {
  std::string_view name;
  bool receives;
  bool reads;
  bool writes;
  bool sends;
};

// clang-format off
constexpr std::array<StepType, 9> kStepTypes{{
    //       receives reads  writes sends
    {"s",    false,   true,  false, true},
    {"r",    true,    false, true,  false},
    {"rcs",  true,    false, true,  true},
    {"rrs",  true,    true,  false, true},
    {"rrc",  true,    true,  true,  false},
    {"rrcs", true,    true,  true,  true},
    {"cpy",  false,   true,  true,  false},
    {"re",   false,   true,  true,  false},
    {"nop",  false,   false, false, false}}};
// clang-format on

class MscclReader {
 public:
  MscclReader(std::string_view text, std::string_view origin) : file_(text, origin) {
    schedule_.origin = origin;
    for (const char c : text) schedule_.digest = scramble(schedule_.digest + (c & 0xff));
  }

  Schedule read() && {
    const pugi::xml_node algo = file_.root();
    if (algo.name() != std::string_view("algo"))
      file_.refuse(algo, fmt::format("expected MSCCL's <algo> element, not <{}>", algo.name()));
    if (const pugi::xml_node second = algo.next_sibling("algo"))
      file_.refuse(second, "a second <algo>: each schedule needs a file of its own");
    read_header(algo);
    const std::vector<pugi::xml_node> gpus = numbered(algo, "gpu", "id", kMaxScheduleGpus);
    if (std::ssize(gpus) != ranks_)
      file_.refuse(algo, fmt::format("ngpus is {}, but there are {} <gpu>", ranks_, gpus.size()));
    for (const pugi::xml_node gpu : gpus) read_gpu(gpu);
    return std::move(schedule_);
  }

 private:
  void read_header(pugi::xml_node algo) {
    const std::string_view collective = algo.attribute("coll").value();
    const std::optional<Collective> named = find_named<Collective>(collective);
    if (!named || !can_be_scheduled(*named)) {
      file_.refuse(algo, fmt::format("coll is '{:.40}': expected allreduce, allgather, "
                                     "reducescatter or alltoall",
                                     collective));
    }
    const std::optional<Protocol> protocol = find_named<Protocol>(algo.attribute("proto").value());
    if (!protocol) file_.refuse(algo, "proto must be LL, LL128 or Simple");
    schedule_.collective = *named;
    schedule_.protocol = *protocol;
    ranks_ = file_.integer(algo, "ngpus", 2, kMaxScheduleGpus);
    schedule_.chunks = file_.integer(algo, "nchunksperloop", 1, kMaxScheduleChunks);
    if (*named != Collective::allreduce && schedule_.chunks % ranks_ != 0)
      file_.refuse(algo, "nchunksperloop must be a multiple of ngpus");

    // Early files have only `inplace`.
    const bool in_place = file_.integer(algo, "inplace", 0, 1) == 1;
    schedule_.in_place = in_place && *named != Collective::alltoall;
    schedule_.out_of_place = algo.attribute("outofplace").empty()
                                 ? !in_place
                                 : file_.integer(algo, "outofplace", 0, 1) == 1;
    if (!schedule_.in_place && !schedule_.out_of_place) {
      file_.refuse(algo, in_place ? "an all-to-all cannot run in place"
                                  : "neither inplace nor outofplace is 1");
    }
    schedule_.min_bytes = size_in(algo, "minBytes");
    schedule_.max_bytes = size_in(algo, "maxBytes");
    if (schedule_.max_bytes > 0_B && schedule_.max_bytes < schedule_.min_bytes)
      file_.refuse(algo, "maxBytes is below minBytes");
  }

  Bytes size_in(pugi::xml_node node, const char* name) const {
    const auto count =
        number_in<std::uint64_t>(without_blanks(node.attribute(name).as_string("0")));
    if (!count) file_.refuse(node, fmt::format("{} must be a whole number of bytes", name));
    return {*count};
  }

  /// The children of that name, which must be numbered from 0 without gaps, in any order.
  std::vector<pugi::xml_node> numbered(pugi::xml_node parent, const char* name, const char* key,
                                       int most) const {
    std::map<int, pugi::xml_node> by_number;
    for (const pugi::xml_node child : parent.children(name)) {
      const int number = file_.integer(child, key, 0, most - 1);
      if (!by_number.emplace(number, child).second)
        file_.refuse(child, fmt::format("a second <{}> has {} {}", name, key, number));
    }
    std::vector<pugi::xml_node> children;
    for (const auto& [number, child] : by_number) {
      if (number != std::ssize(children))
        file_.refuse(child, fmt::format("no <{}> here has {} {}", name, key, children.size()));
      children.push_back(child);
    }
    return children;
  }

  void read_gpu(pugi::xml_node gpu) {
    scratch_chunks_ = file_.integer(gpu, "s_chunks", 0, kMaxScheduleChunks);
    const std::vector<pugi::xml_node> blocks = numbered(gpu, "tb", "id", kMaxScheduleThreadBlocks);
    thread_blocks_ += std::ssize(blocks);
    if (thread_blocks_ > kMaxScheduleThreadBlocks)
      file_.refuse(gpu, fmt::format("over the limit of {} <tb> in all", kMaxScheduleThreadBlocks));
    schedule_.thread_blocks = std::max(schedule_.thread_blocks, static_cast<int>(blocks.size()));

    steps_.clear();
    ends_.clear();
    for (const pugi::xml_node block : blocks)
      steps_.push_back(numbered(block, "step", "s", kMaxScheduleMoves));
    schedule_.gpus.emplace_back();
    for (const pugi::xml_node block : blocks) read_block(block);
  }

  void read_block(pugi::xml_node node) {
    const auto number = static_cast<int>(schedule_.gpus.back().size());
    Schedule::Block& block = schedule_.gpus.back().emplace_back();
    block.channel = file_.integer(node, "chan", 0, kMaxChannels - 1);
    block.sends_to = peer(node, "send", block.channel);
    block.receives_from = peer(node, "recv", block.channel);
    for (const pugi::xml_node each : steps_[number]) {
      Schedule::Step step = read_step(each);
      if ((step.sends && block.sends_to < 0) || (step.receives && block.receives_from < 0))
        file_.refuse(each, "the step sends or receives, but its <tb> has no such peer");
      step.waits_for = dependency(each, {number, static_cast<int>(block.steps.size())});
      block.steps.push_back(step);
    }
  }

  int peer(pugi::xml_node block, const char* direction, int channel) {
    const int gpu = file_.integer(block, direction, -1, ranks_ - 1);
    if (gpu + 1 == std::ssize(schedule_.gpus))
      file_.refuse(block, fmt::format("{} names this <tb>'s own GPU", direction));
    if (gpu >= 0 && !ends_.emplace(direction, gpu, channel).second)
      file_.refuse(block,
                   fmt::format("a second <tb> has {} {} on chan {}", direction, gpu, channel));
    return gpu;
  }

  Schedule::Step read_step(pugi::xml_node node) {
    const std::string name = canonical(node.attribute("type").value());
    const auto type = std::ranges::find(kStepTypes, name, &StepType::name);
    if (type == kStepTypes.end()) {
      file_.refuse(node,
                   fmt::format("type is '{:.40}': expected one of s r rcs rrs rrc rrcs cpy re "
                               "nop",
                               name));
    }
    Schedule::Step step{.receives = type->receives,
                        .sends = type->sends,
                        .accumulates = name == "re",
                        .line = file_.line_of(node)};
    if (name != "nop") step.count = file_.integer(node, "cnt", 1, kMaxScheduleChunks);
    if (type->reads) step.source = chunks(node, "src", step.count);
    if (type->writes) step.target = chunks(node, "dst", step.count);
    schedule_.longest_run = std::max(schedule_.longest_run, step.count);
    moves_ += std::max(step.count, 1);
    if (moves_ > kMaxScheduleMoves)
      file_.refuse(node, fmt::format("the steps' counts add up to over {}", kMaxScheduleMoves));
    return step;
  }

  /// The proof checks the bounds of inputs and outputs, whose sizes the collective gives.
  Schedule::Chunks chunks(pugi::xml_node step, const std::string& side, int count) {
    const std::string buffer = canonical(step.attribute((side + "buf").c_str()).value());
    const int first = file_.integer(step, (side + "off").c_str(), 0, kMaxScheduleChunks - 1);
    if (buffer == "i") return {PortKind::input, first};
    if (buffer == "o") return {PortKind::output, first};
    if (buffer != "s") file_.refuse(step, side + "buf must be i, o or s");
    if (first + count > scratch_chunks_)
      file_.refuse(step, fmt::format("the step runs past s_chunks, which is {}", scratch_chunks_));
    schedule_.scratch_chunks = std::max(schedule_.scratch_chunks, first + count);
    return {PortKind::scratch, first};
  }

  std::optional<Schedule::StepId> dependency(pugi::xml_node node, Schedule::StepId own) const {
    const int block = file_.integer(node, "depid", -1, static_cast<int>(steps_.size()) - 1);
    if (block < 0) return std::nullopt;
    const int step = file_.integer(node, "deps", 0, static_cast<int>(steps_[block].size()) - 1);
    if (file_.integer(steps_[block][step], "hasdep", 0, 1) == 0) {
      file_.refuse(
          node, fmt::format("the step waits for step {} of tb {}, whose hasdep is 0", step, block));
    }
    if (block != own.thread_block) return Schedule::StepId{block, step};
    if (step >= own.step) file_.refuse(node, "the step waits for itself or for a later one");
    return std::nullopt;
  }

  xml::File file_;
  Schedule schedule_;
  int ranks_ = 0;
  std::ptrdiff_t thread_blocks_ = 0;
  int moves_ = 0;

  // Of the GPU being read.
  int scratch_chunks_ = 0;
  std::vector<std::vector<pugi::xml_node>> steps_;
  std::set<std::tuple<std::string_view, int, int>> ends_;
};

}  // namespace

Schedule parse_schedule(std::string_view text, std::string_view origin) {
  return MscclReader(text, origin).read();
}

}  // namespace lockstep
