#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <set>

#include "model/algorithms/one_sided.hpp"
#include "model/machine/topology.hpp"
#include "tests/support/machines.hpp"

namespace lockstep::one_sided {
namespace {

int pick(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

using Group = std::vector<Operation>;
using Pair = std::pair<Rank, Rank>;  ///< sender and receiver

/// Each rank's groups. A wait is only for signals that were drawn before it, so all can end.
struct Script {
  Topology topology;
  Bytes chunk;
  std::vector<std::vector<Group>> groups;
};

Script pick_script() {
  const Topology topology(test::mesh_machine(4), pick(1, 2), pick(1, 4));
  // In large units, some puts are longer than a transfer may be.
  const Bytes unit = pick(0, 2) == 0 ? 128_MiB : 1_KiB;
  Script script{topology, unit * pick(0, 9), {std::size_t(topology.ranks()), {Group()}}};
  std::map<Pair, int> unclaimed;
  const auto put = [&](Rank from, Rank to) {
    const Bytes bytes = pick(0, 4) == 0 ? 0_B : unit * pick(0, 20) + 1_B * pick(0, 1);
    const bool proxied = !topology.same_node(from, to) || pick(0, 9) == 0;
    script.groups[index(from)].back().push_back({to, bytes, proxied});
    ++unclaimed[{from, to}];
  };
  for (int left = pick(0, 60); left > 0; --left) {
    const Rank rank{pick(0, topology.ranks() - 1)};
    const Rank peer{pick(0, topology.ranks() - 1)};
    const int action = pick(0, 5);
    if (action == 0) {
      script.groups[index(rank)].emplace_back();
    } else if (action == 1) {
      for (int each = 0; each < topology.ranks(); ++each) put(rank, Rank{each});
    } else if (int& signals = unclaimed[{peer, rank}]; action <= 3 && signals > 0) {
      const int awaited = pick(1, signals);
      signals -= awaited;
      script.groups[index(rank)].back().push_back(
          {.peer = peer, .awaited = std::uint64_t(awaited)});
    } else {
      put(rank, peer);
    }
  }
  return script;
}

/// The engines, proxies and signals of all ranks, moving one thing at a time in a seeded order. It
/// takes every freedom that Round allows, and checks the promises against the script alone.
class Interleaver {
 public:
  Interleaver(const Script& script, unsigned seed) : script_(script), random_(seed) {
    for (int rank = 0; rank < script.topology.ranks(); ++rank) actors_.push_back({Rank{rank}});
    for (Actor& actor : actors_) begin_group(actor);
  }

  void run() {
    for (std::vector<std::function<void()>> moves; !(moves = possible_moves()).empty();) {
      moves[random_() % moves.size()]();
    }
    for (const Actor& actor : actors_)
      RC_ASSERT(actor.group == script_.groups[index(actor.rank)].size());
    for (const auto& [pair, puts] : puts_) RC_ASSERT(signals_[pair] == puts.size());
  }

 private:
  struct PutState {
    Bytes missing;
    std::size_t nth;                          ///< to its peer
    std::map<Rank, std::uint64_t> preceding;  ///< the signals that the waits before it are for
  };

  struct Actor {
    Rank rank;
    std::size_t group = 0;
    std::map<int, PutState*> puts;          ///< of this group, by call
    std::map<Rank, std::uint64_t> wanted;   ///< by the script's waits so far
    std::map<Rank, std::uint64_t> awaited;  ///< by the rounds' waits so far
    std::deque<Round> rounds;
    std::uint64_t wave = 0;
    std::vector<Put> copying;
    std::map<Rank, std::deque<Put>> with_proxy;
  };

  void begin_group(Actor& actor) {
    const Group& group = script_.groups[index(actor.rank)][actor.group];
    actor.puts.clear();
    for (int call = 0; call < std::ssize(group); ++call) {
      const Operation& operation = group[call];
      if (operation.waits()) {
        actor.wanted[operation.peer] += operation.awaited;
      } else {
        std::deque<PutState>& puts = puts_[{actor.rank, operation.peer}];
        actor.puts[call] = &puts.emplace_back(PutState{operation.bytes, puts.size(), actor.wanted});
      }
    }
    const std::vector<Round> rounds =
        plan_rounds(script_.topology, group, actor.rank, script_.chunk);
    actor.rounds = {rounds.begin(), rounds.end()};
  }

  void end_group(Actor& actor) {
    RC_ASSERT(have_come(actor.rank, actor.wanted));
    RC_ASSERT(actor.awaited == actor.wanted);
    for (const auto& [call, put] : actor.puts) RC_ASSERT(put->missing == 0_B);
    if (++actor.group < script_.groups[index(actor.rank)].size()) begin_group(actor);
  }

  bool have_come(Rank rank, const std::map<Rank, std::uint64_t>& counts) {
    return std::ranges::all_of(
        counts, [&](const auto& entry) { return signals_[{entry.first, rank}] >= entry.second; });
  }

  void land(Actor& actor, const Put& transfer) {
    PutState& put = *actor.puts.at(transfer.call);
    RC_ASSERT(have_come(actor.rank, put.preceding));
    const std::deque<PutState>& puts = puts_[{actor.rank, transfer.peer}];
    for (std::size_t earlier = 0; earlier < put.nth; ++earlier)
      RC_ASSERT(puts[earlier].missing == 0_B);
    put.missing -= transfer.bytes;
  }

  void signal(Rank from, Tally tally) {
    for (; tally.signals > 0; --tally.signals) {
      const PutState& put = puts_[{from, tally.peer}].at(signals_[{from, tally.peer}]++);
      RC_ASSERT(put.missing == 0_B);
      RC_ASSERT(have_come(from, put.preceding));
    }
  }

  /// Whether the stream can take its next step, which it does if `acts`.
  bool step_stream(Actor& actor, bool acts) {
    if (actor.group == script_.groups[index(actor.rank)].size()) return false;
    if (actor.rounds.empty()) {
      if (acts) end_group(actor);
      return true;
    }
    Round& round = actor.rounds.front();
    const bool has_work = !actor.copying.empty() || actor.wave < round.waves() ||
                          !round.proxied.empty() || !round.signals.empty() || !round.waits.empty();
    if (has_work) {
      if (acts) work_on(actor, round);
      return true;
    }
    if ((round.flushes && !actor.with_proxy.empty()) || !have_come(actor.rank, actor.awaited))
      return false;
    if (acts) {
      actor.rounds.pop_front();
      actor.wave = 0;
    }
    return true;
  }

  void work_on(Actor& actor, Round& round) {
    if (!actor.copying.empty()) {
      land(actor, actor.copying.back());
      actor.copying.pop_back();
    } else if (actor.wave < round.waves()) {
      actor.copying = round.wave(actor.wave++);
      std::ranges::shuffle(actor.copying, random_);
    } else {
      for (const Put& transfer : std::exchange(round.proxied, {}))
        actor.with_proxy[transfer.peer].push_back(transfer);
      for (const Tally& tally : std::exchange(round.signals, {})) signal(actor.rank, tally);
      for (const Tally& tally : std::exchange(round.waits, {}))
        actor.awaited[tally.peer] += tally.signals;
    }
  }

  void step_proxy(Actor& actor, Rank peer) {
    std::deque<Put>& queue = actor.with_proxy.at(peer);
    land(actor, queue.front());
    if (queue.front().signals) signal(actor.rank, {peer, 1});
    queue.pop_front();
    if (queue.empty()) actor.with_proxy.erase(peer);
  }

  std::vector<std::function<void()>> possible_moves() {
    std::vector<std::function<void()>> moves;
    for (Actor& actor : actors_) {
      if (step_stream(actor, false)) moves.emplace_back([&] { step_stream(actor, true); });
      for (const auto& entry : actor.with_proxy) {
        moves.emplace_back([&, peer = entry.first] { step_proxy(actor, peer); });
      }
    }
    return moves;
  }

  const Script& script_;
  std::mt19937 random_;
  std::vector<Actor> actors_;
  std::map<Pair, std::deque<PutState>> puts_;
  std::map<Pair, std::uint64_t> signals_;
};

RC_GTEST_PROP(RoundProperties, NoSignalComesBeforeItsDataAndCountsAddUpAcrossGroups, ()) {
  Interleaver(pick_script(), pick(0, 1 << 20)).run();
}

RC_GTEST_PROP(RoundProperties, WavesCoverEachPutExactlyOnce, ()) {
  const Script script = pick_script();
  const Rank rank{pick(0, script.topology.ranks() - 1)};
  for (const Group& group : script.groups[index(rank)]) {
    std::vector<Bytes> covered(group.size());
    const auto cover = [&](const Put& transfer, bool proxied) {
      RC_ASSERT(transfer.peer == group[transfer.call].peer);
      RC_ASSERT(proxied == group[transfer.call].proxied);
      RC_ASSERT(transfer.from == covered[transfer.call] && transfer.to == transfer.from);
      RC_ASSERT(transfer.bytes <= kLargestTransfer);
      covered[transfer.call] += transfer.bytes;
    };
    for (const Round& round : plan_rounds(script.topology, group, rank, script.chunk)) {
      for (std::uint64_t wave = 0; wave < round.waves(); ++wave) {
        std::set<Rank> peers;
        for (const Put& copy : round.wave(wave)) {
          RC_ASSERT(copy.moves_data() && copy.bytes <= round.chunk &&
                    peers.insert(copy.peer).second);
          cover(copy, false);
        }
        RC_ASSERT(!peers.empty());
      }
      for (const Put& transfer : round.proxied) cover(transfer, true);
    }
    for (std::size_t call = 0; call < group.size(); ++call)
      RC_ASSERT(covered[call] == group[call].bytes);
  }
}

}  // namespace
}  // namespace lockstep::one_sided
