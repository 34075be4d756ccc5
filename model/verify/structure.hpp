// The verifier's first pass, over each plan by itself.
#pragma once

#include <span>

#include "model/plan/call.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::verification {

/// Checks what the cursor and the kernel take on trust: indices, limits and alignment.
void check_structure(const Topology& topology, std::span<const Call> group, const Plan& plan);

}  // namespace lockstep::verification
