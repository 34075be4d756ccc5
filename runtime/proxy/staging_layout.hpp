// Which memory stands behind each port of a plan whose FIFO leaves the host. The proxy allocates by
// this, and `lockstep budget` predicts by it.
//
// A kernel never touches the network. It hands its steps to the proxy, or takes them from it, in a
// *staging FIFO* of eight slots. What travels between two proxies is a *flow*. If each flow had a
// staging FIFO of full size at each end, a thousand peers would take gigabytes. So:
//
// - A collective whose steps to a peer are small uses a flow with narrower slots. Both ends see the
//   same steps, so they choose the same width without a word.
// - Messages to and from all but the first few peers go through *shared* staging FIFOs, one for
// each
//   thread block. A thread block takes its messages one after another, and the proxy walks the same
//   plan, so it knows whose each step is. Each end decides this alone.
//
// A collective cannot share: its plan is proved with eight slots for every peer. Nor can LL or
// LL128, whose flags count the steps of one pair of ranks.
#pragma once

#include <array>
#include <set>

#include "model/machine/cluster.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::runtime {

struct FlowId {
  FifoId fifo;
  std::uint8_t narrowing = 0;  ///< how many times its slots have been cut to a quarter

  friend auto operator<=>(const FlowId&, const FlowId&) = default;
};

struct StagingId {
  bool sends;
  int nic;
  int gpu;  ///< in whose memory it is best placed
  std::uint64_t slot_bytes;
  /// A staging FIFO has one of these: the flow that it is for, or its number among the shared ones.
  FlowId flow{};
  int shared = -1;

  friend auto operator<=>(const StagingId&, const StagingId&) = default;
};

struct StagedPort {
  std::uint32_t port;  ///< index into Plan::ports
  int thread_block;
  FlowId flow;
  StagingId staging;
};

/// One rank's. Its answers stay the same for as long as it lives.
class StagingLayout {
 public:
  /// In each direction, the peers whose messages get staging FIFOs of their own. That covers a
  /// pipeline's neighbours, whose steps then never wait for an invitation.
  static constexpr std::size_t kUnsharedPeers = 4;

  /// The topology must outlive it. Without `shares`, no staging FIFO is shared.
  StagingLayout(Rank self, const Topology& topology, bool shares)
      : self_(self), topology_(topology), cluster_(topology.machine(), 1), shares_(shares) {}

  const Cluster& cluster() const { return cluster_; }
  Crossing crossing_of(const FifoId& fifo) const;
  Bytes slot_of(const FlowId& flow) const;

  /// This rank's end of the flow, unless that goes through shared staging FIFOs.
  std::optional<StagingId> own_staging(const FlowId& flow);

  /// In the order of the plan's thread blocks.
  std::vector<StagedPort> ports_of(const Plan& plan);

 private:
  StagingId staging_for(const FlowId& flow) const;
  std::uint8_t narrowing_for(const FifoId& fifo, Bytes largest_step) const;

  Rank self_;
  const Topology& topology_;
  Cluster cluster_;
  bool shares_;
  std::array<std::set<Rank>, 2> unshared_peers_;  ///< that it receives from, and sends to
};

}  // namespace lockstep::runtime
