#include "backend/sim/streams.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "backend/sim/shared_link.hpp"

namespace lockstep::sim {
namespace {

class StreamPlayer {
 public:
  StreamPlayer(const Workload& workload, const LinkDemands& demands, int ranks, Rank watched,
               const RunOptions& options)
      : workload_(workload),
        demands_(demands),
        watched_(watched),
        options_(options),
        timeline_{.ends = std::vector<Time>(ranks)},
        network_({}) {
    for (const Rate capacity : demands.capacities) links_.emplace_back(network_, capacity);
    queue_operations();
    positions_.resize(queues_.size() * ranks);
    for (const auto& communicators : demands.communicators) {
      std::vector<int>& own = communicator_of_.emplace_back(ranks, -1);
      for (int i = 0; i < std::ssize(communicators); ++i) {
        for (const Rank rank : communicators[i]) own[index(rank)] = i;
      }
    }
  }

  Timeline play(std::span<const Time> starts) && {
    for (int rank = 0; rank < std::ssize(starts); ++rank) {
      network_.at(starts[rank], [this, rank] {
        for (int stream = 0; stream < std::ssize(queues_); ++stream) advance(Rank{rank}, {stream});
      });
    }
    network_.run();
    return std::move(timeline_);
  }

 private:
  /// Where an operation is queued, and what it waits for.
  struct QueueEntry {
    int stream;
    std::vector<std::pair<int, std::size_t>> after;  ///< streams, and how far they must have got
  };

  /// One stream of one rank.
  struct StreamState {
    std::size_t done = 0;
    std::uint32_t waits_met = 0;  ///< of the next operation's QueueEntry::after
    bool held = false;            ///< that operation has started, or is in `sleepers_`
    Time arrived{};
  };

  /// A collective that some of its ranks have reached.
  struct Meeting {
    std::size_t arrived = 0;
    int flows = 0;
    Time started{};
  };

  void queue_operations() {
    std::map<std::string_view, int> numbers;
    const auto number = [&](std::string_view stream) {
      const int found = numbers.try_emplace(stream, numbers.size()).first->second;
      queues_.resize(numbers.size());
      return found;
    };
    for (const WorkloadOperation& operation : workload_.operations) {
      QueueEntry order{number(operation.stream)};
      for (const std::string& name : operation.after) {
        const int stream = number(name);
        order.after.emplace_back(stream, queues_[stream].size());
      }
      queues_[order.stream].push_back(static_cast<int>(orders_.size()));
      orders_.push_back(std::move(order));
    }
  }

  StreamState& position(Rank rank, int stream) {
    return positions_[index(rank) * queues_.size() + stream];
  }

  int communicator(int operation, Rank rank) const {
    return communicator_of_[workload_.operations[operation].group][index(rank)];
  }

  /// Starts the next operation of each `ready` stream, or puts the stream to sleep until the one
  /// that it waits for has got far enough. Operations of groups that the rank is not in are passed
  /// over.
  void advance(Rank rank, std::vector<int> ready) {
    while (!ready.empty()) {
      const int stream = ready.back();
      ready.pop_back();
      StreamState& at = position(rank, stream);
      if (at.held || at.done == queues_[stream].size()) continue;
      const int operation = queues_[stream][at.done];
      if (communicator(operation, rank) < 0) {
        move_on(rank, stream, ready);
        continue;
      }
      at.held = true;
      const auto& after = orders_[operation].after;
      for (; at.waits_met < after.size(); ++at.waits_met) {
        const auto [awaited, needed] = after[at.waits_met];
        if (position(rank, awaited).done >= needed) continue;
        sleepers_.insert({{rank, awaited, needed}, stream});
        break;
      }
      if (at.waits_met < after.size()) continue;
      at.arrived = network_.now();
      arrive(operation, rank);
    }
  }

