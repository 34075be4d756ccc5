// Like nodes on a fabric: the resources that transfers share, and the route that each one takes.
// The simulator and the cost model both price these routes.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "model/machine/topology.hpp"
#include "model/names.hpp"

namespace lockstep {

enum class ResourceKind : std::uint8_t {
  memory,    ///< of one GPU
  gpu_link,  ///< one direction between two GPUs, or of a GPU's port on the switch
  duplex,    ///< both directions of a GPU link, where they cannot both run at the full rate
  pcie,      ///< one direction of a GPU's PCIe link
  nic,       ///< one direction
  uplink,    ///< one direction between a leaf and a spine
  core,      ///< one direction between a spine and the third tier
};

/// Numbered from 0 to Cluster::resources().
enum class Resource : std::int32_t {};

constexpr int index(Resource resource) { return static_cast<int>(resource); }

/// Which of a protocol's HopPerformance applies. Between ranks on one GPU it is `gpu_link`.
enum class Hop : std::uint8_t { gpu_link, pcie, network };

class Route {
 public:
  Hop hop = Hop::gpu_link;
  Time switching{};  ///< latency of the switches after the first

  /// Every byte crosses each of these.
  std::span<const Resource> resources() const { return {resources_.data(), size_}; }
  void add(Resource resource) { resources_.at(size_++) = resource; }

 private:
  std::array<Resource, 14> resources_{};
  std::size_t size_ = 0;
};

struct NicPlace {
  int node;
  int nic;
};

/// How data leaves one node and enters another. The proxy follows it too.
struct Crossing {
  int exit_gpu;  ///< the sender's, unless another forwards for it
  int exit_nic;
  int entry_nic;
};

/// Deals channels to NICs: take this modulo their number. It counts up by one from a channel to the
/// next, and also from one channel of a ring to that ring's next, so both kinds of load are spread.
int nic_turn(const Machine& machine, int from_gpu, int to_gpu, int channel);

/// 0 under one PCIe switch, 1 under one CPU, and 2 otherwise.
int pcie_distance(const Attachment& a, const Attachment& b);

/// Of the NICs to which the GPU has the most bandwidth, those at the least distance, whichever
/// other GPUs they are as near to. So a slow front-end NIC is passed over, however near it is.
std::vector<int> nics_nearest(const Machine& machine, const Attachment& gpu);

/// Building one takes time in proportion to the nodes only if they are scattered.
class Cluster {
 public:
  /// Throws BadInput if the fabric's figures make no sense.
  Cluster(Machine machine, int nodes);

  const Machine& machine() const { return machine_; }
  int nodes() const { return nodes_; }

  int resources() const { return core_.first + core_.count(); }
  int resources_per_node() const { return static_cast<int>(parts_.size()); }
  ResourceKind kind(Resource resource) const;
  Rate rate(Resource resource) const;
  /// The share of that rate which the resource is known to have: 1 unless it is degraded.
  double speed(Resource resource) const;
  /// The same resource on node 0, or nothing if it belongs to the fabric.
  std::optional<Resource> on_first_node(Resource resource) const;
  /// "node 3 NIC 2 out", "node 0 xGMI 1>4".
  std::string name(Resource resource) const;

  /// Inside a node: the direct link, else through one other GPU, else PCIe. Between nodes: the
  /// nearest NICs, of which `channel` picks one if a GPU has several to itself. On a rail-only
  /// fabric, data for another rail first goes to the local GPU on that rail (PXN), or without
  /// PXN over PCIe to that rail's NIC. Routes go round links that are known to be dead, and a
  /// degraded NIC keeps only its share of the channels.
  /// Throws BadInput between nodes that have no NIC.
  Route route(Place from, Place to, int channel = 0, int queue_pair = 0) const;
  /// From NIC to NIC, which may be the same. Throws BadInput if the fabric does not join them.
  Route route(NicPlace from, NicPlace to) const;

