#include "backend/sim/step_account.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "backend/sim/network.hpp"

namespace lockstep::sim {
namespace {

/// A call is bound by a link that it keeps at least this busy.
constexpr double kBusyLink = 0.6;

/// Of a step: a smaller part is no bottleneck.
constexpr double kNotableShare = 0.1;

/// Sums times by key, to name the key with the most.
template <typename Key>
struct TimeTally {
  std::map<Key, Time> times;

  void add(const Key& key, Time time) {
    if (time > Time{}) times[key] += time;
  }
  std::optional<Key> largest() const {
    if (times.empty()) return std::nullopt;
    return std::ranges::max_element(times, {}, &std::map<Key, Time>::value_type::second)->first;
  }
};

Time covered_by(std::vector<std::pair<Time, Time>> intervals) {
  std::ranges::sort(intervals);
  Time covered{};
  for (Time reached{}; const auto& [begin, end] : intervals) {
    covered += std::max(end, reached) - std::max(begin, reached);
    reached = std::max(end, reached);
  }
  return covered;
}

std::string bottleneck_of(const JobReplay& job) {
  const Breakdown& parts = job.breakdown;
  std::string call;
  if (parts.call != nullptr) {
    call = fmt::format("{}, bound by {}", parts.call->call_name(),
                       parts.link.empty() ? "latency and lanes" : parts.link);
  }
  const std::vector<std::pair<Time, std::string>> causes{
      {parts.communication, call},
      {parts.bubble, "the pipeline's bubble"},
      {parts.straggling, fmt::format("waiting for rank {}", parts.straggler.value_or(Rank{}))},
      {parts.idle, "idle gaps"}};
  const auto [time, cause] = std::ranges::max(causes, {}, &std::pair<Time, std::string>::first);
  if (time <= kNotableShare * job.step) return "computation";
  return (parts.computation >= time ? "computation, and then " : "") + cause;
}

class JobAccountant {
 public:
  JobAccountant(const PlayedStep& step, int job) : step_(step), demands_(step.demands) {
    result_.name = step.workload.jobs[job].name;
    for (int rank = 0; rank < std::ssize(demands_.ranks); ++rank) {
      if (demands_.program(rank).job != job) continue;
      const std::vector<Visit>& visits = step.visits[rank];
      const auto last = std::ranges::max_element(visits, {}, &Visit::ended) - visits.begin();
      last_visits_.push_back({rank, visits.empty() ? -1 : static_cast<int>(last)});
      result_.ranks += demands_.ranks[rank].copies;
    }
    std::ranges::sort(last_visits_, {},
                      [&](VisitId id) { return std::pair(-end_of(id), id.rank); });
    number_lines(job);
  }

  JobReplay account() && {
    result_.step = end_of(last_visits_[0]);
    result_.last_rank = demands_.ranks[last_visits_[0].rank].rank;
    std::set<const RankProgram*> seen;
    for (const VisitId last : last_visits_) {
      if (seen.insert(&demands_.program(last.rank)).second) report_lines(last.rank);
    }
    for (auto& [number, line] : lines_) result_.lines.push_back(std::move(line));
    break_down();
    take_one_step();
    result_.bottleneck = bottleneck_of(result_);
    return std::move(result_);
  }

 private:
  Time end_of(VisitId id) const {
    return id.entry < 0 ? Time{} : step_.visits[id.rank][id.entry].ended;
  }
  int line_of(VisitId id) const {
    return reported_line_[demands_.program(id.rank).entries[id.entry].operation];
  }

  void number_lines(int job) {
    const Workload& workload = step_.workload;
    std::set<int> with_calls;
    for (const WorkloadOperation& what : workload.operations) {
      reported_line_.push_back(what.line);
      if (!what.collective || workload.groups[what.group].job != job) continue;
      with_calls.insert(what.line);
      has_pipeline_ |= what.is_message();
    }
    if (with_calls.size() <= kMaxReportedLines) return;
    std::map<std::tuple<int, int, Activity, std::string_view>, int> first_line;
    for (std::size_t i = 0; i < reported_line_.size(); ++i) {
      const WorkloadOperation& what = workload.operations[i];
      reported_line_[i] =
          first_line
              .try_emplace({demands_.programs.same_call[i], what.group, what.activity, what.stream},
                           what.line)
              .first->second;
    }
  }

