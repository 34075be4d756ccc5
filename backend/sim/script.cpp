#include "backend/sim/script.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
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

bool same_moves(const Plan& plan, const Instruction& a, const Instruction& b) {
  if (a.moves != b.moves || a.sources != b.sources || a.sinks != b.sinks) return false;
  const auto ports = std::span(plan.ports);
  const auto walks = std::span(plan.walks);
  return std::ranges::equal(ports.subspan(a.first_port, a.ports()),
                            ports.subspan(b.first_port, b.ports())) &&
         std::ranges::equal(walks.subspan(a.first_walk, a.moves),
                            walks.subspan(b.first_walk, b.moves), {}, &Walk::width, &Walk::width);
}

/// An instruction may not repeat more often than an order that it walks is long.
std::uint32_t most_repeats(const Plan& plan, const Instruction& instruction) {
  std::uint32_t most = std::numeric_limits<std::int32_t>::max();
  for (const Walk& walk :
       std::span(plan.walks).subspan(instruction.first_walk, instruction.moves)) {
    if (walk.length > 0) most = std::min<std::uint32_t>(most, walk.length);
  }
  return most;
}

/// A shape's records, with each series that the cut shortens made into one shorter instruction.
class CutThreadBlock {
 public:
  CutThreadBlock(const Shape& shape, const Cut& cut) : thread_block_{0, shape.thread_block.loops} {
    for (const Loop& loop : shape.plan->loops_of(shape.thread_block)) {
      Loop& copy = loops_.emplace_back(loop);
      copy.first_instruction = static_cast<std::uint32_t>(instructions_.size());
      for_each_series(*shape.plan, loop, [&](auto series, std::uint32_t repeats) {
        if (const std::uint32_t dropped = cut.repeats_dropped(repeats); dropped > 0) {
          instructions_.emplace_back(series[0]).repeat = repeats - dropped;
        } else {
          instructions_.insert(instructions_.end(), series.begin(), series.end());
        }
      });
      copy.instructions = static_cast<std::uint32_t>(instructions_.size()) - copy.first_instruction;
    }
  }

  /// The plan's program, with this as its only thread block.
  Program program(Program whole) const {
    whole.thread_blocks = &thread_block_;
    whole.loops = loops_.data();
    whole.instructions = instructions_.data();
    return whole;
  }

 private:
  ThreadBlock thread_block_;
  std::vector<Loop> loops_;
  std::vector<Instruction> instructions_;
};

}  // namespace

/// The channels of one call may differ in length by one pass. They all lose the same number, which
/// keeps that difference. Loops that are shorter still shrink in proportion.
std::uint64_t Cut::passes_dropped(const Loop& loop) const {
  const std::uint64_t dropped = whole.passes - kept.passes;
  const std::uint64_t passes = loop.passes();
  if (dropped == 0 || passes + 1 >= whole.passes) return dropped;
  const double share = static_cast<double>(passes) / static_cast<double>(whole.passes);
  return std::min<std::uint64_t>(passes - 1, std::llround(static_cast<double>(dropped) * share));
}

/// In a ring, the series of a sender and of its receiver differ by the few steps that start and
/// finish a lap. They all lose the same number, which keeps that difference.
std::uint32_t Cut::repeats_dropped(std::uint32_t repeats) const {
  const auto dropped = static_cast<std::uint32_t>(whole.repeats - kept.repeats);
  return repeats > dropped ? dropped : 0;
}

void for_each_series(
    const Plan& plan, const Loop& loop,
    const std::function<void(std::span<const Instruction>, std::uint32_t)>& visit) {
  for (std::span<const Instruction> rest = plan.instructions_of(loop); !rest.empty();) {
    std::size_t length = 1;
    std::uint32_t repeats = rest[0].repeat;
    for (; length < rest.size() && same_moves(plan, rest[0], rest[length]); ++length) {
      if (repeats + rest[length].repeat > most_repeats(plan, rest[0])) break;
      repeats += rest[length].repeat;
    }
    visit(rest.first(length), repeats);
    rest = rest.subspan(length);
  }
}

Script script_of(const Topology& topology, const Shape& shape, const Cut& cut) {
  const CutThreadBlock shortened(shape, cut);
  const Program program = shortened.program(shape.plan->program(topology));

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
    if (script.steps > 0 && script.runs.back().work == work && script.runs.back().head == head &&
        std::ranges::equal(script.touches_of(script.runs.back()), touches)) {
      ++script.runs.back().steps;
      continue;
    }
    script.runs.push_back({1, work, head, static_cast<std::uint32_t>(script.touches.size()),
                           static_cast<std::uint32_t>(touches.size())});
    script.touches.insert(script.touches.end(), touches.begin(), touches.end());
  }
  return script;
}

/// Only a loop's first and last passes are walked: those between are like the first.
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
    for_each_series(plan, loop, [&](std::span<const Instruction> series, std::uint32_t repeats) {
      const Instruction& instruction = series[0];
      const double steps = slices * (repeats - cut.repeats_dropped(repeats));
      effort.steps += steps;
      for (int port = 0; port < instruction.ports(); ++port) {
        const Port& at = plan.ports[instruction.first_port + port];
        if (crosses_route(at, instruction.is_source(port), plan.rank)) effort.flows += steps;
      }
    });
  }
  return effort;
}

}  // namespace lockstep::sim
