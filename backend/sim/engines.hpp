// One-sided rounds in simulated time, by the rules of model/cost/engines.hpp. A GPU's copy engines
// are a limited resource, which the ranks that partition it share.
#pragma once

#include "backend/sim/simulator.hpp"
#include "model/algorithms/one_sided.hpp"

namespace lockstep::sim {

/// Every copy is a flow, so a job with more is refused with BadInput. Proxied ones run all at once.
inline constexpr std::uint64_t kMaxCopies = 1'000'000;
inline constexpr std::uint64_t kMaxProxiedTransfers = 16'384;

struct OneSidedJob {
  const Cluster& cluster;
  const Topology& topology;
  std::function<std::vector<one_sided::Round>(Rank)> rounds_of;
  std::vector<int> nodes;  ///< as CallOnCluster::nodes
  bool batched = true;     ///< if not, each copy is a batch of its own
};

/// Throws Failure if a wait never ends. The result's thread blocks are ranks, and its steps are
/// copies.
RunResult simulate_rounds(const OneSidedJob& job, const RunOptions& options = {});

}  // namespace lockstep::sim
