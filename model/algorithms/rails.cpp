#include "model/algorithms/rails.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep {
namespace {

int rounds_with(int radix, int nodes) {
  int rounds = 0;
  for (int reach = 1; reach < nodes; reach *= radix) ++rounds;
  return rounds;
}

bool has_rails(const Topology& topology) {
  return topology.nodes() > 1 && topology.most_members() <= kMaxRanksPerNode;
}

}  // namespace

int radix_for(int nodes) {
  int radix = 2;
  while (rounds_with(radix, nodes) > rounds_with(kMaxRadix, nodes)) ++radix;
  return radix;
}

std::optional<std::string> rails_obstacle(const Topology& topology) {
  if (has_rails(topology)) return std::nullopt;
  if (topology.nodes() < 2) return "needs at least two nodes";
  return fmt::format("takes at most {} ranks on a node", kMaxRanksPerNode);
}

bool keeps_to_rails(const Task& task) { return has_rails(task.topology) && task.topology.even(); }

Rails::Rails(const Topology& topology, Rank rank, int fewest)
    : topology_(topology),
      flat_(!has_rails(topology) || (!topology.even() && topology.fewest_members() < fewest)),
      count_(flat_ ? 1 : topology.fewest_members()),
      local_(flat_ ? 0 : topology.local_index(rank)),
      node_(flat_ ? topology.position_in_ring(0, rank) : topology.place(rank).node) {}

int Rails::position(int rail, int node) const {
  node = (node % nodes() + nodes()) % nodes();
  const Order whole = order(rail);
  if (whole.length == nodes()) return node;
  const auto ranks = topology_.order_table().subspan(whole.first, whole.length);
  const auto node_of = [&](Rank rank) { return topology_.place(rank).node; };
  return static_cast<int>(std::ranges::upper_bound(ranks, node, {}, node_of) - ranks.begin()) - 1;
}

std::vector<int> Rails::others() const {
  std::vector<int> rails;
  for (int i = 1; i < count_; ++i) rails.push_back((own() + i) % count_);
  if (is_guest()) rails.push_back(own());
  return rails;
}

std::vector<Rank> Rails::mates() const {
  if (flat_) return {};
  const std::span<const Rank> members = topology_.members(node_);
  std::vector<Rank> mates(members.begin() + local_ + 1, members.end());
  mates.insert(mates.end(), members.begin(), members.begin() + local_);
  return mates;
}

}  // namespace lockstep
