#include "model/machine/topology.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "model/fifo.hpp"
#include "model/machine/degraded.hpp"
#include "model/machine/tours.hpp"
#include "model/names.hpp"

namespace lockstep {
namespace {

/// Two thread blocks run a send beside a receive.
constexpr int kMinThreadBlocks = 2;

void check_job_size(std::int64_t ranks) {
  if (ranks < 1 || ranks > kMaxRanks) {
    throw BadInput("a job of {} ranks: the limits are 1 and {}", ranks, kMaxRanks);
  }
}

void check_fifo_sizes(const Capabilities& capabilities) {
  for (const Protocol protocol : every<Protocol>()) {
    const Bytes bytes = capabilities.fifo_bytes[protocol];
    if (slot_bytes(bytes) == 0_B || bytes > 1_GiB) {
      throw BadInput("the {} FIFO has {}: it must have from 2 KiB (8 slots of 256 B) to 1 GiB",
                     protocol, readable(bytes));
    }
  }
}

std::vector<int> even_layout(int nodes, int ranks_per_node) {
  if (nodes < 1) throw BadInput("a job needs at least one node, not {}", nodes);
  check_job_size(std::int64_t{nodes} * ranks_per_node);
  std::vector<int> layout(nodes, ranks_per_node);
  return layout;
}

/// The links among `gpus`, in units of their common width. With `via_network`, vertex 0 stands for
/// all other nodes: a ring may enter and leave by any GPU, and the GPUs should take turns.
LinkWidths link_graph(std::span<const GpuLink> links, const std::vector<int>& gpus,
                      bool via_network) {
  const std::size_t first = via_network ? 1 : 0;
  LinkWidths widths(first + gpus.size(), std::vector<int>(first + gpus.size()));
  int unit = 0;
  for (const GpuLink& link : links) unit = std::gcd(unit, link.width);
  for (const GpuLink& link : links) {
    const std::size_t from = first + (std::ranges::find(gpus, link.from) - gpus.begin());
    const std::size_t to = first + (std::ranges::find(gpus, link.to) - gpus.begin());
    if (std::max(from, to) < widths.size()) widths[from][to] += link.width / std::max(unit, 1);
  }
  for (std::size_t gpu = 1; via_network && gpu < widths.size(); ++gpu) {
    widths[0][gpu] = widths[gpu][0] = 1;
  }
  return widths;
}

/// The links of one node that rings should take.
std::vector<GpuLink> sound_links(const Machine& machine, int node) {
  std::vector<GpuLink> links = machine.links;
  std::erase_if(links, [&](GpuLink link) {
    return link_speed(machine, node, link.from, link.to) < kLeastUsefulSpeed;
  });
  return links;
}

/// The orders in which rings visit `gpus`. Where links give no tour, all orders are alike (a
/// switch) or the natural one is best (PCIe), and rings differ only in the GPU by which they enter
/// the node.
std::vector<std::vector<int>> gpu_orders(std::span<const GpuLink> links, std::vector<int> gpus,
                                         bool via_network) {
  std::vector<Tour> orders = balanced_tours(link_graph(links, gpus, via_network));
  for (Tour& order : orders) {
    if (via_network) order.erase(order.begin());
    for (int& vertex : order) vertex = gpus[via_network ? vertex - 1 : vertex];
  }
  std::ranges::sort(orders);
  if (!orders.empty()) return orders;
  for (std::size_t turn = 0; turn < (via_network ? gpus.size() : 1); ++turn) {
    orders.push_back(gpus);
    std::ranges::rotate(gpus, gpus.begin() + 1);
  }
  return orders;
}

/// The largest share of the first `rings` that enters or leaves a node by one GPU. A node with
/// fewer orders than that takes them again.
double busiest_share(const std::vector<std::vector<int>>& orders, int rings) {
  std::map<int, int> entering;
  std::map<int, int> leaving;
  int most = 0;
  for (int ring = 0; ring < rings; ++ring) {
    const std::vector<int>& order = orders[ring % orders.size()];
    most = std::max({most, ++entering[order.front()], ++leaving[order.back()]});
  }
  return static_cast<double>(most) / rings;
}

}  // namespace

std::vector<Place> place_in_order(const Machine& machine, std::span<const int> ranks_per_node) {
  check_job_size(std::accumulate(ranks_per_node.begin(), ranks_per_node.end(), std::int64_t{0}));
  const auto gpus = static_cast<int>(machine.gpus.size());
  std::vector<Place> places;
  for (int node = 0; node < std::ssize(ranks_per_node); ++node) {
    const int ranks = ranks_per_node[node];
    if (ranks < 1) throw BadInput("node {} has {} ranks: each needs at least one", node, ranks);
    for (int i = 0; i < ranks; ++i) places.push_back({node, ranks > gpus ? i * gpus / ranks : i});
  }
  return places;
}

Topology::Topology(Machine machine, std::vector<Place> places)
    : machine_(std::move(machine)), places_(std::move(places)) {
  check_job_size(std::ssize(places_));
  check_fifo_sizes(capabilities());
  gather_members();
  lay_rings();
  lay_rails();
}

Topology::Topology(const Machine& machine, int nodes, int ranks_per_node)
    : Topology(machine, place_in_order(machine, even_layout(nodes, ranks_per_node))) {}

void Topology::gather_members() {
  for (int rank = 0; rank < ranks(); ++rank) {
    const auto [node, gpu] = places_[rank];
    if (node < 0 || node >= ranks() || gpu < 0 || gpu >= std::ssize(machine_.gpus)) {
      throw BadInput("rank {} is placed on GPU {} of node {}, which '{}' does not have", rank, gpu,
                     node, machine_.name);
    }
    members_.resize(std::max(nodes(), node + 1));
    members_[node].push_back(Rank{rank});
  }

  local_index_.resize(places_.size());
  int most_sharing = 1;
  for (int node = 0; node < nodes(); ++node) {
    std::vector<Rank>& members = members_[node];
    if (members.empty()) throw BadInput("node {} has no ranks", node);
    fewest_members_ = std::min(fewest_members_, static_cast<int>(members.size()));
    most_members_ = std::max(most_members_, static_cast<int>(members.size()));
    std::ranges::sort(members, {}, [&](Rank rank) { return std::pair(place(rank).gpu, rank); });
    std::vector<int> sharing(machine_.gpus.size());
    for (int local = 0; const Rank rank : members) {
      local_index_[index(rank)] = local++;
      most_sharing = std::max(most_sharing, ++sharing[place(rank).gpu]);
    }
  }

  thread_block_budget_ = capabilities().max_thread_blocks / most_sharing;
  if (thread_block_budget_ < kMinThreadBlocks) {
    throw BadInput("{} ranks share a GPU that runs {} thread blocks at once, and each needs {}",
                   most_sharing, capabilities().max_thread_blocks, kMinThreadBlocks);
  }
}

// A ring runs backwards through every other node. It then enters a node by the GPU at which it
// left the one before, and so stays on one rail. A node that has lost a link has room for fewer
// rings, and the job takes no more, since two of them would have to share that node's links.
void Topology::lay_rings() {
  using Orders = std::vector<std::vector<int>>;
  constexpr int kAnySoundNode = -1;
  std::map<std::pair<int, std::vector<int>>, Orders> known_orders;  // by node and GPUs
  std::set<int> degraded;
  for (const DegradedPart& part : machine_.degraded) {
    if (!part.nic && part.speed < kLeastUsefulSpeed) degraded.insert(part.node);
  }
  int room = kMaxChannels;
  std::vector<const Orders*> node_orders;
  for (int position = 0; const auto& members : members_) {
    std::vector<int> gpus;
    for (const Rank rank : members) {
      if (gpus.empty() || gpus.back() != place(rank).gpu) gpus.push_back(place(rank).gpu);
    }
    const int node = place(members.front()).node;
    Orders& orders = known_orders[{degraded.contains(node) ? node : kAnySoundNode, gpus}];
    if (orders.empty()) orders = gpu_orders(sound_links(machine_, node), gpus, nodes() > 1);
    if (degraded.contains(node) && gpus.size() == machine_.gpus.size()) {
      room = std::min(room, static_cast<int>(orders.size()));
    }
    node_orders.push_back(&orders);
    rings_ = std::max(rings_, static_cast<int>(orders.size()));
    first_position_.push_back(position);
    position += static_cast<int>(members.size());
  }

  rings_ = std::min(rings_, room);
  const auto nic_load = [&](int rings) {
    double load = 0;
    for (const auto& [kind, orders] : known_orders)
      load = std::max(load, busiest_share(orders, rings));
    return load;
  };
  balanced_rings_ = rings_;
  const bool may_double_up = !even() && machine_.nics.size() >= machine_.gpus.size();
  for (int fewer = rings_ - 1; may_double_up && fewer > 0; --fewer) {
    if (nic_load(fewer) < nic_load(balanced_rings_)) balanced_rings_ = fewer;
  }
  for (int ring = 0; ring < rings_; ++ring) {
    for (int node = 0; node < nodes(); ++node) {
      for (const int gpu : (*node_orders[node])[ring % node_orders[node]->size()]) {
        std::ranges::copy_if(members_[node], std::back_inserter(order_table_),
                             [&](Rank rank) { return place(rank).gpu == gpu; });
      }
      if (runs_backwards(node)) {
        std::reverse(order_table_.end() - std::ssize(members_[node]), order_table_.end());
      }
    }
  }

  ring_positions_.resize(order_table_.size());
  for (int entry = 0; entry < std::ssize(order_table_); ++entry) {
    const int position = entry % ranks();
    ring_positions_[entry - position + index(order_table_[entry])] = position;
  }
}

void Topology::lay_rails() {
  for (int rail = 0; rail < fewest_members_; ++rail) {
    const std::size_t first = order_table_.size();
    for (const auto& members : members_) {
      for (auto local = std::ssize(members) - 1; local >= 0; --local) {
        if (local % fewest_members_ == rail) order_table_.push_back(members[local]);
      }
    }
    rails_.push_back({static_cast<std::uint32_t>(first),
                      static_cast<std::int32_t>(order_table_.size() - first)});
  }
}

Order Topology::ring(int ring) const {
  return {static_cast<std::uint32_t>(ring * ranks()), ranks()};
}

int Topology::position_in_ring(int ring, Rank rank) const {
  return ring_positions_[ring * ranks() + index(rank)];
}

std::vector<Rank> Topology::chain(int ring, int node) const {
  const auto first = order_table_.begin() + this->ring(ring).first + first_position_[node];
  std::vector<Rank> chain(first, first + std::ssize(members_[node]));
  if (runs_backwards(node)) std::ranges::reverse(chain);
  return chain;
}

Order Topology::rail(int rail) const { return rails_[rail]; }

Rank Topology::at(Order order, int position) const {
  return order_table_[order.first + (position % order.length + order.length) % order.length];
}

}  // namespace lockstep
