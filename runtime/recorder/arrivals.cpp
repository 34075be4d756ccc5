#include "runtime/recorder/arrivals.hpp"

#include <algorithm>

namespace lockstep::runtime {
namespace {

using std::chrono::microseconds;

microseconds quantile_of(std::vector<microseconds> values, double share) {
  if (values.empty()) return {};
  const auto at =
      values.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, at);
  return *at;
}

/// Records of a graph's calls tell of the latest replay, which need not be the same one on all
/// ranks.
bool is_timed_alike(std::span<const Attendance> all) {
  return std::ranges::all_of(all, [&](const Attendance& one) {
    const CallProgress& progress = one.call->progress;
    return progress.precise && (progress.way != CallProgress::Way::graph ||
                                progress.launch == all.front().call->progress.launch);
  });
}

bool ends_together(const CallRecord& call) {
  constexpr std::array kEveryoneNeedsEveryone{Collective::allreduce, Collective::allgather,
                                              Collective::reducescatter, Collective::alltoall};
  return call.bytes > 0_B &&
         std::ranges::count(kEveryoneNeedsEveryone, call.signature.collective) > 0;
}

std::string span_name(const CallRecord& call) {
  std::string name = describe(call);
  if (call.role != CallRecord::Role::collective) name += fmt::format(", rank {}", call.peer);
  return call.progress.state == CallProgress::State::running ? name + ", unfinished" : name;
}

}  // namespace

Roster roster_of(const JobRecords& job) {
  Roster roster;
  for (const FlightRecord& record : job) {
    for (const CallRecord& call : record.calls) {
      if (call.role == CallRecord::Role::collective)
        roster[call.ordinal].push_back({record.rank, &call});
    }
  }
  return roster;
}

std::vector<microseconds> clock_offsets(const JobRecords& job, const Roster& roster) {
  std::vector<microseconds> offsets(job.size());
  const auto first = std::ranges::find_if(job, &FlightRecord::is_here);
  std::map<std::string_view, std::vector<microseconds>> samples;  // by host
  for (const auto& [ordinal, all] : roster) {
    if (!ends_together(*all.front().call) || !is_timed_alike(all)) continue;
    std::map<std::string_view, Instant> first_ends;
    for (const auto [rank, call] : all) {
      if (call->progress.state != CallProgress::State::done) continue;
      Instant& end = first_ends.try_emplace(job[index(rank)].host, Instant::max()).first->second;
      end = std::min(end, call->progress.ended);
    }
    if (!first_ends.contains(first->host)) continue;
    for (const auto& [host, end] : first_ends)
      samples[host].push_back(end - first_ends.at(first->host));
  }
  for (const FlightRecord& record : job)
    offsets[index(record.rank)] = quantile_of(samples[record.host], 0.5);
  return offsets;
}

Arrivals compare_arrivals(const JobRecords& job, const Roster& roster) {
  const std::vector<microseconds> offsets = clock_offsets(job, roster);
  const auto present = std::ranges::count_if(job, &FlightRecord::is_here);
  Arrivals arrivals{.ranks = std::vector<Punctuality>(job.size())};
  std::vector<std::vector<microseconds>> lateness(job.size());
  for (const auto& [ordinal, all] : roster) {
    if (present < 2 || std::ssize(all) != present || !is_timed_alike(all)) continue;
    std::vector<std::pair<Instant, int>> starts;
    for (const auto [rank, call] : all) {
      starts.emplace_back(call->progress.started - offsets[index(rank)], index(rank));
    }
    std::ranges::sort(starts);
    const std::size_t middle = (starts.size() - 2) / 2;  // of the others
    for (std::size_t place = 0; place < starts.size(); ++place) {
      const Instant others = starts[place <= middle ? middle + 1 : middle].first;
      lateness[starts[place].second].push_back(starts[place].first - others);
    }
    ++arrivals.ranks[starts.back().second].last_in;
    ++arrivals.calls;
  }
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    arrivals.ranks[rank].usual = quantile_of(lateness[rank], 0.5);
    arrivals.ranks[rank].nearly_always = quantile_of(lateness[rank], 0.25);
  }
  return arrivals;
}

Trace timeline_of(std::span<const JobRecords> jobs) {
  std::size_t tracks = 0;
  for (const JobRecords& job : jobs) tracks += job.size();
  Trace trace;
  for (const JobRecords& job : jobs) {
    const std::vector<microseconds> offsets = clock_offsets(job, roster_of(job));
    for (const FlightRecord& record : job) {
      const auto since_1970 = [&](Instant time) -> Time {
        return (time - offsets[index(record.rank)]).time_since_epoch();
      };
      const std::size_t kept = std::min(record.calls.size(), Trace::kMaxSpans / tracks);
      for (const CallRecord& call : std::span(record.calls).last(kept)) {
        const CallProgress& progress = call.progress;
        if (progress.started == Instant{}) continue;
        const bool is_running = progress.state == CallProgress::State::running;
        const Instant end = std::max(progress.started, is_running ? record.taken : progress.ended);
        trace.spans.push_back({fmt::format("job {}", record.job),
                               fmt::format("rank {} ({})", record.rank, record.host),
                               span_name(call), since_1970(progress.started), since_1970(end)});
      }
    }
  }
  if (trace.spans.empty()) return trace;
  const Time origin = std::ranges::min_element(trace.spans, {}, &Trace::Span::begin)->begin;
  for (Trace::Span& span : trace.spans) {
    span.begin -= origin;
    span.end -= origin;
  }
  return trace;
}

}  // namespace lockstep::runtime
