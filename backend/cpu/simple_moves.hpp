// The moves of a Simple step on one core. It has caches where a GPU has many threads, so it goes
// through long stretches, one operation at a time.
#pragma once

#include <span>

#include "kernels/ports.hpp"
#include "kernels/reducer.hpp"

namespace lockstep::backend {

struct SimpleMove {
  std::span<const kernels::PortState* const> sources;
  std::span<const kernels::PortState* const> sinks;
  bool finishes;
  const kernels::Binding& call;
  const kernels::Reducer& reducer;
};

void move_in_stretches(const SimpleMove& move);

}  // namespace lockstep::backend
