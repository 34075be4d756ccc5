// A plan in the form that the interpreter reads: see PlanImages and PortRecord.
#pragma once

#include <span>
#include <vector>

#include "kernels/port_record.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::kernels {

struct PackedPlan {
  std::vector<std::byte> bytes;
  PlanImages layout;  ///< without its addresses
};

/// One record for each port of a thread block, in order. `endpoints` has the device's address of
/// one for each of Plan::ports, and null for a buffer.
std::vector<PortRecord> port_records(const Plan& plan, const ThreadBlock& thread_block,
                                     std::span<const Rank> order_table,
                                     std::span<Endpoint* const> endpoints,
                                     const std::byte* scratch = nullptr);

PackedPlan pack_plan(const Plan& plan, std::span<const Rank> order_table,
                     std::span<Endpoint* const> endpoints, const std::byte* scratch = nullptr);

}  // namespace lockstep::kernels
