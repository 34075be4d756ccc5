// From a plan to the shape of a short kernel. The lowering knows no algorithm: it tries each form
// that a short kernel can take, and keeps one whose steps are those that the plan's cursor gives.
#pragma once

#include <array>
#include <optional>

#include "model/plan/plan.hpp"
#include "model/plan/short_shape.hpp"

namespace lockstep {

struct ShortPlan {
  Protocol protocol = Protocol::simple;
  bool in_windows = false;
  /// The first thread block takes the first shape, and all others the second. They differ only for
  /// a send beside a receive.
  std::array<ShortShape, 2> shapes;
  std::array<int, 2> first_channels;
};

/// For a job of `ranks` in one node. Empty if only the interpreter can run the plan.
std::optional<ShortPlan> lower(const Plan& plan, std::span<const Rank> order_table, int ranks);

}  // namespace lockstep
