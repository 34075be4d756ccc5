#include "model/verify/structure.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "model/fifo.hpp"
#include "model/machine/topology.hpp"
#include "model/names.hpp"

namespace lockstep::verification {
namespace {

class StructureCheck {
 public:
  StructureCheck(const Topology& topology, std::span<const Call> group, const Plan& plan)
      : topology_(topology), group_(group), plan_(plan) {}

  void check_thread_block(int thread_block) {
    thread_block_ = thread_block;
    const auto [first, loops] = plan_.thread_blocks[thread_block];
    require(thread_block < topology_.thread_block_budget(),
            "more thread blocks than can be resident together");
    require(holds(plan_.loops, first, loops), "its loops lie outside the plan");
    for (const Loop& loop : plan_.loops_of(plan_.thread_blocks[thread_block])) check_loop(loop);
  }

  /// Wide loops over different windows are proved apart, so they must share no memory.
  void check_wide_loops_keep_apart() const {
    const WideWindow* before = nullptr;
    std::map<Bytes, Bytes> scratch;
    for (const auto& [place, window] : wide_) {
      const Loop& loop = *window.loop;
      require(
          before == nullptr || before->loop->call != loop.call || before->loop->end <= loop.begin,
          "the windows of two wide loops overlap");
      require(window.scratch_end == 0_B ||
                  scratch.emplace(Bytes{loop.scratch}, window.scratch_end).second,
              "two windows share scratch");
      before = &window;
    }
    for (Bytes used; const auto& [begin, end] : scratch)
      require(std::exchange(used, end) <= begin, "two windows share scratch");
  }

 private:
  struct WideWindow {
    const Loop* loop;
    Bytes scratch_end;
  };

  static bool holds(const auto& records, std::uint64_t first, std::uint64_t count) {
    return first < records.size() && count <= records.size() - first;
  }

  void require(bool condition, const char* otherwise) const {
    if (!condition)
      throw Failure("rank {}, thread block {}: {}", plan_.rank, thread_block_, otherwise);
  }

  void check_loop(const Loop& loop) {
    require(holds(plan_.calls, loop.call, 1) && holds(group_, plan_.calls[loop.call], 1),
            "a loop names a call that was not made");
    require(loop.instructions > 0 &&
                holds(plan_.instructions, loop.first_instruction, loop.instructions),
            "a loop's instructions lie outside the plan");
    require(loop.begin <= loop.end && loop.slice > 0_B && loop.slices > 0,
            "a loop makes no progress");
    require(loop.begin % kPack == 0_B && loop.slice % kPack == 0_B,
            "a window or slice is not a whole number of packs");
    for (const Instruction& instruction : plan_.instructions_of(loop)) {
      check_instruction(loop, instruction);
    }
    const Loop& first = *first_of_call_.try_emplace(loop.call, &loop).first->second;
    require(first.wide == loop.wide, "a call has both wide and plain loops");
    if (loop.wide) check_wide(loop, first);
  }

  /// The verifier follows a wide loop block by block, so any two accesses must coincide or lie
  /// apart.
  void check_wide(const Loop& loop, const Loop& first_of_call) {
    require(loop.slices == 1 && loop.begin < loop.end && !loop.offloaded && !loop.on_engines,
            "a wide loop must have bytes, a slice to a pass, and a kernel to move it");
    const Bytes stride = std::max(loop.input.stride, loop.output.stride);
    const auto overlay = in_place_overlay(group_[plan_.calls[loop.call]], plan_.rank);
    const Bytes shift = overlay ? overlay->input + overlay->output : 0_B;
    for (const Layout Loop::* side : {&Loop::input, &Loop::output}) {
      const Layout layout = loop.*side;
      require(layout.base == 0_B && (layout.stride == 0_B || layout.stride == stride) &&
                  layout.stride == (first_of_call.*side).stride &&
                  loop.extent == first_of_call.extent &&
                  (stride == 0_B ? shift == 0_B : loop.end <= stride && shift % stride == 0_B),
              "the blocks of wide loops do not line up");
    }
    WideWindow& window =
        wide_.try_emplace({loop.call, loop.begin.count}, WideWindow{&loop}).first->second;
    require(loop.end == window.loop->end && loop.slice == window.loop->slice &&
                loop.scratch == window.loop->scratch,
            "two wide loops cut one window differently");
    window.scratch_end = std::max(window.scratch_end, scratch_end(plan_, loop));
    require(window.scratch_end <= kMaxScratch, "a loop uses more scratch than a plan may");
  }

