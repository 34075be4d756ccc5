#include "backend/sim/like_nodes.hpp"

#include <algorithm>

#include "backend/sim/circuit.hpp"
#include "model/algorithms/planner.hpp"
#include "model/cost/stand_in.hpp"

namespace lockstep::sim {
namespace {

constexpr int kMostNodesPlayedWhole = 2048;
/// The largest of the smaller jobs has no more nodes than this.
constexpr int kMostNodesInItsPlace = 1024;

/// Two lines that end within this share of each other have settled.
constexpr double kSettledOverNodes = 0.01;

int quarter_of(int nodes) { return (nodes + 3) / 4; }

/// The job on its first `nodes` nodes, with the channels, slices and conditions of the whole.
RunResult play_on(int nodes, const Topology& whole, PlannedFrom origin, const Plan& first,
                  RunOptions options) {
  const Topology topology = cost::first_nodes_of(whole, nodes);
  origin.choice.channels = channels_used(whole, origin.call, origin.choice);
  origin.call.root = Rank{whole.local_index(origin.call.root)};
  const auto plan_of = [&](Rank rank) {
    Plan made = plan(topology, origin.call, origin.choice, rank);
    made.correction = first.correction;
    auto model = first.loops.begin();
    for (Loop& loop : made.loops) {
      model = std::ranges::find(model, first.loops.end(), loop.begin, &Loop::begin);
      loop.slice = model->slice;
    }
    return made;
  };
  // All of the jobs take one method, so that they differ by their hops alone.
  options.method = Method::priced;
  const Cluster cluster(topology.machine(), nodes);
  return simulate({cluster, topology, plan_of, {}, false, conditions_of(whole, first)}, options);
}

struct PlayedJob {
  int nodes;
  RunResult result;
};

/// Carries a figure on from one job through the next, which has four times its nodes, for
/// `fourfolds` more. Nothing shrinks as nodes are added.
template <typename Figure>
Figure carried_on(Figure smaller, Figure larger, int fourfolds) {
  return larger + std::max(larger - smaller, Figure{}) * fourfolds;
}

/// The links of all `nodes`, from each one's busy time and each node's bytes.
std::vector<LinkUse> links_of_all(const PlayedJob& smaller, const PlayedJob& larger, int fourfolds,
                                  int nodes, Time time) {
  std::vector<LinkUse> links = larger.result.links;
  for (LinkUse& use : links) {
    const LinkUse& before = *std::ranges::find(smaller.result.links, use.kind, &LinkUse::kind);
    for (const auto share : {&LinkUse::mean_utilisation, &LinkUse::peak_utilisation}) {
      const Time busy = carried_on(smaller.result.time * (before.*share),
                                   larger.result.time * (use.*share), fourfolds);
      use.*share = std::min(busy / time, 1.0);
    }
    const double each = carried_on(static_cast<double>(before.bytes.count) / smaller.nodes,
                                   static_cast<double>(use.bytes.count) / larger.nodes, fourfolds);
    use.bytes = {static_cast<std::uint64_t>(each * nodes)};
    use.links = static_cast<int>(std::int64_t{use.links} * nodes / larger.nodes);
  }
  return links;
}

}  // namespace

bool has_like_nodes(const Topology& topology, const RunOptions& options) {
  if (options.method == Method::exact || !options.faults.empty() ||
      !topology.machine().degraded.empty() || topology.ranks() <= kMaxRaggedRanks ||
      Cluster(topology.machine(), topology.nodes()).leaves() > 0) {
    return false;
  }
  const auto gpu_of = [&](Rank rank) { return topology.place(rank).gpu; };
  for (int node = 1; node < topology.nodes(); ++node) {
    if (!std::ranges::equal(topology.members(node), topology.members(0), {}, gpu_of, gpu_of))
      return false;
  }
  return true;
}

bool suits_fewer_nodes(const Topology& topology, Choice choice, const RunOptions& options) {
  return traits_of(choice.algorithm).is_logarithmic && topology.nodes() > kMostNodesPlayedWhole &&
         options.trace == nullptr;
}

RunResult extend_from_fewer_nodes(const Topology& topology, const PlannedFrom& origin,
                                  const Plan& first, const RunOptions& options) {
  int nodes = topology.nodes();
  int fourfolds = 0;
  for (; nodes > kMostNodesInItsPlace; ++fourfolds) nodes = quarter_of(nodes);
  const auto played = [&](int count) {
    return PlayedJob{count, play_on(count, topology, origin, first, options)};
  };
  const PlayedJob smallest = played(quarter_of(quarter_of(nodes)));
  const PlayedJob smaller = played(quarter_of(nodes));
  const PlayedJob larger = played(nodes);

  const Time time = carried_on(smaller.result.time, larger.result.time, fourfolds);
  const Time earlier = carried_on(smallest.result.time, smaller.result.time, fourfolds + 1);
  RunResult result = larger.result;
  result.time = to_nanosecond(time);
  result.settled &= abs(time - earlier) <= kSettledOverNodes * time;
  result.links = links_of_all(smaller, larger, fourfolds, topology.nodes(), time);
  result.loads.clear();
  result.thread_blocks = result.thread_blocks * topology.nodes() / nodes;
  result.steps_played += smallest.result.steps_played + smaller.result.steps_played;
  return result;
}

}  // namespace lockstep::sim
