#include "backend/sim/replay.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "backend/sim/step_account.hpp"

namespace lockstep::sim {
namespace {

void refuse_long_replay(const LinkDemands& demands) {
  std::uint64_t replayed = 0;
  for (int rank = 0; rank < std::ssize(demands.ranks); ++rank)
    replayed += demands.program(rank).entries.size();
  if (replayed <= kMaxReplayed) return;
  constexpr std::uint64_t kPerSecond = 500'000;
  throw BadInput("{} operations on the {} ranks that differ would take about {} s: the limit is {}",
                 replayed, demands.ranks.size(), replayed / kPerSecond, kMaxReplayed);
}

/// [played communicator][call]: how often it is made in a step.
std::vector<std::vector<double>> call_counts(const PlayedStep& step) {
  const LinkDemands& demands = step.demands;
  std::vector<std::vector<double>> counts;
  counts.reserve(demands.communicators.size());
  for (const PlayedCommunicator& played : demands.communicators)
    counts.emplace_back(demands.calls[played.communicator].size());
  for (int rank = 0; rank < std::ssize(demands.ranks); ++rank) {
    const std::vector<RankProgram::Entry>& entries = demands.program(rank).entries;
    for (int entry = 0; entry < std::ssize(entries); ++entry) {
      if (entries[entry].handle < 0) continue;
      const int number = demands.played_communicator(rank, entry);
      const PlayedCommunicator& played = demands.communicators[number];
      counts[number][demands.call_number(played.communicator, entries[entry].operation)] +=
          static_cast<double>(step.operation({rank, entry}).calls) / played.members /
          step.workload.steps;
    }
  }
  return counts;
}

std::vector<LinkUse> links_over_step(const PlayedStep& step, Time time) {
  const LinkDemands& demands = step.demands;
  const std::vector<std::vector<double>> counts = call_counts(step);
  std::vector<LinkLoad> loads(step.cluster.resources());
  std::map<ResourceKind, double> bytes;
  for (std::size_t communicator = 0; communicator < demands.calls.size(); ++communicator) {
    for (std::size_t call = 0;
         const double runs : counts[demands.communicator_played_by[communicator]]) {
      const RunResult& alone = demands.calls[communicator][call++].alone.result;
      for (const LinkLoad load : alone.loads) {
        LinkLoad& total = loads[index(load.resource)];
        total = {load.resource, total.bytes + load.bytes * runs};
      }
      for (const LinkUse& use : alone.links)
        bytes[use.kind] += static_cast<double>(use.bytes.count) * runs;
    }
  }
  std::erase_if(loads, [](LinkLoad load) { return load.bytes == 0; });
  std::vector<LinkUse> links = utilisation(step.cluster, demands.rates, loads, time);
  for (LinkUse& use : links) use.bytes = {static_cast<std::uint64_t>(std::round(bytes[use.kind]))};
  return links;
}

void trace_rank(const PlayedStep& step, Rank rank, Trace& trace) {
  const int played = step.demands.rank_played_by[index(rank)];
  for (int entry = 0; const Visit& visit : step.visits[played]) {
    const WorkloadOperation& what = step.operation({played, entry++});
    if (trace.full() || visit.ended <= visit.started) continue;
    std::string name = what.label.empty() ? std::string(what.verb()) : what.label;
    if (what.collective) name = fmt::format("{} {}", what.verb(), readable(what.bytes));
    trace.spans.push_back(
        {fmt::format("rank {}", rank), what.stream, name, visit.started, visit.ended});
  }
}

/// The ranks that were played come first, since the others only repeat them.
void trace_step(const PlayedStep& step, Trace& trace) {
  const LinkDemands& demands = step.demands;
  for (const PlayedRank& played : demands.ranks) trace_rank(step, played.rank, trace);
  for (int rank = 0; rank < std::ssize(demands.rank_played_by) && !trace.full(); ++rank) {
    if (demands.ranks[demands.rank_played_by[rank]].rank != Rank{rank})
      trace_rank(step, Rank{rank}, trace);
  }
}

}  // namespace

Time Replay::step() const { return std::ranges::max_element(jobs, {}, &JobReplay::step)->step; }

Replayer::Replayer(Planner planner, RunOptions options)
    : options_(std::move(options)), solo_runs_(std::move(planner), options_) {}

Replay Replayer::replay(const Topology& topology, const Workload& workload, Trace* trace) {
  const Cluster cluster = cluster_under(topology.machine(), topology.nodes(), options_.faults);
  const LinkDemands demands = link_demands_of(cluster, topology, workload, solo_runs_, options_);
  refuse_long_replay(demands);
  const Visits visits = play_streams(workload, demands, options_.progress);
  const PlayedStep step{cluster, workload, demands, visits};

  Replay result{.ranks_played = static_cast<int>(demands.ranks.size())};
  for (int job = 0; job < std::ssize(workload.jobs); ++job)
    result.jobs.push_back(account_for(step, job));
  for (const std::vector<LinkDemand>& calls : demands.calls) {
    for (const LinkDemand& call : calls) result.settled &= call.alone.result.settled;
  }
  result.links = links_over_step(step, result.step());
  if (trace != nullptr) trace_step(step, *trace);
  return result;
}

}  // namespace lockstep::sim
