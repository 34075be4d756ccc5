// All of one rank's links, made when first needed, and the memory of their FIFOs.
#pragma once

#include "runtime/common/arena.hpp"
#include "runtime/network/network.hpp"
#include "runtime/proxy/link.hpp"

namespace lockstep::runtime {

/// Not safe for several threads.
class Links {
 public:
  Links(Rank self, const Topology& topology, const Network& network, Bond& bond,
        backend::Device& device, const tuner::Settings& settings, Log log);

  /// The link that carries this rank's end of a FIFO.
  LinkId link_of(const FifoId& fifo) const;
  Link& operator[](const LinkId& id) { return links_[id]; }
  Outflow& outflow(const FlowId& flow);
  Inflow& inflow(const FlowId& flow);
  StagingFifo& staging(const StagingId& id);
  std::vector<StagedPort> ports_of(const Plan& plan) { return layout_.ports_of(plan); }

  auto begin() { return links_.begin(); }
  auto end() { return links_.end(); }

  /// For each of the job's NICs, whether this rank's traffic can go through it.
  const std::vector<bool>& nics_in_use() const { return nics_in_use_; }
  bool may_reach(int nic, int gpu) const;

 private:
  std::vector<bool> find_nics_in_use() const;
  FifoMemory allocate(const StagingId& id);
  StagingPool& pool(int nic, int gpu);
  backend::Device* open_neighbour(int gpu);

  Rank self_;
  const Topology& topology_;
  StagingLayout layout_;
  std::vector<bool> nics_in_use_ = find_nics_in_use();
  const Network& network_;
  Bond& bond_;
  backend::Device& device_;
  const tuner::Settings& settings_;
  Log log_;

  std::map<int, std::shared_ptr<backend::Device>> neighbours_;  ///< by GPU, for PXN
  std::map<std::pair<int, int>, StagingPool> pools_;            ///< by NIC and GPU
  Arena counters_;
  std::map<StagingId, StagingFifo> staging_;
  std::map<LinkId, Link> links_;
};

}  // namespace lockstep::runtime
