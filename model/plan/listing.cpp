#include "model/plan/listing.hpp"

#include "model/names.hpp"

namespace lockstep {
namespace {

std::string port_text(const Plan& plan, const Port& port) {
  if (port.kind == PortKind::fifo) return fmt::format("fifo({}:{})", port.peer, port.channel);
  if (port.kind == PortKind::scratch) return fmt::format("scratch[{}]", port.block);
  const char* buffer = port.kind == PortKind::input ? "input" : "output";
  if (port.block != 0) return fmt::format("{}[{:+}]", buffer, port.block);
  return port.peer == plan.rank ? buffer : fmt::format("{}({})", buffer, port.peer);
}

std::string ports_text(const Plan& plan, std::uint32_t first, int count, const char* separator) {
  std::vector<std::string> names;
  for (const Port& port : std::span(plan.ports).subspan(first, count)) {
    names.push_back(port_text(plan, port));
  }
  return fmt::format("{}", fmt::join(names, separator));
}

std::string loop_text(const Plan& plan, const Loop& loop) {
  std::string text = fmt::format("  call {}, {}", plan.calls.at(loop.call), loop.protocol);
  if (loop.offloaded) text += ", offloaded";
  if (loop.on_engines) text += ", on copy engines";
  if (loop.end > loop.begin) {
    text += fmt::format(", bytes [{}, {}) of each block: {} x {} slices of {}", loop.begin,
                        loop.end, loop.passes(), loop.slices, readable(loop.slice));
  }
  for (const Instruction& instruction : plan.instructions_of(loop)) {
    for (int move = 0; move < instruction.moves; ++move) {
      const std::string lead = move > 0 ? "and" : fmt::format("{}x", instruction.repeat);
      text += fmt::format("\n  {:>6} {}", lead, move_text(plan, instruction, move));
    }
  }
  return text + '\n';
}

}  // namespace

std::string move_text(const Plan& plan, const Instruction& instruction, int move) {
  const std::uint32_t first = instruction.first_port + move * instruction.ports_per_move();
  const std::string from = ports_text(plan, first, instruction.sources, " + ");
  const std::string to = ports_text(plan, first + instruction.sources, instruction.sinks, ", ");
  if (from.empty()) return "signal " + to;
  if (to.empty()) return "wait for " + from;
  const Walk& walk = plan.walks[instruction.first_walk + move];
  const std::string block = walk.length == 0
                                ? std::to_string(walk.start)
                                : fmt::format("order[{} + ({}{}) mod {}]", walk.first, walk.start,
                                              instruction.repeat > 1 ? " - i" : "", walk.length);
  const std::string width = walk.width > 1 ? fmt::format(" ({} wide)", walk.width) : "";
  return fmt::format("block {}{}: {} -> {}{}", block, width, from, to,
                     instruction.finishes ? " (finishes)" : "");
}

std::string listing(const Plan& plan) {
  std::string text;
  for (int number = 0; const ThreadBlock& thread_block : plan.thread_blocks) {
    text += fmt::format("lane {}\n", number++);
    for (const Loop& loop : plan.loops_of(thread_block)) text += loop_text(plan, loop);
  }
  return text;
}

}  // namespace lockstep
