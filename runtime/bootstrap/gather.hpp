// The control plane's one collective, an all-gather, and how it ends when a rank dies or stops.
//
// A *team* is the ranks that gather: all of the job, or the survivors that shrink it. Each gather
// is a numbered *round* of its team. Packets go up a binary tree, and the whole table comes down.
//
// A round has one *outcome*: the table, or a failure that names the rank at fault. Ranks that have
// seen different outcomes would go on to wait for each other, so the tree's root decides: it keeps
// the first outcome that it reaches or that is proposed to it. If the root is the rank at fault, a
// table that it has already passed to a child still counts.
//
// A rank waits only for a neighbour in the tree, and keeps asking how it stands. A neighbour that
// is waiting too is not at fault: it is told that the deadline has passed, and asks its own
// neighbour in turn. So one time-out reaches the end of the chain, and only the rank there is
// named.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "runtime/bootstrap/exchange.hpp"

namespace lockstep::runtime {

class Mesh;

/// Ranks in ascending order. Empty stands for all of the job.
using Team = std::span<const Rank>;

/// Any thread may call any member, but only one at a time may gather with a given team.
class Gatherer {
 public:
  /// For `founding`, see MeshOptions.
  Gatherer(Mesh& mesh, bool founding) : mesh_(mesh), founding_(founding) {}

  /// The team's packets, in its order. Throws PeerFailure.
  std::vector<Packet> all_gather(std::string_view what, const Packet& mine, Team team,
                                 const WaitLimit& wait_limit);
  /// For a question of Service::gather.
  Packet answer(Rank from, std::string_view question);

  /// The same on all ranks of the team, and different for each of its rounds.
  std::uint64_t next_round_digest(Team team) const;

  /// Fails the rounds of the whole job from now on, with that text.
  void interrupt(std::string reason);
  void end_founding() { founding_ = false; }

  /// Neighbours may be in the first round while this rank is still at the meeting point. The first
  /// of these makes it count as waiting, and the second gives them its reason for giving up.
  void approach_first_round();
  void abandon_first_round(std::string reason);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Request : std::uint8_t;

  struct RoundId {
    std::uint64_t team = 0;  ///< a digest
    std::uint64_t number = 0;
    friend auto operator<=>(RoundId, RoundId) = default;
  };

  struct Outcome {
    std::string failure;          ///< empty if the round succeeded
    std::optional<Rank> culprit;  ///< it is asked nothing more
    std::vector<Packet> entries;  ///< each is a position in the team, and that rank's packet
  };

  /// What a child sends up: the entries of its subtree.
  struct Report {
    std::string what;
    std::vector<Packet> entries;
  };

  struct Round {
    bool entered = false;
    bool overdue = false;  ///< the deadline of a rank that waits for this one has passed
    std::map<Rank, Report> reports;
    std::optional<Outcome> outcome;  ///< written once
  };

  /// How another rank stands in a round.
  struct Standing {
    Answer::Kind presence = Answer::Kind::silent;
    bool entered = false;
    std::optional<Outcome> outcome;
  };

  class Participation;

  static Packet packed(const Outcome& outcome);
  static Outcome unpacked(std::string_view packet);
  const Outcome& settle(Round& round, Outcome outcome);

  Mesh& mesh_;
  std::atomic<bool> founding_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::uint64_t, std::uint64_t> entered_;  ///< the number of rounds, by team
  std::map<RoundId, Round> rounds_;  ///< each team's last two, and those that peers have begun
  std::optional<Clock::time_point> last_finish_;
  std::string interruption_;
};

}  // namespace lockstep::runtime