  /// Whether it lies between two switches, where a connection's queue pairs may part.
  bool in_fabric(Resource resource) const { return index(resource) >= uplinks_.first; }
  /// The paths over which a connection is spread.
  int paths() const { return uplinks_.links > 1 ? machine_.fabric.queue_pairs : 1; }
  int leaves() const { return uplinks_.switches; }
  int uplinks_per_leaf() const { return uplinks_.links; }
  /// From now on, ECMP draws paths from the other uplinks, as long as any joins the two leaves.
  void route_around(int leaf, int uplink) { avoided_.emplace(leaf, uplink); }

  int nearest_nic(int gpu, int channel = 0) const;
  Crossing crossing(Place from, Place to, int channel) const;
  /// Those that some GPU sends by.
  const std::vector<int>& rails() const { return rails_; }

  enum Direction : std::uint8_t { out, in };
  Resource memory(Place place) const;
  Resource pcie(Place place, Direction direction) const;
  Resource nic(NicPlace place, Direction direction) const;
  /// Both directions between the node's CPUs, unless they limit nothing. Only `probe` crosses it.
  std::optional<Resource> socket_link(int node) const {
    return socket_link_ ? std::optional(on_node(node, *socket_link_)) : std::nullopt;
  }
  Resource uplink(int leaf, int link, Direction direction) const {
    return uplinks_.at(leaf, link, direction);
  }
  /// The node's counterpart of the resource that has the number `part` on node 0.
  Resource on_node(int node, int part) const;

 private:
  /// What each node has of one resource.
  struct Part {
    ResourceKind kind;
    Rate rate;
    std::string name;
  };

  /// The links from one tier's switches up to the next, in both directions.
  struct Tier {
    int first = 0;
    int switches = 0;
    int links = 1;  ///< of each switch
    Rate rate;

    int count() const { return switches * links * 2; }
    Resource at(int from, std::uint64_t link, Direction direction) const {
      return Resource{first + (from * links + static_cast<int>(link % links)) * 2 + direction};
    }
  };

  int add_part(ResourceKind kind, Rate rate, std::string name);
  void lay_gpu_links();
  void choose_nics();
  void lay_fabric();
  void mark_degraded_parts();
  Crossing by_speed(Crossing nearest, Place from, Place to, int channel) const;
  int gpus() const { return static_cast<int>(machine_.gpus.size()); }

  int site(int node) const { return sites_.empty() ? node : sites_[node]; }
  int leaf(NicPlace place) const;
  void cross_node(Route& route, Place from, int to) const;
  void cross_fabric(Route& route, NicPlace from, NicPlace to, int queue_pair = 0) const;
  std::uint64_t path_between(NicPlace from, NicPlace to, int queue_pair) const;

  Machine machine_;
  int nodes_;
  std::vector<Part> parts_;
  std::vector<std::vector<int>> links_;    ///< [from * gpus + to]: the parts that join two GPUs
  std::vector<std::vector<int>> nics_of_;  ///< [gpu]
  std::vector<int> gpu_of_;                ///< [nic]: who forwards for it
  std::vector<int> sites_;                 ///< [node]: its position in the fabric, if scattered
  std::vector<int> rails_;
  std::map<Resource, double> speeds_;  ///< of the degraded ones
  std::optional<int> socket_link_;
  Tier uplinks_;
  Tier core_;
  std::set<std::pair<int, int>> avoided_;  ///< leaves and their uplinks
};

template <>
struct Spelling<FabricKind> {
  static constexpr std::string_view what = "fabric";
  static constexpr std::array names{"switch", "rail-only", "rail", "fat-tree"};
};

template <>
struct Spelling<ResourceKind> {
  static constexpr std::string_view what = "kind of link";
  static constexpr std::array names{"memory", "gpu_link", "duplex", "pcie",
                                    "nic",    "uplink",   "core"};
};

}  // namespace lockstep
