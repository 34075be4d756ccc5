#include "backend/sim/simulator.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "backend/sim/adaptation.hpp"
#include "backend/sim/engines.hpp"
#include "backend/sim/fold.hpp"
#include "backend/sim/like_nodes.hpp"
#include "backend/sim/timing.hpp"
#include "model/algorithms/planner.hpp"

namespace lockstep::sim {
namespace {

struct JobSize {
  double fifos;
  Effort effort;
};

/// Judges the job by the smaller of two ranks' plans, since one of them may be a root's.
JobSize size_up(const CallOnCluster& job) {
  const int ranks = job.topology.ranks();
  const int laid = job.circulant ? ranks / job.topology.nodes() : ranks;
  std::vector<JobSize> samples;
  for (const Rank rank : {Rank{0}, Rank{ranks - 1}}) {
    const Plan plan = job.plan_of(rank);
    std::vector<FifoId> fifos;
    for (const FifoUse& use : fifo_uses(plan)) fifos.push_back(use.fifo);
    std::ranges::sort(fifos);
    const auto distinct = std::ranges::unique(fifos).begin() - fifos.begin();
    Effort all;
    for (const ThreadBlock& thread_block : plan.thread_blocks) {
      const Effort each = effort_of(plan, thread_block);
      all = {all.steps + each.steps * ranks, all.flows + each.flows * ranks};
    }
    samples.push_back({static_cast<double>(distinct) * laid / 2, all});
  }
  return std::ranges::min(samples, {}, &JobSize::fifos);
}

void refuse_past_limits(JobSize size, Method method) {
  const auto [fifos, effort] = size;
  if (fifos > kMaxFifos) {
    constexpr double kBytesPerFifo = 200;
    throw BadInput(
        "this job has about {:.0f} million FIFOs, and the simulator's limit is {}: it would need "
        "about {:.0f} GiB of memory. Use fewer ranks or channels, or an algorithm with fewer peers",
        fifos / 1e6, kMaxFifos, fifos * kBytesPerFifo / static_cast<double>((1_GiB).count));
  }
  if (method == Method::exact && effort.steps > kMaxExactSteps) {
    const double minutes = std::ceil(live_cost(effort, fifos) / std::chrono::minutes(1));
    const bool long_wait = minutes > 120;
    throw BadInput(
        "this job has about {:.0f} million steps, and the limit for an exact simulation is {} "
        "million: it would take about {:.0f} {}. Leave out --exact, or make the job smaller",
        effort.steps / 1e6, kMaxExactSteps / 1'000'000, long_wait ? minutes / 60 : minutes,
        long_wait ? "hours" : "minutes");
  }
}

void refuse_dead_links(const CallOnCluster& job, const Circuit& circuit) {
  for (const Wire& wire : circuit.wires) {
    for (const Use use : circuit.route_of(wire)) {
      if (circuit.capacities[use.link] != Rate{}) continue;
      stall_at(job.cluster.name(Resource{use.link}), job.topology,
               circuit.runners[wire.sender.runner].rank, wire.peer);
    }
  }
}

struct LinkTotals {
  std::vector<LinkLoad> loads;
  std::array<double, every<ResourceKind>().size()> bytes{};
};

LinkTotals traffic_of(const CallOnCluster& job, const Circuit& circuit) {
  std::vector<std::vector<double>> sent;
  sent.reserve(circuit.shapes.size());
  for (const Shape& shape : circuit.shapes) sent.push_back(socket_bytes(job.topology, shape));
  std::vector<unsigned> kind_bit(circuit.capacities.size());
  for (int link = 0; link < std::ssize(kind_bit); ++link) {
    kind_bit[link] = 1U << static_cast<unsigned>(job.cluster.kind(Resource{link}));
  }

  LinkTotals traffic;
  std::vector<double> load(circuit.capacities.size());
  for (const Wire& wire : circuit.wires) {
    const double bytes = sent[circuit.runners[wire.sender.runner].shape][wire.sender.socket];
    unsigned kinds = 0;
    for (const Use use : circuit.route_of(wire)) {
      load[use.link] += bytes * wire.overhead;
      kinds |= kind_bit[use.link];
    }
    for (; kinds != 0; kinds &= kinds - 1) traffic.bytes[std::countr_zero(kinds)] += bytes;
  }
  for (int link = 0; link < std::ssize(load); ++link) {
    if (load[link] > 0) traffic.loads.push_back({Resource{link}, load[link]});
  }
  return traffic;
}

Time link_bound(std::span<const LinkLoad> loads, std::span<const Rate> capacities) {
  double seconds = 0;
  for (const auto [resource, bytes] : loads) {
    seconds = std::max(seconds, bytes / capacities[index(resource)].bytes_per_s);
  }
  return std::chrono::duration<double>(seconds);
}

/// Turns the result for node 0 of a circulant job into that for all of its nodes.
void copy_to_all_nodes(const Cluster& cluster, RunResult& result) {
  const int nodes = cluster.nodes();
  result.thread_blocks *= nodes;
  for (LinkUse& use : result.links) {
    use.bytes = use.bytes * nodes;
    use.links *= nodes;
  }
  const std::vector<LinkLoad> first = result.loads;
  for (int node = 1; node < nodes; ++node) {
    for (const auto [resource, bytes] : first)
      result.loads.push_back({cluster.on_node(node, index(resource)), bytes});
  }
}

}  // namespace

RunResult simulate(const CallOnCluster& call, const RunOptions& options) {
  const Plan first = call.plan_of(Rank{0});
  if (one_sided::uses_engines(first)) {
    const auto rounds = [&](Rank rank) {
      return one_sided::rounds_of(call.topology, call.plan_of(rank));
    };
    return simulate_rounds({call.cluster, call.topology, rounds, call.nodes}, options);
  }
  const Topology priced =
      call.topology.with(under(call.conditions.value_or(conditions_of(call.topology, first)),
                               call.topology.machine().performance));
  const CallOnCluster job{call.cluster, priced, call.plan_of, call.nodes, call.circulant};
  const JobSize size = size_up(job);
  refuse_past_limits(size, options.method);
  refuse_dead_ranks(job.topology, delays(job.topology.ranks(), options.faults));
  Circuit circuit = build_circuit(job, options, size.effort);
  refuse_dead_links(job, circuit);
  LinkTotals traffic = traffic_of(job, circuit);
  const std::vector<Rate> rates = circuit.capacities;

  RunResult result{.thread_blocks = circuit.runners.size()};
  circuit = options.method == Method::exact ? drop_idle_links(std::move(circuit))
                                            : fold(std::move(circuit), options.progress);
  result.thread_blocks_played = circuit.runners.size();
  for (Runner& runner : circuit.runners) runner.copies *= job.circulant ? job.topology.nodes() : 1;
  time_circuit(job.topology, circuit, options, result);
  // A correction leaves alone the wait for a late rank.
  const auto [earliest, latest] = std::ranges::minmax(circuit.starts);
  result.time += (first.correction - 1) * std::max(result.time - (latest - earliest), Time{});
  // Fixed rates and extrapolation can miss contention that sets in late, but no job is faster than
  // its busiest link.
  if (result.method != Method::exact || first.correction < 1)
    result.time = std::max(result.time, earliest + link_bound(traffic.loads, rates));
  result.time = to_nanosecond(result.time);

  result.links = utilisation(job.cluster, rates, traffic.loads, result.time);
  for (LinkUse& use : result.links) {
    use.bytes = {static_cast<std::uint64_t>(traffic.bytes[static_cast<std::size_t>(use.kind)])};
  }
  result.loads = std::move(traffic.loads);
  for (LinkLoad& load : result.loads) {
    if (job.cluster.in_fabric(load.resource)) load.bytes /= job.cluster.paths();
  }
  if (job.circulant) copy_to_all_nodes(job.cluster, result);
  return result;
}

void require_simulable(const Topology& topology, Collective collective, const RunOptions& options) {
  if (collective != Collective::alltoall && collective != Collective::alltoallv) return;
  if (collective == Collective::alltoall && has_like_nodes(topology, options)) return;
  // Every algorithm has a FIFO from each rank to each other node.
  refuse_past_limits({static_cast<double>(topology.ranks()) * (topology.nodes() - 1), {}},
                     Method::folded);
}

RunResult simulate(const Topology& topology, std::function<Plan(Rank)> plan_of,
                   const RunOptions& options, const std::optional<PlannedFrom>& origin) {
  const bool alike = origin && has_like_nodes(topology, options);
  if (alike && suits_fewer_nodes(topology, origin->choice, options))
    return extend_from_fewer_nodes(topology, *origin, plan_of(Rank{0}), options);
  const auto [cluster, remaining] = after_failover(topology, options);
  const bool circulant = alike && is_circulant(topology, origin->call, origin->choice);
  return simulate({cluster, topology, std::move(plan_of), {}, circulant}, remaining);
}

RunResult simulate(const Topology& topology, Collective collective, Bytes size, DataType type,
                   Choice choice, const RunOptions& options) {
  const auto call_of = [&](Rank rank) {
    return benchmark_call(collective, size, type, topology.ranks(), rank);
  };
  const auto plan_of = [&](Rank rank) { return plan(topology, call_of(rank), choice, rank); };
  return simulate(topology, plan_of, options, PlannedFrom{call_of(Rank{0}), choice});
}

std::vector<LinkUse> utilisation(const Cluster& cluster, std::span<const Rate> capacities,
                                 std::span<const LinkLoad> loads, Time time) {
  std::map<ResourceKind, std::pair<LinkUse, Resource>> kinds;
  for (const auto [resource, bytes] : loads) {
    const double busy = bytes / capacities[index(resource)].bytes_per_s / (time.count() * 1e-6);
    auto& [use, busiest] = kinds[cluster.kind(resource)];
    ++use.links;
    use.mean_utilisation += busy;
    if (busy > use.peak_utilisation * (1 + 1e-9)) {
      use.peak_utilisation = busy;
      busiest = resource;
    }
  }
  std::vector<LinkUse> uses;
  for (auto& [kind, entry] : kinds) {
    LinkUse& use = uses.emplace_back(entry.first);
    use.kind = kind;
    use.mean_utilisation /= use.links;
    use.busiest = cluster.name(entry.second);
  }
  std::ranges::sort(uses, {},
                    [](const LinkUse& use) { return std::pair(-use.peak_utilisation, use.kind); });
  return uses;
}

}  // namespace lockstep::sim
