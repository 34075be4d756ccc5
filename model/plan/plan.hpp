// One rank's work for one kernel launch.
#pragma once

#include <compare>
#include <span>
#include <string>
#include <vector>

#include "model/plan/program.hpp"

namespace lockstep {

class Topology;

struct Plan {
  Rank rank{};
  std::vector<int> calls;  ///< the calls that it serves, as positions in their group
  std::vector<ThreadBlock> thread_blocks;
  std::vector<Loop> loops;
  std::vector<Instruction> instructions;
  std::vector<Walk> walks;
  std::vector<Port> ports;
  /// Only the simulator and the cost model read the rest, in rank 0's plan.
  Collective collective = Collective::sendrecv;
  bool in_switch = false;  ///< see Choice
  double correction = 1;   ///< scales the call's time: see model/cost/range.hpp

  /// For a Cursor. Valid while the plan and the topology are.
  Program program(const Topology& topology) const;

  std::span<const Loop> loops_of(const ThreadBlock& thread_block) const {
    return std::span(loops).subspan(thread_block.first_loop, thread_block.loops);
  }
  std::span<const Instruction> instructions_of(const Loop& loop) const {
    return std::span(instructions).subspan(loop.first_instruction, loop.instructions);
  }
};

struct FifoId {
  Rank sender;
  Rank receiver;
  std::uint16_t channel;
  Protocol protocol;

  bool has_slots() const { return channel < kFirstWaitChannel; }

  friend auto operator<=>(const FifoId&, const FifoId&) = default;
};

/// One FIFO port of a plan. Within a plan, each end of a FIFO belongs to one thread block.
struct FifoUse {
  FifoId fifo;
  bool sends;
  int thread_block;
  std::uint32_t port;  ///< index into Plan::ports
};

std::vector<FifoUse> fifo_uses(const Plan& plan);

/// Where the scratch memory ends that a loop uses, or a whole plan.
Bytes scratch_end(const Plan& plan, const Loop& loop);
Bytes scratch_end(const Plan& plan);

std::uint64_t hash(const Plan& plan);

/// These leave out where the record's parts are stored, and where a loop's window and its scratch
/// start.
std::uint64_t hash_unplaced(const Loop& loop);
std::uint64_t hash_unplaced(const Instruction& instruction);

}  // namespace lockstep
