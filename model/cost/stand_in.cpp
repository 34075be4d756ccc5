#include "model/cost/stand_in.hpp"

#include "model/algorithms/planner.hpp"

namespace lockstep::cost {
namespace {

constexpr int kRanksOfStandIn = 4096;

}  // namespace

Topology first_nodes_of(const Topology& topology, int nodes) {
  std::vector<Place> places;
  for (int node = 0; node < nodes; ++node) {
    for (const Rank rank : topology.members(node)) places.push_back(topology.place(rank));
  }
  return {topology.machine(), std::move(places)};
}

std::optional<StandIn> stand_in_for(const Topology& topology, const Call& call, Choice choice) {
  if (traits_of(choice.algorithm).on_engines) return std::nullopt;
  const bool grows = is_point_to_point(call.collective)
                         ? call.collective == Collective::alltoallv && call.sends.size() > 1
                         : call.collective == Collective::alltoall ||
                               traits_of(choice.algorithm).reaches_all_ranks;
  const int nodes = kRanksOfStandIn / (topology.ranks() / topology.nodes());
  if (!grows || nodes < 2 || nodes >= topology.nodes() || !topology.even() ||
      !topology.machine().degraded.empty()) {
    return std::nullopt;
  }
  StandIn fewer{first_nodes_of(topology, nodes), call};
  fewer.call.root = Rank{topology.local_index(call.root)};
  const int ranks = fewer.topology.ranks();
  if (choice.variant == Variant::twoshot)
    fewer.call.count = (call.count + topology.ranks() - 1) / topology.ranks() * ranks;
  if (call.collective == Collective::alltoallv) {
    const Bytes share = std::max(nominal_bytes(call, topology.ranks()) / topology.ranks(), 1_B);
    fewer.call = benchmark_call(call.collective, share * ranks, DataType::uint8, ranks, Rank{0});
  }
  return fewer;
}

}  // namespace lockstep::cost
