// The cost model reads a plan by its instructions, not by its steps.
#pragma once

#include "model/plan/cursor.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::cost {

/// Calls `visit(cursor, thread_block, ordinal)` at the first step of each instruction. `ordinal`
/// counts the instructions of a thread block. An all-reduce's short last blocks are taken as full.
template <typename Visit>
void each_instruction(const Topology& topology, const Plan& plan, Visit visit) {
  const ThreadBlock only{0, 1};
  Program program = plan.program(topology);
  program.thread_blocks = &only;
  for (int thread_block = 0; thread_block < std::ssize(plan.thread_blocks); ++thread_block) {
    int ordinal = 0;
    for (Loop loop : plan.loops_of(plan.thread_blocks[thread_block])) {
      loop.extent = kNoExtent;
      program.loops = &loop;
      for (std::uint32_t i = 0; i < loop.instructions; ++i, ++loop.first_instruction) {
        visit(Cursor(program, 0), thread_block, ordinal++);
      }
    }
  }
}

}  // namespace lockstep::cost
