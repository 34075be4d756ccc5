// Double binary tree (Sanders, Speck and Träff, 2009), in the shape that NCCL and RCCL give it.
//
// A node's ranks form a *chain*. Its first rank, the *head*, joins a binary tree over the nodes.
// There are two such trees, in which a node that forwards in one is a leaf of the other, and they
// take alternate channels. Slices are reduced on their way *up* to the root, in one thread block,
// and copied on their way *down*, in another.
#include <algorithm>
#include <bit>

#include "model/algorithms/algorithm.hpp"

namespace lockstep {
namespace {

template <typename Member>
struct Family {
  std::optional<Member> parent;
  std::vector<Member> children;
};

/// Node 0 is the root. Any other node's height is the position of its lowest set bit.
Family<int> family_in_first_tree(int node, int nodes) {
  Family<int> family;
  const int low_bit = node == 0 ? static_cast<int>(std::bit_ceil<unsigned>(nodes)) : node & -node;
  if (node != 0) {
    const int above = (node - low_bit) | (2 * low_bit);
    family.parent = above < nodes ? above : node - low_bit;
    if (low_bit > 1) family.children.push_back(node - low_bit / 2);
  }
  int reach = low_bit / 2;
  while (node + reach >= nodes) reach /= 2;
  if (reach > 0) family.children.push_back(node + reach);
  return family;
}

/// The first tree mirrored or, for an odd number of nodes, shifted by one.
Family<int> family_in_second_tree(int node, int nodes) {
  const auto renumber = [&](int n, int shift) {
    return nodes % 2 == 0 ? nodes - 1 - n : (n + nodes + shift) % nodes;
  };
  Family<int> family = family_in_first_tree(renumber(node, -1), nodes);
  if (family.parent) family.parent = renumber(*family.parent, 1);
  for (int& child : family.children) child = renumber(child, 1);
  return family;
}

Family<Rank> family_of(const Channel& channel) {
  const Topology& topology = channel.topology;
  const int ring = channel.number % topology.rings();
  const int node = topology.place(channel.rank).node;
  const std::vector<Rank> chain = topology.chain(ring, node);
  const auto self = std::ranges::find(chain, channel.rank);

  Family<Rank> family;
  if (self + 1 != chain.end()) family.children.push_back(self[1]);
  if (self != chain.begin()) {
    family.parent = self[-1];
    return family;
  }
  const bool first_tree = (ring + channel.number / topology.rings()) % 2 == 0;
  const Family<int> nodes =
      (first_tree ? family_in_first_tree : family_in_second_tree)(node, topology.nodes());
  const auto head_of = [&](int other) { return topology.chain(ring, other).front(); };
  if (nodes.parent) family.parent = head_of(*nodes.parent);
  for (const int child : nodes.children) family.children.push_back(head_of(child));
  return family;
}

Division divide_for_tree(const Task& task) {
  const Topology& topology = task.topology;
  const auto levels = static_cast<int>(std::bit_width<unsigned>(topology.nodes() - 1));
  return {.block_per_rank = false,
          .thread_blocks_per_channel = 2,
          .channel_multiple = topology.rings() * (topology.nodes() > 1 ? 2 : 1),
          .pipeline_depth = 2 * (topology.ranks() / topology.nodes() - 1 + levels)};
}

void emit_tree(const Channel& channel, PlanBuilder& builder) {
  const Family<Rank> family = family_of(channel);
  Ports children;
  for (const Rank child : family.children) children.push_back(channel.fifo(child));
  const Ports up_from = children + Ports{channel.input()};
  const Ports down_to = children + Ports{channel.output()};

  channel.begin_thread_block(builder);
  if (!family.parent) return builder.add({up_from, down_to}, {.finishes = true});
  const Ports parent{channel.fifo(*family.parent)};
  builder.add({up_from, parent});
  channel.begin_thread_block(builder);
  builder.add({parent, down_to});
}

}  // namespace

const AlgorithmDefinition kTree{[](Collective c) { return c == Collective::allreduce; }, nullptr,
                                divide_for_tree, emit_tree};

}  // namespace lockstep
