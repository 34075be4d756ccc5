#include "model/algorithms/rails.hpp"

#include <fmt/core.h>

namespace lockstep {
namespace {

int rounds_with(int radix, int nodes) {
  int rounds = 0;
  for (int reach = 1; reach < nodes; reach *= radix) ++rounds;
  return rounds;
}

bool has_rails(const Topology& topology) {
  return topology.nodes() > 1 && topology.even() &&
         topology.ranks() / topology.nodes() <= kMaxRanksPerNode;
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
  if (!topology.even()) return "needs the same number of ranks on every node";
  return fmt::format("takes at most {} ranks on a node", kMaxRanksPerNode);
}

bool keeps_to_rails(const Task& task) { return has_rails(task.topology); }

Rails::Rails(const Topology& topology, Rank rank)
    : topology_(topology),
      flat_(!has_rails(topology)),
      count_(flat_ ? 1 : topology.ranks() / topology.nodes()),
      local_(flat_ ? 0 : topology.local_index(rank)),
      node_(flat_ ? topology.position_in_ring(0, rank) : topology.place(rank).node) {}

std::vector<int> Rails::others() const {
  std::vector<int> rails;
  for (int i = 1; i < count_; ++i) rails.push_back((local_ + i) % count_);
  return rails;
}

}  // namespace lockstep
