// The same call, as each of its ranks traced it.
#pragma once

#include "traces/profile.hpp"

namespace lockstep::traces {

struct MatchedCall {
  struct End {
    Rank rank;
    const TracedOperation* operation;
    const TracedCall* call;
  };

  std::vector<End> ends;  ///< in the communicator's order, or the sender and the receiver

  const TracedCall& call() const { return *ends.front().call; }
  /// The last rank to arrive waits for no other, so its kernel's time is the transfer's.
  Time shortest() const;
  /// As nccl-tests' size column. For an uneven all-to-all, the mean over the ranks.
  Bytes bytes() const;
  /// Whether all ranks send the same bytes to all, as far as the trace shows.
  bool is_even() const;
};

/// The nth call of each rank on a communicator is one call. Once the ranks disagree on what it is,
/// their later ones stay unmatched too. The profile must be complete, and outlive the result.
std::vector<MatchedCall> match_calls(const Profile& profile);

}  // namespace lockstep::traces