  /// Adds the rank's calls to the lines that no other rank has reported.
  void report_lines(int rank) {
    std::map<int, LineReport> lines;
    std::map<int, TimeTally<Resource>> limits;
    for (VisitId id{rank, 0}; const Visit& visit : step_.visits[rank]) {
      if (const WorkloadOperation& what = step_.operation(id); what.collective) {
        const LinkDemand& call = demands_.demand(rank, id.entry);
        const int communicator =
            demands_.communicators[demands_.played_communicator(rank, id.entry)].communicator;
        LineReport& line = lines.try_emplace(line_of(id), LineReport{&what}).first->second;
        line.calls += what.calls;
        line.ranks = static_cast<int>(demands_.programs.communicators[communicator].ranks.size());
        line.choice = call.alone.choice;
        line.range = call.alone.range;
        line.alone += call.alone.result.time * what.calls * what.slowdown;
        line.running += visit.ended - visit.started;
        line.measured += what.measured;
        if (const auto link = visit.held_by ? visit.held_by : call.busiest)
          limits[line_of(id)].add(*link, visit.ended - visit.started);
      }
      ++id.entry;
    }
    for (const auto& [number, tally] : limits) {
      if (const auto link = tally.largest()) lines[number].limit = step_.cluster.name(*link);
    }
    find_exposed(rank, lines);
    lines_.merge(lines);
  }

  /// Divides the rank's time between computation and the calls that nothing hides.
  void find_exposed(int rank, std::map<int, LineReport>& lines) {
    std::vector<std::pair<Time, int>> edges;
    for (int entry = 0; const Visit& visit : step_.visits[rank]) {
      if (step_.operation({rank, entry}).activity != Activity::idle) {
        edges.emplace_back(visit.arrived, entry);
        edges.emplace_back(visit.ended, entry);
      }
      ++entry;
    }
    // Calls that are exposed together share the time evenly. `share` sums what one of them has got.
    std::ranges::sort(edges);
    std::vector<std::optional<Time>> share_at_arrival(step_.visits[rank].size());
    const bool is_last = rank == last_visits_[0].rank;
    Time share{};
    int computing = 0;
    int calling = 0;
    for (Time before{}; const auto& [time, entry] : edges) {
      const Time length = time - std::exchange(before, time);
      if (computing > 0 && is_last) result_.computation += length;
      if (calling > 0 && is_last) result_.communication += length;
      if (computing == 0 && calling > 0) {
        if (is_last) result_.exposed += length;
        share += length / calling;
      }
      const bool is_call = step_.operation({rank, entry}).collective.has_value();
      const std::optional<Time> opened = std::exchange(share_at_arrival[entry], share);
      (is_call ? calling : computing) += opened ? -1 : 1;
      if (opened && is_call) lines[line_of({rank, entry})].exposed += share - *opened;
    }
  }

  /// Sets the breakdown's computation and idle time.
  void measure_mean_rank() {
    for (const VisitId last : last_visits_) {
      std::vector<std::pair<Time, Time>> computing;
      std::vector<std::pair<Time, Time>> occupied;
      Time excess{};
      for (VisitId id{last.rank, 0}; const Visit& visit : step_.visits[last.rank]) {
        if (const WorkloadOperation& what = step_.operation(id); !what.collective) {
          occupied.emplace_back(visit.started, visit.ended);
          if (what.activity != Activity::idle) computing.push_back(occupied.back());
          excess += excess_of(id);
        }
        ++id.entry;
      }
      const double weight = static_cast<double>(demands_.ranks[last.rank].copies) / result_.ranks;
      const Time computed = covered_by(std::move(computing));
      result_.breakdown.computation += weight * std::max(computed - excess, Time{});
      result_.breakdown.idle += weight * (covered_by(std::move(occupied)) - computed);
    }
  }

