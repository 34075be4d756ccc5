// The words that explain a stall. The runtime's watchdog and the simulator both use them.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/units.hpp"

namespace lockstep {

/// Turns a rank into "rank 3 (host node17)".
using RankNamer = std::function<std::string(Rank)>;

/// What a rank that holds up a call has done.
enum class Charge : std::uint8_t { dead, absent, unmatched, silent, aborted, destroyed, idle };

struct Culprit {
  Rank rank;
  Charge charge;
};

/// "rank 3 (host node17) has not entered the call". Names the first few, and counts the rest.
std::string accuse(std::span<const Culprit> culprits, const RankNamer& name);

struct Waiter {
  Rank rank;
  std::vector<Rank> awaited;
};

/// For a stall in which every rank waits. Names the first few.
std::string explain_waits(std::span<const Waiter> waiters, const RankNamer& name);

}  // namespace lockstep
