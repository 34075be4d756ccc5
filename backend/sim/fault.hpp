// What can be wrong with a simulated cluster.
#pragma once

#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/machine/cluster.hpp"
#include "model/plan/blame.hpp"

namespace lockstep::sim {

struct Fault {
  enum class Kind : std::uint8_t {
    slow_nic,
    dead_nic,
    slow_link,
    dead_link,
    slow_node,
    late_rank,
    dead_rank,
    slow_gpu,
    slow_uplink,
    dead_uplink,
  };

  Kind kind = Kind::slow_nic;
  int node = 0;    ///< or the leaf of an uplink
  int device = 0;  ///< the NIC, the uplink, the GPU, or the GPU at one end of the link
  int other = 0;   ///< the GPU at the link's other end
  Rank rank{};
  double factor = 0;  ///< multiplies the bandwidth, in both directions
  Time delay{};
};

constexpr bool is_of_uplink(Fault::Kind kind) {
  return kind == Fault::Kind::slow_uplink || kind == Fault::Kind::dead_uplink;
}

constexpr bool is_of_rank(Fault::Kind kind) {
  return kind == Fault::Kind::late_rank || kind == Fault::Kind::dead_rank;
}

inline constexpr std::string_view kFaultForms =
    "slow-nic:NODE:NIC:FACTOR, dead-nic:NODE:NIC, slow-link:NODE:GPU:GPU:FACTOR, "
    "dead-link:NODE:GPU:GPU, slow-node:NODE:FACTOR, late-rank:RANK:MICROSECONDS, dead-rank:RANK, "
    "slow-gpu:NODE:GPU:FACTOR, slow-uplink:LEAF:UPLINK:FACTOR, dead-uplink:LEAF:UPLINK";

/// Reads one of kFaultForms. Throws BadInput.
Fault parse_fault(std::string_view text);

/// A cluster whose switches route around dead uplinks.
Cluster cluster_under(Machine machine, int nodes, std::span<const Fault> faults);

/// How fast each rank computes: 1 unless its GPU is slow.
std::vector<double> compute_speeds(const Topology& topology, std::span<const Fault> faults);

/// The rate of each of the cluster's resources: 0 for a dead one.
/// Throws BadInput if a fault names a node, NIC or link that the cluster lacks.
std::vector<Rate> capacities(const Cluster& cluster, std::span<const Fault> faults);

inline constexpr Time kNever{std::numeric_limits<double>::infinity()};

/// How late each rank is: kNever for a dead one. Throws BadInput if a fault names no rank.
std::vector<Time> delays(int ranks, std::span<const Fault> faults);

/// "rank 11 (node 1)"
RankNamer rank_namer(const Topology& topology);

/// Throws the Failure of a job in which `from` needs a dead link to reach `to`.
[[noreturn]] void stall_at(std::string_view link, const Topology& topology, Rank from, Rank to);

/// Throws Failure if a rank never starts. Like a communicator's watchdog, it names that rank and
/// not those that only wait.
void refuse_dead_ranks(const Topology& topology, std::span<const Time> starts);

}  // namespace lockstep::sim

template <>
struct lockstep::Spelling<lockstep::sim::Fault::Kind> {
  static constexpr std::string_view what = "fault";
  static constexpr std::array names{"slow-nic",    "dead-nic",   "slow-link", "dead-link",
                                    "slow-node",   "late-rank",  "dead-rank", "slow-gpu",
                                    "slow-uplink", "dead-uplink"};
};
