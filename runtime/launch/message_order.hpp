// A group's messages run beside its collectives, unless their buffers say that they cannot.
#pragma once

#include <span>

#include "kernels/launch.hpp"
#include "model/plan/call.hpp"

namespace lockstep::runtime {

/// Sets Call::follows_collectives on each point-to-point call that reads what one of the group's
/// collectives writes, or writes what one uses. There is a binding for each call.
void mark_dependent_messages(std::span<Call> calls, std::span<const kernels::Binding> bindings,
                             int ranks, Rank rank);

}  // namespace lockstep::runtime
