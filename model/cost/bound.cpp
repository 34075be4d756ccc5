#include "model/cost/bound.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "model/machine/cluster.hpp"

namespace lockstep {
namespace {

/// A node with more GPUs has only each one alone tried.
constexpr std::size_t kMostGpusInSubsets = 8;
/// Nodes differ only in their ranks and their faults, so a large job has only its first ones tried.
constexpr int kMostNodesCut = 64;

class Cuts {
 public:
  Cuts(const Topology& topology, const Call& call)
      : topology_(topology),
        call_(call),
        cluster_(topology.machine(), topology.nodes()),
        size_(static_cast<double>(nominal_bytes(call, topology.ranks()).count)) {}

  BandwidthBound tightest() && {
    const int root_node = topology_.place(call_.root).node;
    cut_inside(root_node);
    for (int ahead = 0; ahead < std::min(topology_.nodes(), kMostNodesCut); ++ahead)
      cut_round((root_node + ahead) % topology_.nodes());
    return bound_;
  }

 private:
  using Direction = Cluster::Direction;

  /// The share of the call's size that must leave a set of `inside` ranks, or enter it.
  double share_crossing(int inside, bool holds_root, Direction direction) const {
    const double senders = direction == Cluster::out ? inside : topology_.ranks() - inside;
    const double receivers = topology_.ranks() - senders;
    const bool root_sends = holds_root == (direction == Cluster::out);
    if (senders == 0 || receivers == 0) return 0;
    switch (call_.collective) {
      case Collective::allgather: return senders / topology_.ranks();
      case Collective::reducescatter: return receivers / topology_.ranks();
      case Collective::alltoall: return senders * receivers / topology_.ranks();
      // The benchmark's smallest messages have half of the even share.
      case Collective::alltoallv:
        return std::max(senders * receivers / topology_.ranks() / 2,
                        inside == 1 ? 1 - 1.5 / topology_.ranks() : 0);
      case Collective::broadcast: return root_sends ? 1 : 0;
      case Collective::reduce: return root_sends ? 0 : 1;
      case Collective::scatter: return root_sends ? receivers / topology_.ranks() : 0;
      case Collective::gather: return root_sends ? 0 : senders / topology_.ranks();
      default: return 1;
    }
  }

  void raise(double share, double bytes_per_s, const std::string& cut) {
    const Time time = std::chrono::duration<double>(share * size_ / bytes_per_s);
    if (bytes_per_s > 0 && time > bound_.time * (1 + 1e-9)) bound_ = {time, cut};
  }

  /// Among n parties an all-reduce needs 2 (n - 1) sends of each byte (Patarasuk and Yuan, 2009),
  /// and none of them has more than `bytes_per_s`.
  void raise_for_allreduce(std::size_t parties, double bytes_per_s, const std::string& cut) {
    if (call_.collective == Collective::allreduce)
      raise(2 - 2 / static_cast<double>(parties), bytes_per_s, cut);
  }

  double nic_rate(int node, Direction direction) const {
    double nics = 0;
    for (int nic = 0; nic < std::ssize(topology_.machine().nics); ++nic)
      nics += cluster_.rate(cluster_.nic({node, nic}, direction)).bytes_per_s;
    return nics;
  }

  void cut_round(int node) {
    const auto inside = static_cast<int>(topology_.members(node).size());
    for (const Direction direction : {Cluster::out, Cluster::in}) {
      raise(share_crossing(inside, topology_.place(call_.root).node == node, direction),
            nic_rate(node, direction), fmt::format("the NICs of node {}", node));
    }
    if (node == 0)
      raise_for_allreduce(topology_.nodes(), nic_rate(node, Cluster::out), "the NICs of all nodes");
  }

  /// The links between GPUs, and PCIe links, that a route crosses, in order.
  std::vector<Resource> links_on(Place from, Place to) const {
    const Route route = cluster_.route(from, to);
    std::vector<Resource> links;
    std::ranges::copy_if(route.resources(), std::back_inserter(links), [&](Resource each) {
      return cluster_.kind(each) == ResourceKind::gpu_link ||
             cluster_.kind(each) == ResourceKind::pcie;
    });
    return links;
  }

  /// The rate of the links by which the job's routes leave or enter these GPUs of the node.
  double link_rate(const std::vector<Place>& set, const std::vector<Place>& all,
                   Direction direction) const {
    std::set<Resource> inside;
    for (const Place from : set) {
      for (const Place to : set) {
        if (const auto direct = links_on(from, to); direct.size() == 1) inside.insert(direct[0]);
      }
    }
    std::set<Resource> links;
    for (const Place own : set) {
      for (const Place other : all) {
        if (std::ranges::count(set, other) > 0) continue;
        const bool out = direction == Cluster::out;
        std::vector<Resource> crossed = out ? links_on(own, other) : links_on(other, own);
        std::erase_if(crossed, [&](Resource link) { return inside.contains(link); });
        if (!crossed.empty()) links.insert(out ? crossed.front() : crossed.back());
      }
    }
    double sum = 0;
    for (const Resource link : links) sum += cluster_.rate(link).bytes_per_s;
    return sum;
  }

  void cut_inside(int node) {
    std::map<int, int> ranks_on;
    for (const Rank rank : topology_.members(node)) ++ranks_on[topology_.place(rank).gpu];
    std::vector<Place> own;
    own.reserve(ranks_on.size());
    for (const auto& [gpu, ranks] : ranks_on) own.push_back({node, gpu});
    std::vector<Place> all = own;
    for (int gpu = 0; topology_.nodes() > 1 && gpu < std::ssize(topology_.machine().gpus); ++gpu)
      all.push_back({(node + 1) % topology_.nodes(), gpu});

    double widest = 0;
    for (const std::vector<Place>& set : subsets_of(own)) {
      int inside = 0;
      std::vector<int> gpus;
      for (const Place place : set) inside += ranks_on[gpus.emplace_back(place.gpu)];
      const bool holds_root = std::ranges::count(set, topology_.place(call_.root)) > 0;
      for (const Direction direction : {Cluster::out, Cluster::in}) {
        const double rate = link_rate(set, all, direction);
        if (set.size() == 1) widest = std::max(widest, rate);
        raise(share_crossing(inside, holds_root, direction), rate,
              fmt::format("the links {} GPU{} {} of node {}",
                          direction == Cluster::out ? "out of" : "into", set.size() > 1 ? "s" : "",
                          fmt::join(gpus, " "), node));
      }
    }
    if (topology_.even())
      raise_for_allreduce(own.size() * topology_.nodes(), widest, "the links of all GPUs");
  }

  static std::vector<std::vector<Place>> subsets_of(const std::vector<Place>& gpus) {
    std::vector<std::vector<Place>> sets;
    for (const Place gpu : gpus) {
      const std::size_t without = gpus.size() <= kMostGpusInSubsets ? sets.size() : 0;
      sets.push_back({gpu});
      for (std::size_t i = 0; i < without; ++i)
        sets.emplace_back(std::vector(sets[i])).push_back(gpu);
    }
    return sets;
  }

  const Topology& topology_;
  const Call& call_;
  Cluster cluster_;
  double size_;
  BandwidthBound bound_;
};

}  // namespace

BandwidthBound bandwidth_bound(const Topology& topology, const Call& call) {
  return Cuts(topology, call).tightest();
}

}  // namespace lockstep
