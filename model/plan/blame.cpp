#include "model/plan/blame.hpp"

#include <algorithm>

#include "model/names.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMostNamed = 4;

std::string_view wording_of(Charge charge) {
  switch (charge) {
    case Charge::dead: return "has gone: its process ended without closing the communicator";
    case Charge::absent: return "has not entered the call";
    case Charge::unmatched: return "has not made the matching call";
    case Charge::silent: return "does not answer: it is stopped or cut off";
    case Charge::aborted: return "has aborted the communicator";
    case Charge::destroyed: return "has destroyed the communicator";
    default: return "is not running it: its stream is held up, or it is in no call";
  }
}

}  // namespace

std::string accuse(std::span<const Culprit> culprits, const RankNamer& name) {
  std::vector<std::string> parts;
  for (const auto [rank, charge] : culprits.first(std::min(culprits.size(), kMostNamed))) {
    parts.push_back(fmt::format("{} {}", name(rank), wording_of(charge)));
  }
  if (culprits.size() > kMostNamed) {
    parts.push_back(fmt::format("likewise {} more", culprits.size() - kMostNamed));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string explain_waits(std::span<const Waiter> waiters, const RankNamer& name) {
  std::vector<std::string> parts;
  for (const auto& [rank, awaited] : waiters.first(std::min(waiters.size(), kMostNamed))) {
    parts.push_back(fmt::format("{} waits for rank {}", name(rank), fmt::join(awaited, ", rank ")));
  }
  return fmt::format("the ranks wait for each other, or a link between them is down: {}",
                     fmt::join(parts, "; "));
}

}  // namespace lockstep
