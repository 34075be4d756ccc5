#include "backend/sim/engines.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "backend/sim/network.hpp"
#include "model/cost/engines.hpp"
#include "model/cost/step_timing.hpp"

namespace lockstep::sim {
namespace {

using one_sided::Put;
using one_sided::Round;
using one_sided::Tally;

std::vector<std::vector<Round>> rounds_within_limits(const OneSidedJob& job) {
  std::vector<std::vector<Round>> all;
  std::uint64_t copies = 0;
  std::uint64_t proxied = 0;
  for (int rank = 0; rank < job.topology.ranks(); ++rank) {
    for (const Round& round : all.emplace_back(job.rounds_of(Rank{rank}))) {
      for (const Put& copy : round.copies) copies += pieces_in(copy.bytes, round.chunk);
      proxied += round.proxied.size();
    }
    if (copies > kMaxCopies || proxied > kMaxProxiedTransfers) {
      throw BadInput(
          "the simulator's limits are {} copies and {} puts between nodes, and this job has more. "
          "Use fewer ranks, smaller sizes or larger chunks",
          kMaxCopies, kMaxProxiedTransfers);
    }
  }
  return all;
}

class RoundPlayer {
 public:
  RoundPlayer(const OneSidedJob& job, std::vector<std::vector<Round>> plans,
              const RunOptions& options)
      : job_(job),
        options_(options),
        machine_(job.cluster.machine()),
        rates_(capacities(job.cluster, options.faults)),
        network_(usable(rates_)) {
    for (std::vector<Round>& rounds : plans) {
      const Rank rank{static_cast<int>(streams_.size())};
      const Place place = place_of(rank);
      GpuEngines& engines =
          gpus_.try_emplace({place.node, place.gpu}, GpuEngines{machine_.engines.count})
              .first->second;
      streams_.push_back({rank, std::move(rounds), &engines});
    }
  }

  RunResult play() {
    const std::vector<Time> starts = delays(job_.topology.ranks(), options_.faults);
    refuse_dead_ranks(job_.topology, starts);
    for (RankStream& stream : streams_) {
      network_.at(starts[index(stream.rank)] + machine_.performance.launch, [&] { go_on(stream); });
    }
    network_.run();
    for (const RankStream& stream : streams_) {
      if (!stream.waiting) continue;
      throw Failure("stall: rank {} waits for a signal that rank {} never sends", stream.rank,
                    stream.lacking()->peer);
    }
    return result();
  }

 private:
  struct GpuEngines {
    int idle;
    std::deque<FlowNetwork::Callback> queued;
  };

  struct RankStream {
    Rank rank;
    std::vector<Round> rounds;
    GpuEngines* engines;
    std::size_t round = 0;
    std::uint64_t wave = 0;       ///< the round's next
    std::deque<Put> unsubmitted;  ///< of the current wave
    std::size_t copying = 0;
    std::map<Rank, std::deque<Put>> with_proxy;  ///< the front ones are on their way
    std::size_t unconfirmed = 0;
    std::map<Rank, std::uint64_t> unclaimed;  ///< signals that no wait has yet taken
    bool waiting = false;

    const Tally* lacking() const {
      for (const Tally& wait : rounds[round].waits) {
        const auto have = unclaimed.find(wait.peer);
        if (have == unclaimed.end() || have->second < wait.signals) return &wait;
      }
      return nullptr;
    }
  };

  /// No flow is started on a dead link, and SimGrid wants every rate above 0.
  static std::vector<Rate> usable(std::vector<Rate> rates) {
    std::ranges::replace(rates, Rate{}, Rate{1});
    return rates;
  }

  void after(Time delay, FlowNetwork::Callback callback) {
    network_.at(network_.now() + delay, std::move(callback));
  }

  Place place_of(Rank rank) const {
    const Place place = job_.topology.place(rank);
    return {job_.nodes.empty() ? place.node : job_.nodes[place.node], place.gpu};
  }

  Route route_between(Rank from, Rank to) const {
    const Route route = job_.cluster.route(place_of(from), place_of(to));
    for (const Resource resource : route.resources()) {
      if (rates_[index(resource)] == Rate{})
        stall_at(job_.cluster.name(resource), job_.topology, from, to);
    }
    return route;
  }

  Time latency_between(Rank from, Rank to) const {
    return latency(machine_, Protocol::simple, route_between(from, to));
  }

  void send(Rank from, const Put& transfer, Time at_least, const FlowNetwork::Callback& on_end) {
    const Route route = route_between(from, transfer.peer);
    const double bytes = link_bytes(machine_, Protocol::simple, route, transfer.bytes);
    std::vector<Use> uses;
    std::map<ResourceKind, Bytes> kinds;
    for (const Resource resource : route.resources()) {
      uses.push_back({index(resource)});
      if (transfer.moves_data()) loads_[resource] += bytes;
      kinds[job_.cluster.kind(resource)] = transfer.bytes;
    }
    for (const auto& [kind, payload] : kinds) carried_[kind] += payload;
    ++transfers_;
    network_.send(uses, bytes, at_least, [=, this, begin = network_.now()] {
      if (Trace* trace = options_.trace; trace != nullptr && !trace->full()) {
        trace->spans.push_back({fmt::format("rank {}", from),
                                fmt::format("to rank {}", transfer.peer), readable(transfer.bytes),
                                begin, network_.now()});
      }
      on_end();
    });
  }