  /// Counts the stream's operation as done, and adds the streams that may now go on to `ready`.
  void move_on(Rank rank, int stream, std::vector<int>& ready) {
    StreamState& at = position(rank, stream);
    at = {.done = at.done + 1};
    ready.push_back(stream);
    const auto [first, last] = sleepers_.equal_range({rank, stream, at.done});
    for (auto sleeper = first; sleeper != last; ++sleeper) {
      position(rank, sleeper->second).held = false;
      ready.push_back(sleeper->second);
    }
    sleepers_.erase(first, last);
  }

  void arrive(int operation, Rank rank) {
    const WorkloadOperation& what = workload_.operations[operation];
    if (!what.collective) {
      return network_.at(network_.now() + what.duration, [this, operation, rank] {
        leave(operation, rank, position(rank, orders_[operation].stream).arrived);
      });
    }
    const int which = communicator(operation, rank);
    Meeting& meeting = meetings_[{operation, which}];
    if (++meeting.arrived < demands_.communicators[what.group][which].size()) return;

    const LinkDemand& call = demands_.calls[demands_.first_call[operation] + which];
    const auto flow_ends = [this, operation, which] { end_flow(operation, which); };
    meeting.started = network_.now();
    meeting.flows = 1 + static_cast<int>(call.contested.size());
    network_.at(network_.now() + call.alone.time, flow_ends);
    for (const auto& [link, bytes] : call.contested)
      links_[link].send(bytes, call.alone.time, flow_ends);
  }

  void end_flow(int operation, int which) {
    const auto meeting = meetings_.find({operation, which});
    if (--meeting->second.flows > 0) return;
    const Time started = meeting->second.started;
    meetings_.erase(meeting);
    for (const Rank rank : demands_.communicators[workload_.operations[operation].group][which]) {
      leave(operation, rank, started);
    }
  }

  void leave(int operation, Rank rank, Time started) {
    const WorkloadOperation& what = workload_.operations[operation];
    const StreamState& at = position(rank, orders_[operation].stream);
    const Time now = network_.now();
    if (rank == watched_) {
      const int call =
          what.collective ? demands_.first_call[operation] + communicator(operation, rank) : -1;
      timeline_.visits.push_back({operation, call, at.arrived, started, now});
    }
    if (options_.trace != nullptr && !options_.trace->full() && now > started) {
      options_.trace->spans.push_back(
          {fmt::format("rank {}", rank), what.stream,
           what.collective ? fmt::format("{} {}", *what.collective, readable(what.bytes))
                           : "compute",
           started, now});
    }
    constexpr std::size_t kReportEvery = 1U << 12U;
    if (++left_ % kReportEvery == 0 && options_.progress) {
      options_.progress(
          "replaying",
          static_cast<double>(left_) / static_cast<double>(orders_.size() * timeline_.ends.size()));
    }
    timeline_.ends[index(rank)] = now;
    std::vector<int> ready;
    move_on(rank, orders_[operation].stream, ready);
    advance(rank, std::move(ready));
  }

  const Workload& workload_;
  const LinkDemands& demands_;
  Rank watched_;
  const RunOptions& options_;
  std::vector<QueueEntry> orders_;                 ///< [operation]
  std::vector<std::vector<int>> queues_;           ///< [stream]: its operations
  std::vector<std::vector<int>> communicator_of_;  ///< [group][rank]; -1 if it is in none
  std::vector<StreamState> positions_;
  std::map<std::pair<int, int>, Meeting> meetings_;  ///< [operation, communicator]
  /// By rank, awaited stream and how far it must get: the streams that wait for that.
  std::multimap<std::tuple<Rank, int, std::size_t>, int> sleepers_;
  std::size_t left_ = 0;  ///< operations that ranks have left, for the progress display
  Timeline timeline_;
  std::deque<SharedLink> links_;
  FlowNetwork network_;
};

}  // namespace

Timeline play_streams(const Workload& workload, const LinkDemands& demands,
                      std::span<const Time> starts, Rank watched, const RunOptions& options) {
  return StreamPlayer(workload, demands, static_cast<int>(starts.size()), watched, options)
      .play(starts);
}

}  // namespace lockstep::sim
