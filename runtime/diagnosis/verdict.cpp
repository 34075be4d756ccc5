#include "runtime/diagnosis/verdict.hpp"

#include <algorithm>
#include <set>

#include "model/names.hpp"

namespace lockstep::runtime {
namespace {

using Presence = Testimony::Presence;

struct Difference {
  std::string_view field;
  std::string ours;
  std::string theirs;
};

/// A different collective or type makes the counts incomparable, so those come first.
std::optional<Difference> first_difference(const kernels::Signature& a,
                                           const kernels::Signature& b) {
  const auto difference = [](std::string_view field, auto ours, auto theirs) {
    return Difference{field, fmt::format("{}", ours), fmt::format("{}", theirs)};
  };
  if (a.collective != b.collective) return difference("collective", a.collective, b.collective);
  if (a.type == b.type) {
    if (a.count != b.count) return difference("count", a.count, b.count);
  } else if (!moves_plain_bytes(a.collective)) {
    return difference("data type", a.type, b.type);
  } else if (size_of(a.type) * a.count != size_of(b.type) * b.count) {
    return difference("number of bytes", size_of(a.type) * a.count, size_of(b.type) * b.count);
  }
  if (a.op != b.op) return difference("operator", a.op, b.op);
  if (a.detail == b.detail) return std::nullopt;
  if (((a.detail ^ b.detail) & kInPlaceMark) != 0 && stamp_of(a) == stamp_of(b)) {
    const auto use = [](std::uint32_t detail) {
      return (detail & kInPlaceMark) != 0 ? "them in place" : "them out of place";
    };
    return difference("buffers of a scheduled call", use(a.detail), use(b.detail));
  }
  if (detail_of(a) == detail_of(b)) {
    return difference("number of collectives so far (modulo 256)", stamp_of(a), stamp_of(b));
  }
  if (has_root(a.collective)) return difference("root", detail_of(a), detail_of(b));
  const auto place = [](std::uint32_t digest) {
    return digest == 0 ? "no window" : fmt::format("place {:#x}", digest);
  };
  return difference("buffers' place in their windows", place(detail_of(a)), place(detail_of(b)));
}

Verdict mismatch_verdict(std::string_view call, Difference difference, Rank self, Rank peer,
                         const RankNamer& name) {
  if (peer < self) {
    std::swap(self, peer);
    std::swap(difference.ours, difference.theirs);
  }
  return {
      fmt::format("the ranks disagree on the {} in {}: {} has {}, but {} has {}", difference.field,
                  call, name(self), difference.ours, name(peer), difference.theirs),
      true};
}

/// Why a rank may be at fault, the most telling first.
enum class Suspicion : std::uint8_t { dead, absent, silent, left, setting_up, idle };

std::optional<Suspicion> suspicion_of(Rank self, const CallRecord& call, Rank rank,
                                      const Testimony& testimony) {
  if (testimony.presence == Presence::dead) return Suspicion::dead;
  if (testimony.presence == Presence::silent) return Suspicion::silent;
  if (testimony.presence != Presence::here) return Suspicion::left;
  if (!testimony.awaited.empty()) return std::nullopt;
  if (testimony.setting_up) return Suspicion::setting_up;
  if (call.role == CallRecord::Role::collective) {
    return testimony.collectives < call.ordinal ? Suspicion::absent : Suspicion::idle;
  }
  const auto matches = [&](const CallRecord& theirs) {
    return are_counterparts(self, call, rank, theirs);
  };
  const bool absent = rank == call.peer && std::ranges::none_of(testimony.calls, matches);
  return absent ? Suspicion::absent : Suspicion::idle;
}

Charge charge_for(Suspicion suspicion, const CallRecord& call, const Testimony& testimony) {
  switch (suspicion) {
    case Suspicion::dead: return Charge::dead;
    case Suspicion::silent: return Charge::silent;
    case Suspicion::idle: return Charge::idle;
    case Suspicion::left:
      return testimony.presence == Presence::aborted ? Charge::aborted : Charge::destroyed;
    default: return call.role == CallRecord::Role::collective ? Charge::absent : Charge::unmatched;
  }
}

/// The ranks that `first` waits for, directly or not, and `first` itself, nearest first.
std::vector<Rank> wait_closure(Rank first, const std::map<Rank, Testimony>& testimonies) {
  std::vector<Rank> ranks{first};
  std::set<Rank> seen{first};
  for (std::size_t next = 0; next < ranks.size(); ++next) {
    for (const Rank awaited : testimonies.at(ranks[next]).awaited) {
      if (seen.insert(awaited).second) ranks.push_back(awaited);
    }
  }
  return ranks;
}

}  // namespace

Packet Testimony::packed() const {
  return pack(presence, collectives, awaited, calls, verdict.text, verdict.misuse, setting_up);
}

Testimony Testimony::unpacked(std::string_view packet) {
  Unpacker fields(packet);
  return {fields.take<Presence>(),
          fields.take<std::uint64_t>(),
          fields.take<std::vector<Rank>>(),
          fields.take<std::vector<CallRecord>>(),
          {fields.take<std::string>(), fields.take<bool>()},
          fields.take<bool>()};
}

std::optional<Verdict> compare_calls(Rank self, const std::vector<CallRecord>& ours, Rank peer,
                                     const std::vector<CallRecord>& theirs, const RankNamer& name) {
  for (const CallRecord& call : ours) {
    for (const CallRecord& other : theirs) {
      if (!are_counterparts(self, call, peer, other)) continue;
      if (const auto difference = first_difference(call.signature, other.signature)) {
        const std::string title =
            fmt::format("call {} ({})", call.number, call.signature.collective);
        return mismatch_verdict(title, *difference, self, peer, name);
      }
    }
  }
  return std::nullopt;
}

Verdict explain_mismatch(Rank self, const kernels::Mismatch& mismatch, const RankNamer& name) {
  const auto& [ours, theirs] = std::pair(mismatch.ours, mismatch.theirs);
  const Difference sizes{"size of a step", readable(ours.bytes), readable(theirs.bytes)};
  return mismatch_verdict(fmt::format("{}, step {}", ours.signature.collective, mismatch.step),
                          first_difference(ours.signature, theirs.signature).value_or(sizes), self,
                          mismatch.peer, name);
}

Verdict blame(Rank self, const Stall& stall, const std::map<Rank, Testimony>& testimonies,
              const RankNamer& name) {
  const std::vector<Rank> involved = wait_closure(self, testimonies);
  std::map<Suspicion, std::set<Rank>> suspects;
  for (const Rank rank : involved) {
    const auto suspicion = suspicion_of(self, stall.call, rank, testimonies.at(rank));
    if (suspicion && rank != self) suspects[*suspicion].insert(rank);
  }
  // A rank that is connecting to a silent one runs no kernel, so the trail ends too soon.
  for (const auto& [rank, testimony] : testimonies) {
    if (testimony.presence == Presence::silent) suspects[Suspicion::silent].insert(rank);
  }

  const std::string where = fmt::format("{} stalled for {} ms at step {}", describe(stall.call),
                                        stall.lasted.count(), stall.wait.step);
  if (suspects.empty()) {
    std::vector<Waiter> waiters;
    waiters.reserve(involved.size());
    for (const Rank rank : involved) waiters.push_back({rank, testimonies.at(rank).awaited});
    return {fmt::format("{}: {}", where, explain_waits(waiters, name))};
  }
  const auto& [suspicion, ranks] = *suspects.begin();
  std::vector<Culprit> culprits;
  culprits.reserve(ranks.size());
  for (const Rank rank : ranks)
    culprits.push_back({rank, charge_for(suspicion, stall.call, testimonies.at(rank))});
  return {fmt::format("{}: {}", where, accuse(culprits, name))};
}

}  // namespace lockstep::runtime
