#include "model/algorithms/one_sided.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/hash.hpp"
#include "model/plan/builder.hpp"
#include "model/plan/cursor.hpp"

namespace lockstep::one_sided {
namespace {

void add_signals(std::vector<Tally>& tallies, Rank peer, std::uint64_t signals) {
  const auto known = std::ranges::find(tallies, peer, &Tally::peer);
  if (known == tallies.end()) return tallies.push_back({peer, signals});
  known->signals += signals;
}

/// Gathers puts until something must come after them, and then lays them out together.
class RoundPlanner {
 public:
  RoundPlanner(const Topology& topology, Rank rank, Bytes chunk)
      : topology_(topology), rank_(rank), chunk_(chunk) {}

  void put(int call, const Operation& put) {
    // The engines and the proxy keep no order between them.
    const auto earlier = queues_.find(turn_of(put.peer));
    if (earlier != queues_.end() && earlier->second.proxied != put.proxied) lay_out();
    Queue& queue = queues_[turn_of(put.peer)];
    queue.proxied = put.proxied;
    Bytes done;
    do {
      const Bytes bytes = least(put.bytes - done, kLargestTransfer);
      queue.transfers.push_back({call, put.peer, done, done, bytes, done + bytes == put.bytes});
      done += bytes;
    } while (done < put.bytes);
  }

  void wait(const Operation& wait) {
    lay_out();
    if (rounds_.empty()) rounds_.emplace_back();
    add_signals(rounds_.back().waits, wait.peer, wait.awaited);
  }

  std::vector<Round> finish() && {
    lay_out();
    return std::move(rounds_);
  }

 private:
  struct Queue {
    bool proxied = false;
    std::vector<Put> transfers;
  };

  /// Each rank starts with the next and ends with itself, so that they do not all start on one.
  int turn_of(Rank peer) const {
    return (index(peer) - index(rank_) - 1 + topology_.ranks()) % topology_.ranks();
  }

  bool wants_waves(const std::vector<Put>& copies) const {
    std::vector<Bytes> sizes;
    for (const Put& copy : copies) {
      if (copy.peer != rank_) sizes.push_back(copy.bytes);
    }
    return chunk_ > 0_B &&
           sizes.size() + 1 == topology_.members(topology_.place(rank_).node).size() &&
           std::ranges::adjacent_find(sizes, std::not_equal_to()) != sizes.end();
  }

  void lay_out() {
    Round handover;
    std::vector<std::vector<Put>> layers;  // the nth transfer to each mapped peer
    for (const auto& [turn, queue] : std::exchange(queues_, {})) {
      if (!queue.proxied) layers.resize(std::max(layers.size(), queue.transfers.size()));
      for (std::size_t nth = 0; nth < queue.transfers.size(); ++nth) {
        (queue.proxied ? handover.proxied : layers[nth]).push_back(queue.transfers[nth]);
      }
    }
    const std::size_t first = rounds_.size();
    const bool proxies = !handover.proxied.empty();
    if (proxies) rounds_.push_back(std::move(handover));
    for (const std::vector<Put>& layer : layers) {
      // Bare signals need no round of their own.
      const bool copies = std::ranges::any_of(layer, &Put::moves_data);
      if (copies || rounds_.size() == first) rounds_.emplace_back();
      fill(rounds_.back(), layer);
    }
    if (proxies) rounds_.back().flushes = true;
  }

  void fill(Round& round, const std::vector<Put>& layer) const {
    for (Put transfer : layer) {
      if (std::exchange(transfer.signals, false)) add_signals(round.signals, transfer.peer, 1);
      if (transfer.moves_data()) round.copies.push_back(transfer);
    }
    if (wants_waves(round.copies)) round.chunk = chunk_;
  }

