// Writes a plan's records in order. Thread blocks and loops that stay empty leave no trace.
#pragma once

#include <span>
#include <vector>

#include "model/machine/topology.hpp"
#include "model/plan/plan.hpp"

namespace lockstep {

using Ports = std::vector<Port>;

inline Ports operator+(Ports first, const Ports& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Move {
  Ports from;
  Ports to;
  Walk block{};
};

struct MoveOptions {
  int repeat = 1;
  bool finishes = false;
};

constexpr Walk block_of(Rank rank) { return {0, 0, index(rank)}; }

/// For a move of `width` neighbouring blocks whose ports say where they start.
constexpr Walk run_of(int width) { return {.width = static_cast<std::uint32_t>(width)}; }

/// The blocks of the ranks at `position`, then `position` - 1, and so on round `order`.
constexpr Walk blocks_back_from(Order order, int position) {
  return {order.first, order.length, (position % order.length + order.length) % order.length};
}

/// Runs of unequal widths, in the order that an instruction needs. Equal ones keep theirs.
std::vector<Move> widest_first(std::vector<Move> moves);

class PlanBuilder {
 public:
  explicit PlanBuilder(Rank rank) { plan_.rank = rank; }

  void begin_thread_block() { thread_block_is_open_ = loop_is_open_ = false; }
  /// The builder fills in which instructions the loop has.
  void begin_loop(const Loop& loop);

  /// Moves of one shape that happen together, in as few instructions as kMaxPorts allows.
  void add(std::span<const Move> moves, MoveOptions options = {});
  void add(const Move& move, MoveOptions options = {}) { add({&move, 1}, options); }

  /// Appends the loops of another plan's thread block, whose calls start at `first_call` here.
  void copy_loops(const Plan& other, const ThreadBlock& thread_block, int first_call);

  /// `calls` becomes Plan::calls.
  Plan finish(std::vector<int> calls) &&;

 private:
  void begin_instruction(Instruction instruction);

  Plan plan_;
  Loop next_loop_{};
  bool thread_block_is_open_ = false;
  bool loop_is_open_ = false;
};

}  // namespace lockstep