  /// Starts the stream's next batch, or else its round's signals.
  void go_on(RankStream& stream) {
    if (options_.progress) options_.progress("copying", finished_share());
    if (stream.round == stream.rounds.size()) {
      ++finished_;
      end_ = network_.now();
      return;
    }
    const Round& round = stream.rounds[stream.round];
    if (stream.unsubmitted.empty() && stream.wave < round.waves()) {
      std::ranges::copy(round.wave(stream.wave++), std::back_inserter(stream.unsubmitted));
    }
    if (!stream.unsubmitted.empty()) return after(machine_.engines.batch, [&] { submit(stream); });
    if (round.only_copies()) return end_round(stream);
    after(machine_.engines.batch, [&] { signal(stream); });
  }

  void submit(RankStream& stream) {
    stream.copying = job_.batched ? stream.unsubmitted.size() : 1;
    for (std::size_t left = stream.copying; left > 0; --left, stream.unsubmitted.pop_front()) {
      stream.engines->queued.emplace_back([this, &stream, copy = stream.unsubmitted.front()] {
        send(stream.rank, copy, cost::engine_time(machine_.engines, copy.bytes), [this, &stream] {
          ++stream.engines->idle;
          dispatch(*stream.engines);
          if (--stream.copying == 0) go_on(stream);
        });
      });
    }
    dispatch(*stream.engines);
  }

  void dispatch(GpuEngines& engines) {
    for (; engines.idle > 0 && !engines.queued.empty(); engines.queued.pop_front()) {
      --engines.idle;
      after(machine_.engines.copy, std::move(engines.queued.front()));
    }
  }

  void signal(RankStream& stream) {
    const Round& round = stream.rounds[stream.round];
    for (const Put& transfer : round.proxied) {
      ++stream.unconfirmed;
      std::deque<Put>& queue = stream.with_proxy[transfer.peer];
      queue.push_back(transfer);
      if (queue.size() == 1) forward(stream, queue);
    }
    for (const Tally tally : round.signals) {
      after(latency_between(stream.rank, tally.peer),
            [this, &stream, tally] { raise(stream.rank, tally); });
    }
    stream.waiting = true;
    try_to_end_round(stream);
  }

  /// The proxy sends a peer's transfers one after another, and the peer confirms each.
  void forward(RankStream& stream, std::deque<Put>& queue) {
    send(stream.rank, queue.front(), {}, [this, &stream, &queue] {
      const Put sent = queue.front();
      queue.pop_front();
      if (!queue.empty()) forward(stream, queue);
      const Time way = latency_between(stream.rank, sent.peer);
      if (sent.signals) after(way, [this, &stream, sent] { raise(stream.rank, {sent.peer, 1}); });
      after(2 * way, [this, &stream] {
        --stream.unconfirmed;
        try_to_end_round(stream);
      });
    });
  }

  void raise(Rank sender, Tally tally) {
    RankStream& receiver = streams_[index(tally.peer)];
    receiver.unclaimed[sender] += tally.signals;
    try_to_end_round(receiver);
  }

  void try_to_end_round(RankStream& stream) {
    if (!stream.waiting) return;
    const Round& round = stream.rounds[stream.round];
    if ((round.flushes && stream.unconfirmed > 0) || stream.lacking() != nullptr) return;
    for (const Tally& wait : round.waits) stream.unclaimed[wait.peer] -= wait.signals;
    stream.waiting = false;
    end_round(stream);
  }

  void end_round(RankStream& stream) {
    ++stream.round;
    stream.wave = 0;
    go_on(stream);
  }

  double finished_share() const { return static_cast<double>(finished_) / job_.topology.ranks(); }

  RunResult result() const {
    RunResult result{.time = to_nanosecond(end_),
                     .thread_blocks = streams_.size(),
                     .thread_blocks_played = streams_.size(),
                     .steps_played = transfers_};
    for (const auto& [resource, bytes] : loads_) result.loads.push_back({resource, bytes});
    result.links = utilisation(job_.cluster, rates_, result.loads, result.time);
    for (LinkUse& use : result.links) use.bytes = carried_.at(use.kind);
    return result;
  }

  const OneSidedJob& job_;
  const RunOptions& options_;
  const Machine& machine_;
  std::vector<Rate> rates_;
  std::map<std::pair<int, int>, GpuEngines> gpus_;  ///< by node and GPU
  std::vector<RankStream> streams_;
  std::map<Resource, double> loads_;
  std::map<ResourceKind, Bytes> carried_;
  std::uint64_t transfers_ = 0;
  int finished_ = 0;
  Time end_{};
  FlowNetwork network_;  // last: its callbacks use the rest
};

}  // namespace

RunResult simulate_rounds(const OneSidedJob& job, const RunOptions& options) {
  return RoundPlayer(job, rounds_within_limits(job), options).play();
}

}  // namespace lockstep::sim
