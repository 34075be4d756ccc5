// Runs plans in simulated time. A process may simulate any number of jobs, from any thread.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/sim/fault.hpp"
#include "base/trace.hpp"
#include "model/cost/conditions.hpp"
#include "model/plan/call.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::sim {

/// A job past one of these is refused at once with BadInput, and an estimate of what it would take.
inline constexpr std::uint64_t kMaxFifos = std::uint64_t{1} << 24U;
inline constexpr std::uint64_t kMaxExactSteps = 20'000'000;

/// Hears now and then how far a stage has got, from 0 to 1. It may throw to end the simulation.
using ProgressFunction = std::function<void(std::string_view stage, double fraction)>;

enum class Method : std::uint8_t {
  exact,   ///< every step of every thread block is a SimGrid flow
  folded,  ///< likewise for one of each set of like thread blocks, in a shortened job
  priced,  ///< as `folded`, but at fixed rates: see pricing.hpp
};

struct RunOptions {
  /// `folded` gives way to `priced` when too few thread blocks are alike.
  Method method = Method::folded;
  std::vector<Fault> faults;
  /// If set, proxies move a dead NIC's connections, once they have taken this long to notice it.
  /// It is for a job that has the cluster to itself.
  std::optional<Time> failover;
  ProgressFunction progress;
  Trace* trace = nullptr;  ///< receives the steps of one of each set of like thread blocks
};

/// The traffic on one kind of link. Utilisation is the share of the call's time that a link is
/// busy.
struct LinkUse {
  ResourceKind kind{};
  Bytes bytes;    ///< flags included, and counted once however many such links they cross
  int links = 0;  ///< that carry any; each direction is one
  double mean_utilisation = 0;
  double peak_utilisation = 0;
  std::string busiest;
};

struct LinkLoad {
  Resource resource;
  double bytes;  ///< the protocol's losses included
};

struct RunResult {
  Time time{};  ///< from the call until the last rank is done
  Method method = Method::exact;
  std::vector<LinkUse> links;   ///< the kinds that carry traffic, the busiest first
  std::vector<LinkLoad> loads;  ///< every resource that does, unless fewer nodes were played
  std::size_t thread_blocks = 0;
  std::size_t thread_blocks_played = 0;
  std::uint64_t steps_played = 0;
  /// False if the time is extrapolated from shorter jobs whose predictions had yet to agree when
  /// longer ones became too slow to play.
  bool settled = true;
};

/// A call on some of a cluster's GPUs.
struct CallOnCluster {
  const Cluster& cluster;
  const Topology& topology;
  /// Called once or twice for each rank, so that not all plans are in memory together.
  std::function<Plan(Rank)> plan_of;
  /// The cluster's number for each of the topology's nodes; empty if they are the same.
  std::vector<int> nodes;
  /// The nodes are alike and the plans circulant, so node 0 stands for all: see like_nodes.hpp.
  bool circulant = false;
  /// Those of a larger job that this one stands for.
  std::optional<Conditions> conditions;
};

/// What the planner made a job's plans from: rank 0's call and its choice.
struct PlannedFrom {
  Call call;
  Choice choice;
};

/// Throws BadInput if no plan for the collective could be within the limits. It takes no time, so
/// call it before selecting.
void require_simulable(const Topology& topology, Collective collective,
                       const RunOptions& options = {});

/// Throws Failure with the diagnosis if the job stalls, and BadInput for a fault that names
/// something absent or a job past the limits.
RunResult simulate(const CallOnCluster& job, const RunOptions& options = {});

/// A job that has the cluster to itself. With `origin`, a job on like nodes is much quicker to
/// simulate, since not all of its plans need to be made.
RunResult simulate(const Topology& topology, std::function<Plan(Rank)> plan_of,
                   const RunOptions& options = {}, const std::optional<PlannedFrom>& origin = {});

/// The call that a benchmark of `size` bytes makes: see benchmark_call.
RunResult simulate(const Topology& topology, Collective collective, Bytes size, DataType type,
                   Choice choice, const RunOptions& options = {});

/// How busy `loads` keep each kind of link over `time`, the busiest first. Leaves `bytes` at 0.
std::vector<LinkUse> utilisation(const Cluster& cluster, std::span<const Rate> capacities,
                                 std::span<const LinkLoad> loads, Time time);

}  // namespace lockstep::sim

template <>
struct lockstep::Spelling<lockstep::sim::Method> {
  static constexpr std::string_view what = "method";
  static constexpr std::array names{"exact", "folded", "priced"};
};
