// What the algorithms share that cross the network along rails. A *rail* is the ranks with one
// local index, one on each node, and a rank's *mates* are the others on its node.
//
// A job has as many rails as its smallest node has ranks. The further ranks of a larger node are
// *guests*: each belongs to a rail, whose rank on that node crosses the network for it.
#pragma once

#include "model/algorithms/algorithm.hpp"

namespace lockstep {

/// A step may have a port to and from each of them, and two more.
inline constexpr int kMaxRanksPerNode = (kMaxPorts - 2) / 2;

/// The most nodes that meet in one round of a logarithmic algorithm. A hop between nodes takes
/// about as long as the proxy needs for eight messages, so three messages in one round beat two
/// rounds of one. Many more would cost the larger calls, whose channels all share that proxy.
inline constexpr int kMaxRadix = 4;

/// The least radix that needs no more rounds for this many nodes than kMaxRadix does.
int radix_for(int nodes);

/// Why the job has no rails, if it has none.
std::optional<std::string> rails_obstacle(const Topology& topology);

/// An algorithm that names its peers by their rails and their distances is circulant if this holds.
bool keeps_to_rails(const Task& task);

/// One rank's view of the rails. In a job that has none, each rank counts as a node by itself.
class Rails {
 public:
  /// Guests that would share fewer rails than `fewest` count as a job that has none.
  Rails(const Topology& topology, Rank rank, int fewest = 1);

  int nodes() const { return flat_ ? topology_.ranks() : topology_.nodes(); }
  int node() const { return node_; }
  /// How many rails there are, and which is this rank's.
  int count() const { return count_; }
  int own() const { return local_ % count_; }
  bool is_guest() const { return local_ >= count_; }
  /// The most ranks that one node has on one rail, guests included.
  int most_per_node() const { return flat_ ? 1 : (topology_.most_members() - 1) / count_ + 1; }

  /// The rail's ranks and their guests.
  Order order(int rail) const { return flat_ ? topology_.ring(0) : topology_.rail(rail); }
  /// Where the rail's rank on `node` stands in that order. Its guests come just before it.
  int position(int rail, int node) const;
  Rank at(int rail, int node) const { return topology_.at(order(rail), position(rail, node)); }
  /// The rank `distance` nodes further along this rank's rail.
  Rank ahead(int distance) const { return at(own(), node_ + distance); }
  /// The rails for which a mate crosses the network, from the one after this rank's. A guest's
  /// own comes last.
  std::vector<int> others() const;
  /// All of this rank's mates, from the one after it.
  std::vector<Rank> mates() const;

 private:
  const Topology& topology_;
  bool flat_;
  int count_;
  int local_;
  int node_;
};

}  // namespace lockstep
