#include "model/verify/structure.hpp"

#include <algorithm>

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

 private:
  static bool holds(const auto& records, std::uint64_t first, std::uint64_t count) {
    return first < records.size() && count <= records.size() - first;
  }

  void require(bool condition, const char* otherwise) const {
    if (!condition)
      throw Failure("rank {}, thread block {}: {}", plan_.rank, thread_block_, otherwise);
  }

  void check_loop(const Loop& loop) const {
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
  }

  void check_instruction(const Loop& loop, const Instruction& instruction) const {
    require(instruction.repeat > 0 && instruction.ports() > 0, "an instruction does nothing");
    require(instruction.ports() <= kMaxPorts, "an instruction has too many ports");
    require(holds(plan_.ports, instruction.first_port, instruction.ports()) &&
                holds(plan_.walks, instruction.first_walk, instruction.moves),
            "an instruction's ports lie outside the plan");
    require(loop.begin == loop.end || (instruction.sources > 0 && instruction.sinks > 0),
            "a move has bytes but lacks a source or a sink");
    for (const Walk& walk :
         std::span(plan_.walks).subspan(instruction.first_walk, instruction.moves)) {
      require(walk.start >= 0, "a move names a negative block");
      require(walk.length == 0 || (holds(topology_.order_table(), walk.first, walk.length) &&
                                   walk.start < walk.length &&
                                   instruction.repeat <= static_cast<std::uint32_t>(walk.length)),
              "a move walks outside the order table");
    }
    for (int port = 0; port < instruction.ports(); ++port) check_port(loop, instruction, port);
    if (loop.offloaded) check_offloaded(loop, instruction);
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
    if (port.kind == PortKind::fifo) {
      const Capabilities& target = topology_.capabilities();
      const Frame frame = frame_of(loop.protocol, target.ll128_line);
      require(loop.slice <= slot_payload(frame, target.fifo_bytes[loop.protocol]),
              "a slice is larger than a FIFO slot");
      return;
    }
    require((port.kind == PortKind::input) == instruction.is_source(number),
            "a move writes an input or reads an output");
    require(port.peer == plan_.rank || (group_[plan_.calls[loop.call]].registered &&
                                        topology_.same_node(port.peer, plan_.rank)),
            "a port names a peer's buffer that is not mapped");
  }

  const Topology& topology_;
  std::span<const Call> group_;
  const Plan& plan_;
  int thread_block_ = 0;
};

}  // namespace

void check_structure(const Topology& topology, std::span<const Call> group, const Plan& plan) {
  StructureCheck check(topology, group, plan);
  for (int thread_block = 0; thread_block < std::ssize(plan.thread_blocks); ++thread_block)
    check.check_thread_block(thread_block);
}

}  // namespace lockstep::verification
