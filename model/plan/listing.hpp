// Plans as text. `fifo(3:0)` is the FIFO from or to rank 3 on channel 0, and `input(3)` is rank
// 3's.
#pragma once

#include <string>

#include "model/plan/plan.hpp"

namespace lockstep {

/// "block 2: fifo(1:0) + input -> output, fifo(3:0)"
std::string move_text(const Plan& plan, const Instruction& instruction, int move);

/// The whole plan, one move to a line.
std::string listing(const Plan& plan);

}  // namespace lockstep
