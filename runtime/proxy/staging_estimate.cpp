#include "runtime/proxy/staging_estimate.hpp"

#include <numeric>

#include "backend/net/page_budget.hpp"
#include "base/hash.hpp"
#include "model/fifo.hpp"

namespace lockstep::runtime {

Bytes NicDemand::bytes() const { return std::accumulate(slabs.begin(), slabs.end(), Bytes{}); }

std::uint64_t NicDemand::entries(Bytes page) const {
  std::uint64_t total = connections * net::kConnectionPageEntries;
  for (const Bytes slab : slabs) {
    total += net::page_entries({nullptr, slab, slab < net::kHugePage ? net::kSmallPage : page});
  }
  return total;
}

void StagingEstimate::add(const Plan& plan) {
  // An all-to-all has a FIFO for each peer, and the same ones at all sizes that fill its slots.
  std::uint64_t all = hash_of(plan.rank);
  for (const FifoUse& use : fifo_uses(plan)) {
    all = hash_of(all, use.fifo.sender, use.fifo.receiver, use.fifo.channel, use.fifo.protocol);
  }
  for (const Loop& loop : plan.loops)
    all = hash_of(all, least(loop.slice, loop.end - loop.begin).count);
  if (!seen_.insert(all).second) return;
  StagingLayout& layout =
      layouts_.try_emplace(plan.rank, plan.rank, topology_, shares_).first->second;
  for (const auto& [port, thread_block, flow, staging] : layout.ports_of(plan)) {
    Use& use = uses_[{staging.nic, plan.rank}];
    if (use.placed.insert(staging).second) use.pool.place(Bytes{staging.slot_bytes} * kFifoSlots);
    const Crossing via = layout.crossing_of(flow.fifo);
    use.connections.emplace(staging.sends ? flow.fifo.receiver : flow.fifo.sender, staging.sends,
                            staging.sends ? via.entry_nic : via.exit_nic);
  }
}

std::vector<NicDemand> StagingEstimate::demands() const {
  std::vector<NicDemand> demands(topology_.machine().nics.size());
  for (const auto& [owner, use] : uses_) {
    NicDemand& demand = demands[owner.first];
    demand.slabs.insert(demand.slabs.end(), use.pool.slabs().begin(), use.pool.slabs().end());
    demand.connections += use.connections.size();
  }
  return demands;
}

}  // namespace lockstep::runtime
