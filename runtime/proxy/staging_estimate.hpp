// The page-table entries that a node's staging pools will take, worked out from plans alone.
#pragma once

#include <map>
#include <set>

#include "backend/net/pool_layout.hpp"
#include "runtime/proxy/staging_layout.hpp"

namespace lockstep::runtime {

/// What one communicator registers with one NIC.
struct NicDemand {
  std::vector<Bytes> slabs;
  std::uint64_t connections = 0;

  Bytes bytes() const;
  std::uint64_t entries(Bytes page) const;
};

/// Lays out FIFOs as the proxy does when all staging is in host memory, which is the worst case.
class StagingEstimate {
 public:
  /// The topology must outlive it. `shares` is NCCL_NET_SHARED_BUFFERS.
  explicit StagingEstimate(const Topology& topology, bool shares = true)
      : topology_(topology), shares_(shares) {}

  /// Takes the plans of one node's ranks, each rank's in the order in which it first runs them.
  void add(const Plan& plan);

  /// One for each of the machine's NICs.
  std::vector<NicDemand> demands() const;

 private:
  struct Use {
    net::PoolLayout pool;
    std::set<StagingId> placed;
    std::set<std::tuple<Rank, bool, int>> connections;  ///< peer, direction and the peer's NIC
  };

  const Topology& topology_;
  bool shares_;
  std::set<std::uint64_t> seen_;  ///< hashes of the plans' FIFOs and sizes of step
  std::map<Rank, StagingLayout> layouts_;
  std::map<std::pair<int, Rank>, Use> uses_;  ///< by NIC and rank
};

}  // namespace lockstep::runtime
