#include "backend/sim/replay.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "backend/sim/streams.hpp"

namespace lockstep::sim {
namespace {

/// A call is bound by a link that it keeps at least this busy.
constexpr double kBusyLink = 0.6;

/// Of a step: less exposed communication than this is no bottleneck.
constexpr double kNotableShare = 0.1;

void check_fit(const Topology& topology, const Workload& workload) {
  if (workload.ranks != 0 && workload.ranks != topology.ranks()) {
    throw BadInput("{} is for {} ranks, and the job has {}: set --nodes and --ranks-per-node",
                   workload.origin, workload.ranks, topology.ranks());
  }
  const std::uint64_t replayed = workload.operations.size() * topology.ranks();
  if (replayed > kMaxReplayed) {
    constexpr std::uint64_t kPerSecond = 500'000;
    throw BadInput(
        "{} operations on {} ranks would take about {} s: the limit of the product is {}",
        workload.operations.size(), topology.ranks(), replayed / kPerSecond, kMaxReplayed);
  }
}

/// [operation]: the line that it is reported under.
std::vector<int> reported_lines(const Workload& workload, const LinkDemands& demands) {
  std::vector<int> lines;
  std::set<int> with_calls;
  for (const WorkloadOperation& operation : workload.operations) {
    lines.push_back(operation.line);
    if (operation.collective) with_calls.insert(operation.line);
  }
  if (with_calls.size() <= kMaxReportedLines) return lines;
  std::map<std::pair<int, std::string_view>, int> first_line;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    lines[i] =
        first_line.try_emplace({demands.first_call[i], workload.operations[i].stream}, lines[i])
            .first->second;
  }
  return lines;
}

/// Divides the watched rank's time between computation and the calls that nothing hides.
void account(const Workload& workload, const LinkDemands& demands, std::span<const Visit> visits,
             Replay& replay) {
  const std::vector<int> line_of = reported_lines(workload, demands);
  std::map<int, LineReport> lines;
  std::vector<std::pair<Time, const Visit*>> edges;
  for (const Visit& visit : visits) {
    edges.emplace_back(visit.arrived, &visit);
    edges.emplace_back(visit.ended, &visit);
    if (visit.call < 0) continue;
    const WorkloadOperation& operation = workload.operations[visit.operation];
    const LinkDemand& call = demands.calls[visit.call];
    LineReport& line =
        lines.try_emplace(line_of[visit.operation], LineReport{&operation}).first->second;
    ++line.calls;
    line.ranks = static_cast<int>(demands.communicators[operation.group][0].size());
    line.choice = call.choice;
    line.alone += call.alone.time;
    line.running += visit.ended - visit.started;
    if (!call.alone.links.empty()) line.limit = call.alone.links.front();
  }

  // Calls that are exposed together share the time evenly. `share` sums what one of them has got.
  std::ranges::sort(edges);
  std::map<const Visit*, Time> share_at_arrival;
  Time share{};
  int computing = 0;
  int calling = 0;
  for (Time before{}; const auto& [time, visit] : edges) {
    const Time length = time - std::exchange(before, time);
    if (computing > 0) replay.computation += length;
    if (calling > 0) replay.communication += length;
    if (computing == 0 && calling > 0) {
      replay.exposed += length;
      share += length / calling;
    }
    const auto [open, arrives] = share_at_arrival.try_emplace(visit, share);
    (visit->call < 0 ? computing : calling) += arrives ? 1 : -1;
    if (arrives) continue;
    if (visit->call >= 0) lines[line_of[visit->operation]].exposed += share - open->second;
    share_at_arrival.erase(open);
  }
  for (auto& [number, line] : lines) {
    for (Time* sum : {&line.alone, &line.running, &line.exposed}) *sum = to_nanosecond(*sum);
    replay.lines.push_back(std::move(line));
  }
  for (Time* sum : {&replay.computation, &replay.communication, &replay.exposed})
    *sum = to_nanosecond(*sum);
}

std::string most_exposed_call(const Replay& replay) {
  const LineReport& worst = *std::ranges::max_element(replay.lines, {}, &LineReport::exposed);
  const std::string call =
      fmt::format("{} on line {}", *worst.operation->collective, worst.operation->line);
  if (worst.exposed > 2 * worst.running) return call + ", waiting for other ranks";
  if (!worst.limit || worst.limit->peak_utilisation < kBusyLink)
    return call + ", bound by latency and lanes";
  return fmt::format("{}, bound by {}", call, worst.limit->busiest);
}

std::string bottleneck_of(const Replay& replay) {
  if (replay.exposed <= kNotableShare * replay.step) return "computation";
  return (replay.computation >= replay.exposed ? "computation, and then " : "") +
         most_exposed_call(replay);
}

std::vector<LinkUse> links_over_step(const Cluster& cluster, const Workload& workload,
                                     const LinkDemands& demands, const RunOptions& options,
                                     Time step) {
  std::vector<double> runs(demands.calls.size());
  for (std::size_t i = 0; i < workload.operations.size(); ++i) {
    if (demands.first_call[i] < 0) continue;
    for (std::size_t j = 0; j < demands.communicators[workload.operations[i].group].size(); ++j) {
      ++runs[demands.first_call[i] + j];
    }
  }
  std::vector<LinkLoad> loads(cluster.resources());
  std::map<ResourceKind, Bytes> bytes;
  for (std::size_t call = 0; call < runs.size(); ++call) {
    const RunResult& alone = demands.calls[call].alone;
    for (const LinkLoad load : alone.loads) {
      LinkLoad& total = loads[index(load.resource)];
      total = {load.resource, total.bytes + load.bytes * runs[call]};
    }
    for (const LinkUse& use : alone.links)
      bytes[use.kind] += use.bytes * static_cast<std::uint64_t>(runs[call]);
  }
  std::erase_if(loads, [](LinkLoad load) { return load.bytes == 0; });
  std::vector<LinkUse> links =
      utilisation(cluster, capacities(cluster, options.faults), loads, step);
  for (LinkUse& use : links) use.bytes = bytes[use.kind];
  return links;
}

}  // namespace

Replay replay(const Topology& topology, const Workload& workload, const Planner& planner,
              const RunOptions& options) {
  check_fit(topology, workload);
  const std::vector<Time> starts = delays(topology.ranks(), options.faults);
  refuse_dead_ranks(topology, starts);
  const Cluster cluster = cluster_under(topology.machine(), topology.nodes(), options.faults);
  const LinkDemands demands = link_demands_of(cluster, topology, workload, planner, options);

  Replay result;
  Timeline timeline = play_streams(workload, demands, starts, result.last_rank, options);
  for (Time& end : timeline.ends) end = to_nanosecond(end);
  const auto last = std::ranges::max_element(timeline.ends);
  result.step = *last;
  result.last_rank = Rank{static_cast<int>(last - timeline.ends.begin())};
  if (result.last_rank != Rank{0}) {
    timeline =
        play_streams(workload, demands, starts, result.last_rank, {.progress = options.progress});
  }
  for (Visit& visit : timeline.visits) {
    for (Time* time : {&visit.arrived, &visit.started, &visit.ended}) *time = to_nanosecond(*time);
  }
  account(workload, demands, timeline.visits, result);
  result.settled =
      std::ranges::all_of(demands.calls, [](const LinkDemand& call) { return call.alone.settled; });
  result.bottleneck = bottleneck_of(result);
  result.links = links_over_step(cluster, workload, demands, options, result.step);
  return result;
}

}  // namespace lockstep::sim
