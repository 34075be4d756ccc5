#include "backend/sim/streams.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace lockstep::sim {
namespace {

class StreamPlayer {
 public:
  StreamPlayer(const Workload& workload, const LinkDemands& demands, int ranks, Rank watched,
               const Options& options)
      : workload_(workload),
        demands_(demands),
        watched_(watched),
        options_(options),
        timeline_{.ends = std::vector<Time>(ranks)},
        network_(demands.capacities) {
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
      network_.at(starts[rank], [this, rank] { advance(Rank{rank}); });
    }
    network_.run();
    return std::move(timeline_);
  }

 private:
  struct Order {
    int stream;
    std::vector<std::pair<int, std::size_t>> after;  ///< streams, and how far they must have got
  };

  /// One stream of one rank.
  struct Position {
    std::size_t done = 0;
    bool busy = false;
    Time arrived{};
  };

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
    for (const Operation& operation : workload_.operations) {
      Order order{number(operation.stream)};
      for (const std::string& name : operation.after) {
        const int stream = number(name);
        order.after.emplace_back(stream, queues_[stream].size());
      }
      queues_[order.stream].push_back(static_cast<int>(orders_.size()));
      orders_.push_back(std::move(order));
    }
  }

  Position& position(Rank rank, int stream) {
    return positions_[index(rank) * queues_.size() + stream];
  }

  int communicator(int operation, Rank rank) const {
    return communicator_of_[workload_.operations[operation].group][index(rank)];
  }

  /// Starts whatever the rank can, and passes over the operations of groups that it is not in.
  void advance(Rank rank) {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int stream = 0; stream < std::ssize(queues_); ++stream) {
        Position& at = position(rank, stream);
        if (at.busy || at.done == queues_[stream].size()) continue;
        const int operation = queues_[stream][at.done];
        const auto reached = [&](const auto& wait) {
          return position(rank, wait.first).done >= wait.second;
        };
        if (communicator(operation, rank) < 0) {
          ++at.done;
          moved = true;
        } else if (std::ranges::all_of(orders_[operation].after, reached)) {
          at.busy = true;
          at.arrived = network_.now();
          arrive(operation, rank);
        }
      }
    }
  }

  void arrive(int operation, Rank rank) {
    const Operation& what = workload_.operations[operation];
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
    for (const auto& [use, bytes] : call.contested)
      network_.send({&use, 1}, bytes, call.alone.time, flow_ends);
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
    const Operation& what = workload_.operations[operation];
    Position& at = position(rank, orders_[operation].stream);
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
    at.busy = false;
    ++at.done;
    advance(rank);
  }

  const Workload& workload_;
  const LinkDemands& demands_;
  Rank watched_;
  const Options& options_;
  std::vector<Order> orders_;                      ///< [operation]
  std::vector<std::vector<int>> queues_;           ///< [stream]: its operations
  std::vector<std::vector<int>> communicator_of_;  ///< [group][rank]; -1 if it is in none
  std::vector<Position> positions_;
  std::map<std::pair<int, int>, Meeting> meetings_;  ///< [operation, communicator]
  std::size_t left_ = 0;
  Timeline timeline_;
  Network network_;
};

}  // namespace

Timeline play_streams(const Workload& workload, const LinkDemands& demands,
                      std::span<const Time> starts, Rank watched, const Options& options) {
  return StreamPlayer(workload, demands, static_cast<int>(starts.size()), watched, options)
      .play(starts);
}

}  // namespace lockstep::sim
