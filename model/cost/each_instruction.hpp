// The cost model reads a plan by its instructions, not by its steps.
#pragma once

#include "model/machine/topology.hpp"
#include "model/plan/cursor.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::cost {

/// How many instructions of its thread block come before this one.
struct Ordinals {
  int all = 0;
  int to_network = 0;  ///< those that send to another node
};

inline bool sends_to_network(const Topology& topology, Rank rank, const Cursor& at) {
  for (int port = 0; port < at.instruction().ports(); ++port) {
    if (!at.instruction().is_source(port) && !topology.same_node(rank, at.port(port).peer))
      return true;
  }
  return false;
}

/// Calls `visit(cursor, thread_block, ordinals)` at the first step of each instruction. An
/// all-reduce's short last blocks are taken as full.
template <typename Visit>
void each_instruction(const Topology& topology, const Plan& plan, Visit visit) {
  const ThreadBlock only{0, 1};
  Program program = plan.program(topology);
  program.thread_blocks = &only;
  for (int thread_block = 0; thread_block < std::ssize(plan.thread_blocks); ++thread_block) {
    Ordinals ordinals;
    for (Loop loop : plan.loops_of(plan.thread_blocks[thread_block])) {
      loop.extent = kNoExtent;
      program.loops = &loop;
      for (std::uint32_t i = 0; i < loop.instructions; ++i, ++loop.first_instruction) {
        const Cursor at(program, 0);
        visit(at, thread_block, ordinals);
        ++ordinals.all;
        ordinals.to_network += sends_to_network(topology, plan.rank, at) ? 1 : 0;
      }
    }
  }
}

}  // namespace lockstep::cost