  const Topology& topology_;
  Rank rank_;
  Bytes chunk_;
  std::map<int, Queue> queues_;  ///< by turn
  std::vector<Round> rounds_;
};

Round copies_at(const Cursor& at) {
  const Instruction& instruction = at.instruction();
  Round round;
  for (int port = 0; port < instruction.ports(); ++port) {
    if (instruction.is_source(port)) continue;
    const Piece piece = at.piece(instruction.move_of(port));
    round.copies.push_back(
        {at.loop().call, at.port(port).peer, piece.input, piece.output, piece.bytes});
  }
  return round;
}

}  // namespace

std::uint64_t Round::waves() const {
  Bytes longest;
  for (const Put& copy : copies) longest = std::max(longest, copy.bytes);
  return pieces_in(longest, chunk);
}

std::vector<Put> Round::wave(std::uint64_t number) const {
  const Bytes done = chunk * number;
  std::vector<Put> wave;
  for (const Put& copy : copies) {
    if (copy.bytes <= done) continue;
    wave.push_back(
        {copy.call, copy.peer, copy.from + done, copy.to + done, least(chunk, copy.bytes - done)});
  }
  return wave;
}

std::vector<Round> plan_rounds(const Topology& topology, std::span<const Operation> operations,
                               Rank rank, Bytes chunk) {
  RoundPlanner planner(topology, rank, chunk);
  for (int call = 0; call < std::ssize(operations); ++call) {
    const Operation& operation = operations[call];
    operation.waits() ? planner.wait(operation) : planner.put(call, operation);
  }
  return std::move(planner).finish();
}

bool uses_engines(const Plan& plan) { return std::ranges::any_of(plan.loops, &Loop::on_engines); }

std::vector<Round> rounds_of(const Topology& topology, const Plan& plan) {
  const Program program = plan.program(topology);
  std::vector<Round> rounds;
  for (Cursor at(program, 0); !at.done(); at.advance()) {
    if (at.loop().on_engines) {
      rounds.push_back(copies_at(at));
      continue;
    }
    const Instruction& instruction = at.instruction();
    const bool waits = instruction.sinks == 0;
    if (rounds.empty() || (!waits && !rounds.back().waits.empty())) rounds.emplace_back();
    for (int port = 0; port < instruction.ports(); ++port) {
      add_signals(waits ? rounds.back().waits : rounds.back().signals, at.port(port).peer, 1);
    }
  }
  return rounds;
}

std::vector<Plan> cut_at_engines(std::vector<Plan> plans) {
  std::vector<Plan> parts;
  for (Plan& plan : plans) {
    if (!uses_engines(plan)) {
      parts.push_back(std::move(plan));
      continue;
    }
    for (std::uint32_t loop = 0; loop < plan.loops.size(); ++loop) {
      PlanBuilder builder(plan.rank);
      builder.begin_thread_block();
      builder.copy_loops(plan, {loop, 1}, 0);
      parts.push_back(std::move(builder).finish(plan.calls));
    }
  }
  return parts;
}

Call exchange_call(Bytes size, DataType type, int ranks, Rank rank, bool uneven,
                   std::uint64_t seed) {
  constexpr std::array<std::uint64_t, 3> kEighths{3, 9, 12};
  const int peers = std::max(ranks - 1, 1);
  const std::uint64_t even = size / size_of(type) / peers;
  const auto share = [&](int sender, int receiver) {
    const std::uint64_t eighths =
        uneven ? kEighths[hash_of(seed, sender, receiver) % kEighths.size()] : 8;
    return size_of(type) * (even * eighths / 8);
  };
  Call call{.collective = Collective::alltoallv, .type = type, .registered = true};
  Bytes sent;
  Bytes received;
  for (int distance = 1; distance <= peers; ++distance) {
    const int ahead = (index(rank) + distance) % ranks;
    const int behind = (index(rank) + ranks - distance) % ranks;
    sent += call.sends.emplace_back(Message{Rank{ahead}, sent, share(index(rank), ahead)}).bytes;
    received +=
        call.receives.emplace_back(Message{Rank{behind}, received, share(behind, index(rank))})
            .bytes;
  }
  return call;
}

std::vector<Operation> exchange_operations(const Topology& topology, const Call& call, Rank rank) {
  std::vector<Operation> operations;
  operations.reserve(call.sends.size() + call.receives.size());
  for (const Message& send : call.sends) {
    operations.push_back({send.peer, send.bytes, !topology.same_node(rank, send.peer)});
  }
  for (const Message& receive : call.receives) {
    operations.push_back({.peer = receive.peer, .awaited = 1});
  }
  return operations;
}

}  // namespace lockstep::one_sided
