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
  const std::vector<FifoUse> uses = fifo_uses(plan);
  // An all-to-all has a FIFO for each peer, and the same ones at most sizes.
  std::uint64_t all = hash_of(plan.rank);
  for (const FifoUse& use : uses) {
    all = hash_of(all, use.fifo.sender, use.fifo.receiver, use.fifo.channel, use.fifo.protocol);
  }
  if (!seen_.insert(all).second) return;
  for (const auto& [fifo, sends, thread_block, port] : uses) {
    if (topology_.same_node(fifo.sender, fifo.receiver) || !placed_.insert(fifo).second) continue;
    const Crossing via = cluster_.crossing(topology_.place(fifo.sender).gpu,
                                           topology_.place(fifo.receiver).gpu, fifo.channel);
    Share& share = shares_[{sends ? via.exit_nic : via.entry_nic, plan.rank}];
    share.pool.place(slot_bytes(topology_.capabilities().fifo_bytes[fifo.protocol]) * kFifoSlots);
    share.connections.emplace(sends ? fifo.receiver : fifo.sender, sends,
                              sends ? via.entry_nic : via.exit_nic);
  }
}

std::vector<NicDemand> StagingEstimate::demands() const {
  std::vector<NicDemand> demands(topology_.machine().nics.size());
  for (const auto& [owner, share] : shares_) {
    NicDemand& demand = demands[owner.first];
    demand.slabs.insert(demand.slabs.end(), share.pool.slabs().begin(), share.pool.slabs().end());
    demand.connections += share.connections.size();
  }
  return demands;
}

}  // namespace lockstep::runtime
