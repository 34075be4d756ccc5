// All of one rank's links, made when first needed, and the memory of their FIFOs.
#pragma once

#include "model/machine/cluster.hpp"
#include "runtime/common/arena.hpp"
#include "runtime/network/network.hpp"
#include "runtime/proxy/link.hpp"

namespace lockstep::runtime {

/// Not safe for several threads.
class Links {
 public:
  Links(Rank self, const Topology& topology, const Network& network, backend::Device& device,
        const tuner::Settings& settings, Log log);

  /// The link that carries this rank's end of a FIFO. Throws BadInput if the fabric has no way.
  LinkId link_of(const FifoId& fifo) const;
  Link& operator[](const LinkId& id) { return links_[id]; }
  Outflow& outflow(const FifoId& fifo);
  Inflow& inflow(const FifoId& fifo);

  auto begin() { return links_.begin(); }
  auto end() { return links_.end(); }

  /// For each of the job's NICs, whether this rank's traffic can go through it.
  std::vector<bool> nics_in_use() const;
  bool may_reach(int nic, int gpu) const;

 private:
  Crossing crossing_of(const FifoId& fifo) const;
  FifoMemory allocate(Protocol protocol, int nic, int gpu);
  StagingPool& pool(int nic, int gpu);
  backend::Device* open_neighbour(int gpu);

  Rank self_;
  const Topology& topology_;
  Cluster cluster_;
  const Network& network_;
  backend::Device& device_;
  const tuner::Settings& settings_;
  Log log_;

  std::map<int, std::shared_ptr<backend::Device>> neighbours_;  ///< by GPU, for PXN
  std::map<std::pair<int, int>, StagingPool> pools_;            ///< by NIC and GPU
  Arena counters_;
  std::map<LinkId, Link> links_;
};

}  // namespace lockstep::runtime
