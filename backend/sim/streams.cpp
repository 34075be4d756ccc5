#include "backend/sim/streams.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "backend/sim/shared_link.hpp"

namespace lockstep::sim {
namespace {

class StreamPlayer {
 public:
  StreamPlayer(const Workload& workload, const LinkDemands& demands,
               const ProgressFunction& progress)
      : workload_(workload), demands_(demands), progress_(progress), network_({}) {
    for (const Rate capacity : demands.capacities) links_.emplace_back(network_, capacity);
    for (int rank = 0; rank < std::ssize(demands.ranks); ++rank) prepare(rank);
  }

  Visits play() && {
    for (int rank = 0; rank < std::ssize(demands_.ranks); ++rank) {
      network_.at(demands_.ranks[rank].start, [this, rank] {
        for (int entry = 0; entry < std::ssize(states_[rank]); ++entry) {
          if (states_[rank][entry].awaited == 0) arrive({rank, entry}, {rank, -1});
        }
      });
    }
    network_.run();
    if (!meetings_.empty()) explain_stall();
    return std::move(visits_);
  }

 private:
  struct EntryState {
    int awaited;   ///< entries that have yet to end
    int turn = 0;  ///< of a call: how many the rank makes before it on that communicator
  };

  /// A call that some of its ranks have reached.
  struct Meeting {
    std::vector<VisitId> arrivals;
    int flows = 0;
    Time due{};  ///< when it would end alone
  };
  using Meetings = std::map<std::pair<int, int>, Meeting>;  ///< by played communicator and turn

  const RankProgram::Entry& entry_of(VisitId id) const {
    return demands_.program(id.rank).entries[id.entry];
  }
  const WorkloadOperation& operation_of(VisitId id) const {
    return workload_.operations[entry_of(id).operation];
  }
  Visit& visit(VisitId id) { return visits_[id.rank][id.entry]; }

  void prepare(int rank) {
    const RankProgram& program = demands_.program(rank);
    const std::vector<int>& behind = demands_.programs.behind[index(demands_.ranks[rank].rank)];
    std::map<int, int> turns;
    std::vector<EntryState>& states = states_.emplace_back();
    states.reserve(program.entries.size());
    for (const RankProgram::Entry& entry : program.entries)
      states.push_back({entry.awaited, entry.handle < 0 ? 0 : turns[behind[entry.handle]]++});
    visits_.emplace_back(states.size());
    total_ += states.size();
  }

  void arrive(VisitId id, VisitId cause) {
    const Time now = network_.now();
    visit(id) = {.arrived = now, .started = now, .cause = cause};
    const WorkloadOperation& what = operation_of(id);
    if (!what.collective) {
      const double speed = what.activity == Activity::idle ? 1 : demands_.ranks[id.rank].speed;
      const Time duration = demands_.durations[entry_of(id).operation];
      return network_.at(now + duration * entry_of(id).share / speed, [this, id] { leave(id); });
    }
    const int communicator = demands_.played_communicator(id.rank, id.entry);
    const auto meeting =
        meetings_.try_emplace({communicator, states_[id.rank][id.entry].turn}).first;
    std::vector<VisitId>& arrivals = meeting->second.arrivals;
    arrivals.push_back(id);
    require_match(arrivals.front(), id);
    if (std::ssize(arrivals) < demands_.communicators[communicator].members) return;
    for (const VisitId member : arrivals) {
      visit(member).started = now;
      visit(member).cause = cause;
    }
    start_call(meeting, demands_.demand(id.rank, id.entry), what.calls * what.slowdown);
  }

  void start_call(Meetings::iterator meeting, const LinkDemand& call, double times) {
    const Time alone = call.alone.result.time * times;
    meeting->second.due = network_.now() + alone;
    meeting->second.flows = 1;
    network_.at(meeting->second.due, [this, meeting] { end_flow(meeting, std::nullopt); });
    for (const ContestedLoad& load : call.contested) {
      meeting->second.flows += load.flows;
      for (int flow = 0; flow < load.flows; ++flow) {
        links_[load.link].send(load.bytes * times, alone,
                               [this, meeting, &load] { end_flow(meeting, load.resource); });
      }
    }
  }

