// Where the ranks of a new job first meet. Each says where it listens and learns its neighbours in
// a binary tree, so the meeting point does constant work for each rank.
#pragma once

#include "runtime/bootstrap/exchange.hpp"
#include "runtime/common/errors.hpp"

namespace lockstep::runtime {

/// What an ncclUniqueId holds.
struct JobId {
  /// Changes with the format of any control message.
  static constexpr std::uint64_t kFormat = 0x03'70'65'74'73'6b'63'6cU;

  std::uint64_t format = kFormat;
  Secret secret{};
  Address meeting_point;
  /// The address was agreed beforehand. Rank 0 opens the meeting point when it comes, and other
  /// ranks keep trying until then.
  bool prearranged = false;
};

struct Member {
  Rank rank{};
  Address address;
  Name host;
  SpareAddresses spares{};
};

/// The meeting point does not answer.
class MeetingLost : public PeerFailure {
  using PeerFailure::PeerFailure;
};

/// Opens a meeting point, whose thread ends when the ranks have met or run out of the wait limit.
JobId open_rendezvous(const Address& local, const Secret& secret = random_secret());

/// Closes a meeting point that no rank will use.
void dismiss_rendezvous(const JobId& job, const Address& local);

/// The parent of `rank`, unless it is rank 0, and then its children.
std::vector<Rank> tree_neighbours(Rank rank, int ranks);

/// Waits until every rank has come, and returns this one's tree_neighbours(). Throws PeerFailure,
/// which names the ranks that are missing or at odds.
std::vector<Member> meet(Exchange& exchange, const JobId& job, const Member& self, int ranks,
                         const WaitLimit& wait_limit);

}  // namespace lockstep::runtime
