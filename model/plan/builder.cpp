#include "model/plan/builder.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace lockstep {
namespace {

template <typename T>
std::uint32_t next_index(const std::vector<T>& records) {
  return static_cast<std::uint32_t>(records.size());
}

template <typename T>
void append(std::vector<T>& records, std::span<const T> more) {
  records.insert(records.end(), more.begin(), more.end());
}

}  // namespace

std::vector<Move> widest_first(std::vector<Move> moves) {
  const auto width = [](const Move& move) { return move.block.width; };
  for (auto next = moves.begin(); next != moves.end(); ++next) {
    const auto place =
        std::ranges::upper_bound(moves.begin(), next, width(*next), std::greater(), width);
    std::rotate(place, next, next + 1);
  }
  return moves;
}

void PlanBuilder::begin_loop(const Loop& loop) {
  next_loop_ = loop;
  loop_is_open_ = false;
}

void PlanBuilder::begin_instruction(Instruction instruction) {
  if (!std::exchange(thread_block_is_open_, true))
    plan_.thread_blocks.push_back({next_index(plan_.loops), 0});
  if (!std::exchange(loop_is_open_, true)) {
    next_loop_.first_instruction = next_index(plan_.instructions);
    next_loop_.instructions = 0;
    plan_.loops.push_back(next_loop_);
    ++plan_.thread_blocks.back().loops;
  }
  ++plan_.loops.back().instructions;
  instruction.first_port = next_index(plan_.ports);
  instruction.first_walk = next_index(plan_.walks);
  plan_.instructions.push_back(instruction);
}

void PlanBuilder::add(std::span<const Move> moves, MoveOptions options) {
  while (options.repeat > 0 && !moves.empty()) {
    const std::size_t sources = moves[0].from.size();
    const std::size_t sinks = moves[0].to.size();
    assert(sources + sinks > 0 && sources + sinks <= kMaxPorts);
    const auto batch = moves.first(std::min(moves.size(), kMaxPorts / (sources + sinks)));
    begin_instruction({.repeat = static_cast<std::uint32_t>(options.repeat),
                       .moves = static_cast<std::uint8_t>(batch.size()),
                       .sources = static_cast<std::uint8_t>(sources),
                       .sinks = static_cast<std::uint8_t>(sinks),
                       .finishes = options.finishes});
    for (const Move& move : batch) {
      assert(move.from.size() == sources && move.to.size() == sinks);
      append<Port>(plan_.ports, move.from);
      append<Port>(plan_.ports, move.to);
      plan_.walks.push_back(move.block);
    }
    moves = moves.subspan(batch.size());
  }
}

void PlanBuilder::copy_loops(const Plan& other, const ThreadBlock& thread_block, int first_call) {
  for (Loop loop : other.loops_of(thread_block)) {
    loop.call = static_cast<std::uint16_t>(loop.call + first_call);
    begin_loop(loop);
    for (const Instruction& i : other.instructions_of(loop)) {
      begin_instruction(i);
      append(plan_.ports, std::span(other.ports).subspan(i.first_port, i.ports()));
      append(plan_.walks, std::span(other.walks).subspan(i.first_walk, i.moves));
    }
  }
}

Plan PlanBuilder::finish(std::vector<int> calls) && {
  plan_.calls = std::move(calls);
  return std::move(plan_);
}

}  // namespace lockstep
