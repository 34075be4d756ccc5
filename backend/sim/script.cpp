#include "backend/sim/script.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep::sim {
namespace {

/// Calls `visit` for each socket that the step at the cursor uses.
template <typename Visit>
void for_each_touch(const Machine& machine, const Shape& shape, const Cursor& at, Visit visit) {
  const Plan& plan = *shape.plan;
  const std::uint32_t thread_block_start =
      plan.instructions_of(plan.loops_of(shape.thread_block)[0])[0].first_port;
  const Instruction& instruction = at.instruction();
  for (int port = 0; port < instruction.ports(); ++port) {
    const int socket = shape.socket_of[instruction.first_port - thread_block_start + port];
    if (socket == kNoSocket) continue;
    const Touch::Kind kind = at.port(port).kind != PortKind::fifo ? Touch::Kind::access
                             : instruction.is_source(port)        ? Touch::Kind::take
                                                                  : Touch::Kind::give;
    const Bytes payload = at.piece(instruction.move_of(port)).bytes;
    visit(Touch{socket, kind, port_bytes(machine, at.loop().protocol, at.port(port), payload)});
  }
}

}  // namespace

/// Windows of one call may differ by a pass, and must still differ by it afterwards. Much shorter
/// loops shrink in proportion.
std::uint64_t Cut::passes_dropped(const Loop& loop) const {
  const std::uint64_t dropped = whole.passes - kept.passes;
  const std::uint64_t passes = loop.passes();
  if (dropped == 0 || passes + 1 >= whole.passes) return dropped;
  const double share = static_cast<double>(passes) / static_cast<double>(whole.passes);
  return std::min<std::uint64_t>(passes - 1, std::llround(static_cast<double>(dropped) * share));
}

/// Instructions that feed one another differ by the few steps that start and finish a lap, so all
/// of them lose the same number.
std::uint32_t Cut::repeats_kept(const Instruction& instruction) const {
  const auto dropped = static_cast<std::uint32_t>(whole.repeats - kept.repeats);
  return instruction.repeat > dropped ? instruction.repeat - dropped : instruction.repeat;
}

Script script_of(const Topology& topology, const Shape& shape, const Cut& cut) {
  Program program = shape.plan->program(topology);
  program.thread_blocks = &shape.thread_block;
  std::vector<Instruction> shortened;
  if (cut.kept.repeats < cut.whole.repeats) {
    shortened = shape.plan->instructions;
    for (Instruction& instruction : shortened) instruction.repeat = cut.repeats_kept(instruction);
    program.instructions = shortened.data();
  }

  Script script;
  std::vector<Touch> touches;
  const Loop* entered = nullptr;
  for (Cursor at(program, 0); !at.done(); at.advance(), ++script.steps) {
    if (std::exchange(entered, &at.loop()) != &at.loop())
      at.skip_passes(cut.passes_dropped(at.loop()));
    touches.clear();
    for_each_touch(topology.machine(), shape, at, [&](Touch touch) { touches.push_back(touch); });
    const StepWork step = step_work(topology, at, shape.plan->rank);
    const Time work = thread_block_time(topology.machine().performance, step, shape.occupancy);
    const Time head = head_time(topology.machine().performance, step, shape.occupancy);
    if (script.steps > 0 && script.stretches.back().work == work &&
        script.stretches.back().head == head &&
        std::ranges::equal(script.touches_of(script.stretches.back()), touches)) {
      ++script.stretches.back().steps;
      continue;
    }
    script.stretches.push_back({1, work, head, static_cast<std::uint32_t>(script.touches.size()),
                                static_cast<std::uint32_t>(touches.size())});
    script.touches.insert(script.touches.end(), touches.begin(), touches.end());
  }
  return script;
}

/// A loop's first pass stands for all but its last.
std::vector<double> socket_bytes(const Topology& topology, const Shape& shape) {
  Program program = shape.plan->program(topology);
  program.thread_blocks = &shape.thread_block;
  std::vector<double> bytes(shape.sockets);
  for (Cursor at(program, 0); !at.done(); at.advance()) {
    const std::uint64_t last = at.loop().passes() - 1;
    if (at.pass() > 0 && at.pass() < last) at.skip_passes(last - at.pass());
    const auto passes = static_cast<double>(at.pass() < last ? last : 1);
    for_each_touch(topology.machine(), shape, at, [&](Touch touch) {
      bytes[touch.socket] += passes * static_cast<double>(touch.bytes.count);
    });
  }
  return bytes;
}

Effort effort_of(const Plan& plan, const ThreadBlock& thread_block, const Cut& cut) {
  Effort effort;
  for (const Loop& loop : plan.loops_of(thread_block)) {
    const auto slices =
        static_cast<double>((loop.passes() - cut.passes_dropped(loop)) * loop.slices);
    for (const Instruction& instruction : plan.instructions_of(loop)) {
      const double steps = slices * cut.repeats_kept(instruction);
      effort.steps += steps;
      for (int port = 0; port < instruction.ports(); ++port) {
        const Port& at = plan.ports[instruction.first_port + port];
        if (crosses_route(at, instruction.is_source(port), plan.rank)) effort.flows += steps;
      }
    }
  }
  return effort;
}

}  // namespace lockstep::sim
