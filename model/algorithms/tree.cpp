// Double binary tree (Sanders, Speck and Träff, 2009), in the shape that NCCL and RCCL give it.
//
// A node's ranks form a *chain*. Its first rank, the *head*, joins a binary tree over the nodes.
// There are two such trees, in which a node that forwards in one is a leaf of the other, and they
// take alternate channels. Slices are reduced on their way *up* to the root, in one thread block,
// and copied on their way *down*, in another.
//
// A broadcast only goes down, and a reduce only up. Their trees hang from the call's root, and a
// head reaches the ranks of its node in one hop rather than along a chain. Each channel has its
// heads on another rail. A call on one channel is small, so it takes one *bushy* tree, which has
// half the levels.
#include <algorithm>
#include <bit>

#include "model/algorithms/rails.hpp"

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

/// Member 0 is the root, and each level is filled in order.
Family<int> family_in_heap(int member, int members, int fan) {
  Family<int> family;
  if (member > 0) family.parent = (member - 1) / fan;
  for (int child = member * fan + 1; child <= (member + 1) * fan && child < members; ++child)
    family.children.push_back(child);
  return family;
}

/// Node 0 holds the call's root. It stands above one of the two trees over the other nodes, so it
/// sends or receives each byte once.
Family<int> family_under_root(int node, int nodes, bool first_tree) {
  const int others = nodes - 1;
  if (node == 0) {
    if (others == 0) return {};
    return {.children = {first_tree ? 1 : others % 2 == 0 ? others : 1 + 1 % others}};
  }
  Family<int> family =
      (first_tree ? family_in_first_tree : family_in_second_tree)(node - 1, others);
  family.parent = family.parent.value_or(-1) + 1;
  for (int& child : family.children) ++child;
  return family;
}

Family<Rank> rooted_family_of(const Channel& channel) {
  const Topology& topology = channel.topology;
  const Rank root = channel.call.root;
  const int root_node = topology.place(root).node;
  const int nodes = topology.nodes();
  // Nodes are counted from the root's, and a node's ranks from its head.
  const auto rank_at = [&](int node, int member) {
    const std::span<const Rank> members = topology.members((root_node + node) % nodes);
    return members[(topology.local_index(root) + channel.number + member) % members.size()];
  };
  const int node = (topology.place(channel.rank).node - root_node + nodes) % nodes;
  const Rank head = rank_at(node, 0);
  if (channel.rank == root && head != root) return {.children = {head}};

  std::vector<Rank> members;
  for (int i = 0; i < std::ssize(topology.members(topology.place(head).node)); ++i) {
    if (i == 0 || rank_at(node, i) != root) members.push_back(rank_at(node, i));
  }
  const auto self = static_cast<int>(std::ranges::find(members, channel.rank) - members.begin());
  const Family<int> inside = family_in_heap(self, static_cast<int>(members.size()), kMaxPorts / 2);

  Family<Rank> family;
  if (inside.parent) {
    family.parent = members[*inside.parent];
  } else {
    const auto rails = static_cast<int>(topology.members(root_node).size());
    const bool first_tree = (channel.number % rails + channel.number / rails) % 2 == 0;
    const Family<int> between = channel.channels == 1 ? family_in_heap(node, nodes, kMaxRadix)
                                                      : family_under_root(node, nodes, first_tree);
    if (channel.rank != root) family.parent = between.parent ? rank_at(*between.parent, 0) : root;
    for (const int child : between.children) family.children.push_back(rank_at(child, 0));
  }
  for (const int child : inside.children) family.children.push_back(members[child]);
  return family;
}

Ports fifos_with(const Channel& channel, const std::vector<Rank>& peers) {
  Ports fifos;
  for (const Rank peer : peers) fifos.push_back(channel.fifo(peer));
  return fifos;
}

void emit_rooted_tree(const Channel& channel, PlanBuilder& builder) {
  const Family<Rank> family = rooted_family_of(channel);
  const Ports children = fifos_with(channel, family.children);
  const bool down = channel.call.collective == Collective::broadcast;
  const Port own = down ? channel.input() : channel.output();
  const Ports above{family.parent ? channel.fifo(*family.parent) : own};
  channel.begin_thread_block(builder);
  if (down) return builder.add({above, children + Ports{channel.output()}});
  builder.add({children + Ports{channel.input()}, above}, {.finishes = !family.parent});
}

bool tree_supports(Collective c) {
  return c == Collective::allreduce || c == Collective::broadcast || c == Collective::reduce;
}

Division divide_for_tree(const Task& task) {
  const Topology& topology = task.topology;
  const auto levels = static_cast<int>(std::bit_width<unsigned>(topology.nodes() - 1));
  if (has_root(task.call.collective)) {
    const auto rails = std::ssize(topology.members(topology.place(task.call.root).node));
    return {.channel_multiple = static_cast<int>(rails) * (topology.nodes() > 2 ? 2 : 1),
            .pipeline_depth = levels + 2};
  }
  return {.blocks = 1,
          .thread_blocks_per_channel = 2,
          .channel_multiple = topology.rings() * (topology.nodes() > 1 ? 2 : 1),
          .pipeline_depth = 2 * (topology.ranks() / topology.nodes() - 1 + levels)};
}

void emit_tree(const Channel& channel, PlanBuilder& builder) {
  if (has_root(channel.call.collective)) return emit_rooted_tree(channel, builder);
  const Family<Rank> family = family_of(channel);
  const Ports children = fifos_with(channel, family.children);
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

const AlgorithmDefinition kTree{tree_supports,
                                nullptr,
                                divide_for_tree,
                                emit_tree,
                                {.follows_chains = true, .is_logarithmic = true}};

}  // namespace lockstep
