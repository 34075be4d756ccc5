// Plans for the copy engines and the one-sided proxy. The runtime and the simulator both walk them.
//
// A *put* writes into a peer's window and then raises the count of signals that the peer has had
// from this rank. A put of no bytes is a bare *signal*. A *wait* ends when a peer's count has
// reached the sum of all that this rank has ever waited for from it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/plan/call.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::one_sided {

/// A longer put is cut into transfers of this size, of which only the last signals.
inline constexpr Bytes kLargestTransfer = 1_GiB;

struct Operation {
  Rank peer{};
  Bytes bytes;
  bool proxied = false;       ///< this rank has not mapped the peer's memory
  std::uint64_t awaited = 0;  ///< the signals that a wait is for; 0 makes a put

  bool waits() const { return awaited > 0; }
};

struct Put {
  int call = 0;  ///< a position among the operations, or in Plan::calls
  Rank peer{};
  Bytes from;  ///< offset in the call's source
  Bytes to;    ///< offset in its target
  Bytes bytes;
  bool signals = false;  ///< the proxy signals once it has arrived

  bool moves_data() const { return bytes > 0_B; }
  friend bool operator==(const Put&, const Put&) = default;
};

struct Tally {
  Rank peer{};
  std::uint64_t signals = 0;

  friend bool operator==(const Tally&, const Tally&) = default;
};

/// A rank does the parts of a round in this order, and ends one round before it starts the next.
struct Round {
  /// One for each peer at most. They run in *waves*, one after another, and the copies of a wave in
  /// any order. Wave w has bytes [w * chunk, (w + 1) * chunk) of each copy that is so long.
  std::vector<Put> copies;
  Bytes chunk = kLargestTransfer;
  /// Handed to the proxy, which keeps each peer's in order and goes on beside later rounds.
  std::vector<Put> proxied;
  std::vector<Tally> signals;  ///< to mapped peers
  bool flushes = false;        ///< waits until all that the proxy was handed has arrived
  std::vector<Tally> waits;

  std::uint64_t waves() const;
  std::vector<Put> wave(std::uint64_t number) const;
  bool only_copies() const {
    return proxied.empty() && signals.empty() && !flushes && waits.empty();
  }
};

/// Plans one rank's group. A round that copies to every other rank of the node, in sizes that
/// differ, gets waves of `chunk` bytes unless that is 0.
std::vector<Round> plan_rounds(const Topology& topology, std::span<const Operation> operations,
                               Rank rank, Bytes chunk);

/// Whether some loop is Loop::on_engines. Such a plan has one thread block and one call.
bool uses_engines(const Plan& plan);

/// The same steps as rounds: the engines' moves are copies, and the others signals and waits.
std::vector<Round> rounds_of(const Topology& topology, const Plan& plan);

/// Gives each loop of the plans that use engines a plan of its own, to be a kernel or some copies.
std::vector<Plan> cut_at_engines(std::vector<Plan> plans);

/// The `putsignal` pattern, as the all-to-all-v that moves the same bytes: each rank shares `size`
/// among the others. Uneven shares are 3/8, 9/8 or 12/8 of the even one, drawn from `seed`.
Call exchange_call(Bytes size, DataType type, int ranks, Rank rank, bool uneven,
                   std::uint64_t seed = 1);

/// A put for each send of that call, and then a wait for each receive. Other nodes are proxied.
std::vector<Operation> exchange_operations(const Topology& topology, const Call& call, Rank rank);

}  // namespace lockstep::one_sided
