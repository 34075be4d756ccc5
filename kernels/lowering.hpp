// From a plan to the shape of a short kernel. The lowering knows no algorithm: it tries each form
// that a short kernel can take, and keeps one whose steps are those that the plan's cursor gives.
#pragma once

#include <array>
#include <optional>

#include "kernels/launch.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::kernels {

struct ShortPlan {
  Kernel kernel;  ///< not its general form
  std::array<ShortShape, kFewBindings> shapes;
};

/// For a job of `ranks` in one node, whose Endpoints are in `table` on the device. Empty if only
/// the interpreter can run the plan.
std::optional<ShortPlan> lower(const Plan& plan, std::span<const Rank> order_table, int ranks,
                               Endpoint* table);

}  // namespace lockstep::kernels