  /// What a computation takes beyond its stated duration, which may be less than nothing.
  Time excess_of(VisitId id) const {
    const WorkloadOperation& what = step_.operation(id);
    if (what.activity == Activity::idle) return {};
    const RankProgram::Entry& entry = demands_.program(id.rank).entries[id.entry];
    return demands_.durations[entry.operation] * (entry.share / demands_.ranks[id.rank].speed - 1);
  }

  void break_down() {
    Breakdown& parts = result_.breakdown;
    measure_mean_rank();
    TimeTally<Rank> delays;
    TimeTally<Rank> workers;
    TimeTally<int> calls;
    std::map<int, TimeTally<std::optional<Resource>>> links;
    Time work{};
    VisitId id = last_visits_[0];
    for (; id.entry >= 0; id = step_.visits[id.rank][id.entry].cause) {
      const Visit& visit = step_.visits[id.rank][id.entry];
      const Time time = visit.ended - visit.started;
      result_.critical_path.push_back(
          {demands_.program(id.rank).entries[id.entry].operation, time});
      if (step_.operation(id).collective) {
        const LinkDemand& call = demands_.demand(id.rank, id.entry);
        parts.communication += time;
        calls.add(line_of(id), time);
        links[line_of(id)].add(
            visit.held_by || call.utilisation < kBusyLink ? visit.held_by : call.busiest, time);
        continue;
      }
      const Time excess = std::max(excess_of(id), Time{});
      parts.straggling += excess;
      delays.add(demands_.ranks[id.rank].rank, excess);
      work += time - excess;
      workers.add(demands_.ranks[id.rank].rank, time);
    }
    if (!result_.critical_path.empty()) {
      parts.straggling += demands_.ranks[id.rank].start;
      delays.add(demands_.ranks[id.rank].rank, demands_.ranks[id.rank].start);
    }

    const Time beyond_mean = to_nanosecond(work - parts.computation - parts.idle);
    if (beyond_mean < Time{}) {
      const Time hidden = std::min(-beyond_mean, parts.communication);
      parts.communication -= hidden;
      parts.straggling = std::max(parts.straggling + beyond_mean + hidden, Time{});
    } else if (has_pipeline_) {
      parts.bubble = beyond_mean;
    } else if (beyond_mean > kRounding * static_cast<double>(result_.critical_path.size())) {
      parts.straggling += beyond_mean;
      delays.add(*workers.largest(), beyond_mean);
    }
    if (to_nanosecond(parts.straggling) > Time{}) parts.straggler = delays.largest();
    if (const auto line = calls.largest()) {
      parts.call = lines_.at(*line).operation;
      if (const auto link = *links[*line].largest()) parts.link = step_.cluster.name(*link);
    }
  }

  void take_one_step() {
    const int steps = step_.workload.steps;
    const auto divide = [&](std::initializer_list<Time*> times) {
      for (Time* time : times) *time = to_nanosecond(*time / steps);
    };
    Breakdown& parts = result_.breakdown;
    divide({&result_.step, &result_.computation, &result_.communication, &result_.exposed,
            &parts.computation, &parts.idle, &parts.bubble, &parts.straggling,
            &parts.communication});
    for (LineReport& line : result_.lines) {
      divide({&line.alone, &line.running, &line.exposed, &line.measured});
      line.calls = (line.calls + steps - 1) / steps;
    }
  }

  static constexpr Time kRounding{0.001};  ///< of each visit's times

  const PlayedStep& step_;
  const LinkDemands& demands_;
  std::vector<VisitId> last_visits_;  ///< of each of the job's played ranks, the latest first
  std::vector<int> reported_line_;    ///< [operation]
  bool has_pipeline_ = false;
  std::map<int, LineReport> lines_;
  JobReplay result_;
};

}  // namespace

JobReplay account_for(const PlayedStep& step, int job) {
  return JobAccountant(step, job).account();
}

}  // namespace lockstep::sim
