// From what the ranks say about themselves to an account of what went wrong. Pure functions.
#pragma once

#include <chrono>
#include <map>

#include "kernels/status.hpp"
#include "model/plan/blame.hpp"
#include "runtime/bootstrap/packet.hpp"
#include "runtime/diagnosis/call_log.hpp"

namespace lockstep::runtime {

struct Verdict {
  std::string text;
  bool misuse = false;  ///< the ranks made calls that do not match
};

/// What a rank says when it is asked, and when it leaves.
struct Testimony {
  enum class Presence : std::uint8_t { here, destroyed, aborted, dead, silent };

  Presence presence = Presence::here;
  std::uint64_t collectives = 0;  ///< that it has entered
  std::vector<Rank> awaited;      ///< by its running kernel
  std::vector<CallRecord> calls;  ///< its side of those that it was asked about, or its last ones
  Verdict verdict;                ///< with no text unless it has one
  bool setting_up = false;        ///< it is in a split or a registration, and may be waiting there

  Packet packed() const;
  static Testimony unpacked(std::string_view packet);
};

/// A wait of this rank's kernel that does not end.
struct Stall {
  CallRecord call;
  kernels::Wait wait;
  std::chrono::milliseconds lasted{};
};

/// The first of `ours` that the peer made differently, with both values.
std::optional<Verdict> compare_calls(Rank self, const std::vector<CallRecord>& ours, Rank peer,
                                     const std::vector<CallRecord>& theirs, const RankNamer& name);

/// The same, for what a kernel found in a step's header.
Verdict explain_mismatch(Rank self, const kernels::Mismatch& mismatch, const RankNamer& name);

/// Follows who waits for whom, from `self` to the ranks that wait for nobody, and names only those.
Verdict blame(Rank self, const Stall& stall, const std::map<Rank, Testimony>& testimonies,
              const RankNamer& name);

}  // namespace lockstep::runtime