  void end_flow(Meetings::iterator meeting, std::optional<Resource> link) {
    if (--meeting->second.flows > 0) return;
    const Meeting ended = std::move(meetings_.extract(meeting).mapped());
    if (to_nanosecond(network_.now() - ended.due) == Time{}) link.reset();
    for (const VisitId member : ended.arrivals) {
      visit(member).held_by = link;
      leave(member);
    }
  }

  void leave(VisitId id) {
    visit(id).ended = network_.now();
    constexpr std::size_t kReportEvery = 1U << 12U;
    if (++left_ % kReportEvery == 0 && progress_)
      progress_("replaying", static_cast<double>(left_) / static_cast<double>(total_));
    for (const int follower : demands_.program(id.rank).followers_of(id.entry)) {
      if (--states_[id.rank][follower].awaited == 0) arrive({id.rank, follower}, id);
    }
  }

  std::string describe(VisitId id) const {
    const WorkloadOperation& what = operation_of(id);
    return fmt::format("rank {} is in {}{} of {} on line {}", demands_.ranks[id.rank].rank,
                       what.calls > 1 ? fmt::format("{} x ", what.calls) : "", what.verb(),
                       readable(what.bytes), what.line);
  }

  void require_match(VisitId first, VisitId other) const {
    const std::vector<int>& same_call = demands_.programs.same_call;
    if (same_call[entry_of(first).operation] == same_call[entry_of(other).operation] &&
        operation_of(first).calls == operation_of(other).calls) {
      return;
    }
    throw BadInput("{}: calls do not match: {}, and {}", workload_.origin, describe(first),
                   describe(other));
  }

  /// A rank that has yet to reach the meeting of `waiter`.
  Rank absent_from(const Meeting& meeting, VisitId waiter) const {
    const Rank own = demands_.ranks[waiter.rank].rank;
    const WorkloadCommunicator& communicator =
        demands_.programs
            .communicators[demands_.programs.behind[index(own)][entry_of(waiter).handle]];
    return *std::ranges::find_if(communicator.ranks, [&](Rank rank) {
      if (communicator.of_messages) return rank != own;
      return std::ranges::count(meeting.arrivals, demands_.rank_played_by[index(rank)],
                                &VisitId::rank) == 0;
    });
  }

  /// Follows who waits for whom, until that comes round or reaches a rank that has ended.
  [[noreturn]] void explain_stall() const {
    constexpr std::size_t kMostTold = 8;
    std::map<int, std::pair<const Meeting*, VisitId>> earliest;  // by played rank
    for (const auto& [key, meeting] : meetings_) {
      for (const VisitId id : meeting.arrivals) {
        const auto known = earliest.try_emplace(id.rank, &meeting, id).first;
        if (id.entry < known->second.second.entry) known->second = {&meeting, id};
      }
    }
    std::vector<std::string> waits;
    std::set<int> told;
    for (int rank = earliest.begin()->first;
         told.insert(rank).second && told.size() <= kMostTold;) {
      const auto [meeting, waiter] = earliest.at(rank);
      const Rank absent = absent_from(*meeting, waiter);
      waits.push_back(fmt::format("{}, and waits for rank {}", describe(waiter), absent));
      rank = demands_.rank_played_by[index(absent)];
      if (earliest.contains(rank)) continue;
      waits.back() += ", which makes no more calls";
      break;
    }
    throw Failure("{}: the step stalled: {}", workload_.origin, fmt::join(waits, "; "));
  }

  const Workload& workload_;
  const LinkDemands& demands_;
  const ProgressFunction& progress_;
  std::vector<std::vector<EntryState>> states_;  ///< [played rank][entry]
  Visits visits_;
  Meetings meetings_;
  std::size_t total_ = 0;  ///< entries of all played ranks
  std::size_t left_ = 0;   ///< those that have ended
  std::deque<SharedLink> links_;
  FlowNetwork network_;
};

}  // namespace

Visits play_streams(const Workload& workload, const LinkDemands& demands,
                    const ProgressFunction& progress) {
  Visits visits = StreamPlayer(workload, demands, progress).play();
  for (std::vector<Visit>& of_rank : visits) {
    for (Visit& visit : of_rank) {
      for (Time* time : {&visit.arrived, &visit.started, &visit.ended})
        *time = to_nanosecond(*time);
    }
  }
  return visits;
}

}  // namespace lockstep::sim