  void check_instruction(const Loop& loop, const Instruction& instruction) const {
    require(instruction.repeat > 0 && instruction.ports() > 0, "an instruction does nothing");
    require(instruction.ports() <= kMaxPorts, "an instruction has too many ports");
    require(holds(plan_.ports, instruction.first_port, instruction.ports()) &&
                holds(plan_.walks, instruction.first_walk, instruction.moves),
            "an instruction's ports lie outside the plan");
    const std::uint32_t widest = plan_.walks[instruction.first_walk].width;
    require(
        loop.begin == loop.end || widest == 0 || (instruction.sources > 0 && instruction.sinks > 0),
        "a move has bytes but lacks a source or a sink");
    for (const Walk& walk :
         std::span(plan_.walks).subspan(instruction.first_walk, instruction.moves)) {
      require(walk.width == 1 || loop.wide, "a plain loop moves other than one block");
      require(walk.width <= widest && (walk.width == 0) == (widest == 0),
              "a move is wider than its instruction's first, or alone has no bytes");
      require(walk.start >= 0, "a move names a negative block");
      require(walk.length == 0 || (holds(topology_.order_table(), walk.first, walk.length) &&
                                   walk.start < walk.length &&
                                   instruction.repeat <= static_cast<std::uint32_t>(walk.length)),
              "a move walks outside the order table");
    }
    for (int port = 0; port < instruction.ports(); ++port) check_port(loop, instruction, port);
    check_ends_differ(instruction);
    if (loop.offloaded) check_offloaded(loop, instruction);
  }

  /// A kernel gives each port of a step the same slot of its FIFO.
  void check_ends_differ(const Instruction& instruction) const {
    std::array<std::uint64_t, kMaxPorts> ends{};
    std::size_t count = 0;
    for (int i = 0; i < instruction.ports(); ++i) {
      const Port& port = plan_.ports[instruction.first_port + i];
      if (port.kind != PortKind::fifo) continue;
      ends[count++] = static_cast<std::uint64_t>(port.peer) << 17U |
                      std::uint64_t{port.channel} << 1U | (instruction.is_source(i) ? 1U : 0U);
    }
    const std::span used = std::span(ends).first(count);
    std::ranges::sort(used);
    require(std::ranges::adjacent_find(used) == used.end(),
            "an instruction has one end of a FIFO twice");
  }

  /// A NIC can only copy, and only from or to a registered buffer.
  void check_offloaded(const Loop& loop, const Instruction& instruction) const {
    const Call& call = group_[plan_.calls[loop.call]];
    require(call.registered && !reduces(call.collective) && loop.protocol == Protocol::simple &&
                loop.slice <= kOffloadedSlice,
            "a loop is offloaded that a NIC cannot run");
    const auto ports = std::span(plan_.ports).subspan(instruction.first_port, instruction.ports());
    const auto is_output = [](const Port& port) { return port.kind == PortKind::output; };
    require(
        instruction.moves == 1 && instruction.sources == 1 && std::ranges::any_of(ports, is_output),
        "an offloaded move has no output to hold its bytes");
  }

  void check_port(const Loop& loop, const Instruction& instruction, int number) const {
    const Port& port = plan_.ports[instruction.first_port + number];
    require(index(port.peer) >= 0 && index(port.peer) < topology_.ranks(),
            "a port names a rank that does not exist");
    if (port.kind == PortKind::fifo && loop.offloaded) {
      require(!topology_.same_node(port.peer, plan_.rank), "an offloaded FIFO has no NIC on it");
      return;
    }
    const Walk& walk = plan_.walks[instruction.first_walk + instruction.move_of(number)];
    if (port.kind == PortKind::fifo) {
      require(port.channel < kFirstWaitChannel || (port.peer == plan_.rank && walk.width == 0),
              "a FIFO with no slots has bytes, or leaves its rank");
      const Capabilities& target = topology_.capabilities();
      const Frame frame = frame_of(loop.protocol, target.ll128_line);
      require((loop.wide ? loop.pitch() * walk.width : loop.slice) <=
                  slot_payload(frame, target.fifo_bytes[loop.protocol]),
              "a slice is larger than a FIFO slot");
      return;
    }
    if (loop.wide) return check_wide_buffer(loop, port, walk);
    require(port.kind != PortKind::scratch && port.block == 0,
            "a plain loop has a wide one's port");
    require((port.kind == PortKind::input) == instruction.is_source(number),
            "a move writes an input or reads an output");
    require(port.peer == plan_.rank || (group_[plan_.calls[loop.call]].registered &&
                                        topology_.same_node(port.peer, plan_.rank)),
            "a port names a peer's buffer that is not mapped");
  }

  void check_wide_buffer(const Loop& loop, const Port& port, const Walk& walk) const {
    require(port.peer == plan_.rank && port.block >= 0,
            "a wide loop reaches outside its own buffers");
    if (port.kind == PortKind::scratch) return;
    require((port.block == 0 && walk.width == 1) || (walk.length == 0 && loop.extent == kNoExtent),
            "a port leaves its move's block, though that walks or may be cut short");
    const Layout& layout = port.kind == PortKind::input ? loop.input : loop.output;
    require(walk.width <= 1 || layout.stride == loop.pitch(),
            "a move takes several blocks that do not lie together");
  }

  const Topology& topology_;
  std::span<const Call> group_;
  const Plan& plan_;
  int thread_block_ = 0;
  std::map<int, const Loop*> first_of_call_;
  std::map<std::pair<int, std::uint64_t>, WideWindow> wide_;  ///< by call, and where it begins
};

}  // namespace

void check_structure(const Topology& topology, std::span<const Call> group, const Plan& plan) {
  StructureCheck check(topology, group, plan);
  for (int thread_block = 0; thread_block < std::ssize(plan.thread_blocks); ++thread_block)
    check.check_thread_block(thread_block);
  check.check_wide_loops_keep_apart();
}

}  // namespace lockstep::verification
