// A plan that is ready on a device, for the interpreter or for a short kernel.
#pragma once

#include <functional>

#include "kernels/launch.hpp"
#include "model/plan/lowering.hpp"

namespace lockstep::kernels {

/// What a rank keeps on its device for all of its plans.
struct PlanSetting {
  std::span<const Rank> order_table;  ///< on the host
  const Rank* device_order_table = nullptr;
  int ranks = 1;
  /// Where all Endpoints are, if short kernels may run. See place_in_table.
  Endpoint* endpoint_table = nullptr;
  std::byte* scratch = nullptr;  ///< on the device, with room for scratch_end(plan)
};

class DevicePlan {
 public:
  /// Copies bytes to the device, at a 64-byte boundary, and returns their address there.
  using Store = std::function<const std::byte*(std::span<const std::byte>)>;

  DevicePlan() = default;
  /// `endpoints` has the device's address of one for each of Plan::ports, and null for a buffer.
  /// A plan that can be lowered stores nothing.
  DevicePlan(const Plan& plan, std::span<Endpoint* const> endpoints, const PlanSetting& setting,
             const Store& store);

  /// Completes a launch that has its context, calls and bindings. It picks the kernel, and gives a
  /// thread block up to `threads` threads, in waves of `wave`.
  void complete(Launch& launch, int threads, int wave) const;

 private:
  int thread_blocks_ = 0;
  PlanImages images_;
  std::optional<ShortPlan> lowered_;
  Endpoint* endpoint_table_ = nullptr;
};

}  // namespace lockstep::kernels
