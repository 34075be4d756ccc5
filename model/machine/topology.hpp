// A job's ranks placed on a cluster of like nodes, and the orders in which algorithms visit them.
#pragma once

#include <span>
#include <vector>

#include "model/machine/machine.hpp"

namespace lockstep {

inline constexpr int kMaxRanks = 1 << 17;

struct Place {
  int node;
  int gpu;

  friend bool operator==(Place, Place) = default;
};

/// Places `ranks_per_node[n]` consecutive ranks on node n. A node with more ranks than GPUs has
/// its GPUs partitioned, and neighbouring ranks share one.
std::vector<Place> place_in_order(const Machine& machine, std::span<const int> ranks_per_node);

/// A sequence of ranks: a stretch of Topology::order_table().
struct Order {
  std::uint32_t first = 0;
  std::int32_t length = 0;
};

class Topology {
 public:
  /// Nodes are numbered from 0 without gaps. Throws BadInput if the job cannot run.
  Topology(Machine machine, std::vector<Place> places);
  Topology(const Machine& machine, int nodes, int ranks_per_node);

  const Machine& machine() const { return machine_; }
  const Capabilities& capabilities() const { return machine_.capabilities; }
  /// The same job, priced by other figures.
  Topology with(const Performance& performance) const {
    Topology other = *this;
    other.machine_.performance = performance;
    return other;
  }
  int ranks() const { return static_cast<int>(places_.size()); }
  int nodes() const { return static_cast<int>(members_.size()); }
  Place place(Rank rank) const { return places_[index(rank)]; }
  bool same_node(Rank a, Rank b) const { return place(a).node == place(b).node; }

  /// A node's ranks, by GPU.
  std::span<const Rank> members(int node) const { return members_[node]; }
  /// Where `rank` stands among its node's members.
  int local_index(Rank rank) const { return local_index_[index(rank)]; }
  /// The ranks of the node that has fewest, and of the one that has most.
  int fewest_members() const { return fewest_members_; }
  int most_members() const { return most_members_; }
  /// Whether all nodes have the same number of ranks.
  bool even() const { return fewest_members_ == most_members_; }
  /// Thread blocks that every rank can keep resident, given that ranks may share a GPU.
  int thread_block_budget() const { return thread_block_budget_; }

  /// The rings that together spread traffic evenly over the GPU links and NICs.
  int rings() const { return rings_; }
  /// How many of them, from the first, spare the busiest NIC most. On unequal nodes that may be
  /// fewer: eight rings through seven GPUs would be half as fast as seven. Trees take them all.
  int balanced_rings() const { return balanced_rings_; }
  Order ring(int ring) const;
  int position_in_ring(int ring, Rank rank) const;
  /// The node's ranks along the same links as `ring`, starting from the same GPU on every node.
  std::vector<Rank> chain(int ring, int node) const;
  /// The ranks with this local index, by node. There are as many rails as the smallest node has
  /// ranks. A larger node deals its further ranks to the rails, each just before the node's own.
  Order rail(int rail) const;

  /// The rank at `position`, which wraps in both directions.
  Rank at(Order order, int position) const;
  /// Every ring and rail: the one table that plans look ranks up in.
  std::span<const Rank> order_table() const { return order_table_; }

 private:
  void gather_members();
  void lay_rings();
  void lay_rails();
  bool runs_backwards(int node) const { return node % 2 == 1; }

  Machine machine_;
  std::vector<Place> places_;
  std::vector<std::vector<Rank>> members_;
  std::vector<int> local_index_;
  std::vector<Rank> order_table_;
  std::vector<int> ring_positions_;
  std::vector<int> first_position_;  ///< of each node's ranks, in any ring
  std::vector<Order> rails_;
  int rings_ = 0;
  int balanced_rings_ = 0;
  int thread_block_budget_ = 0;
  int fewest_members_ = kMaxRanks;
  int most_members_ = 0;
};

}  // namespace lockstep
