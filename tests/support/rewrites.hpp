// Other ways to write a ring's plan that make the same steps. Each takes a plan of one loop.
#pragma once

#include <algorithm>

#include "model/plan/plan.hpp"

namespace lockstep::test {

/// Splits each repeated instruction in two, after `percent` of its repeats. With `reorder`, the
/// second part lists its sources and its sinks backwards, so that it looks like another
/// instruction.
inline void split_repeats(Plan& plan, int percent, bool reorder = false) {
  std::vector<Instruction> split;
  for (const Instruction& whole : plan.instructions) {
    split.push_back(whole);
    if (whole.repeat < 2) continue;
    const std::uint32_t first = std::clamp(whole.repeat * percent / 100, 1U, whole.repeat - 1);
    split.back().repeat = first;

    Instruction& second = split.emplace_back(whole);
    second.repeat -= first;
    second.first_walk = static_cast<std::uint32_t>(plan.walks.size());
    Walk walk = plan.walks[whole.first_walk];
    walk.start = (walk.start + walk.length - static_cast<int>(first)) % walk.length;
    plan.walks.push_back(walk);

    second.first_port = static_cast<std::uint32_t>(plan.ports.size());
    std::vector<Port> ports(whole.ports());
    std::copy_n(plan.ports.begin() + whole.first_port, ports.size(), ports.begin());
    if (reorder) std::reverse(ports.begin(), ports.begin() + whole.sources);
    if (reorder) std::reverse(ports.begin() + whole.sources, ports.end());
    plan.ports.insert(plan.ports.end(), ports.begin(), ports.end());
  }
  // Ports are stored in the order of their instructions.
  std::vector<Port> in_order;
  for (Instruction& instruction : split) {
    const auto own = plan.ports.begin() + instruction.first_port;
    instruction.first_port = static_cast<std::uint32_t>(in_order.size());
    in_order.insert(in_order.end(), own, own + instruction.ports());
  }
  plan.ports = std::move(in_order);
  plan.instructions = std::move(split);
  plan.loops[0].instructions = static_cast<std::uint32_t>(plan.instructions.size());
}

/// Splits the loop in two, after `percent` of its passes.
inline void split_loop(Plan& plan, int percent) {
  Loop second = plan.loops[0];
  const std::uint64_t passes = second.passes();
  second.begin += second.chunk() * std::clamp<std::uint64_t>(passes * percent / 100, 1, passes - 1);
  second.first_instruction = second.instructions;
  plan.loops[0].end = second.begin;
  plan.loops.push_back(second);
  plan.thread_blocks[0].loops = 2;

  const Plan first = plan;
  for (Instruction instruction : first.instructions) {
    instruction.first_port += static_cast<std::uint32_t>(first.ports.size());
    plan.instructions.push_back(instruction);
  }
  plan.ports.insert(plan.ports.end(), first.ports.begin(), first.ports.end());
}

}  // namespace lockstep::test
