// The control plane of one job: its ranks, and small messages between any two of them.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "runtime/bootstrap/gather.hpp"
#include "runtime/bootstrap/rendezvous.hpp"

namespace lockstep::runtime {

/// What a question is about.
enum class Service : std::uint8_t {
  mail,    ///< Mesh's own
  ping,    ///< Mesh's own
  gather,  ///< Mesh's own
  local_fifos,
  proxy,
  status,
  verdict,
  farewell,
  probe,
  one_sided,
  failover,
  one_sided_failover,
  flight_record,
};

struct MeshOptions {
  Address local{Name("127.0.0.1")};  ///< where to listen
  std::string host = "localhost";    ///< for messages
  WaitLimit wait_limit;
  /// Until Mesh::end_founding, the ranks go from one gather straight to the next. So each one's
  /// time runs from the end of the last, and a stopped rank costs one time-out wherever it is met.
  bool founding = false;
  ControlFailover failover;
};

/// Any thread may call any member, but only one at a time may call the collective ones. Waits end
/// in a Failure that names the rank at fault.
class Mesh {
 public:
  /// Runs on the control thread, whatever the rank's own threads are doing. It must not wait for a
  /// peer. What it throws is passed to the asker.
  using Handler = std::function<Packet(Rank from, std::string_view question)>;

  struct Question {
    Rank to;
    Packet body;
  };

  /// Collective: joins the job.
  Mesh(const JobId& job, Rank rank, int ranks, const MeshOptions& options);

  /// A split or a shrink needs no meeting point. Each rank starts to listen, sends its `listener()`
  /// to the others through the parent, and calls `seat`.
  Mesh(const Secret& secret, const MeshOptions& options);
  const Address& listener() const { return exchange_.address(); }
  const SpareAddresses& spare_listeners() const { return exchange_.spares(); }
  /// `members` are in their new order, and have their ranks in the parent.
  void seat(Rank rank, std::vector<Member> members);
  /// For a job that this one's next gather with `team` will found. `colour` tells such jobs apart.
  Secret secret_for_child(Team team, int colour) const;
  void end_founding();
  /// Whether this rank is in a split or a registration. Peers that miss it in a call ask for that.
  void set_setting_up(bool setting_up) { setting_up_ = setting_up; }
  bool is_setting_up() const { return setting_up_; }

  Rank rank() const { return rank_; }
  int ranks() const { return static_cast<int>(members_.size()); }
  const Secret& secret() const { return secret_; }
  const WaitLimit& wait_limit() const { return wait_limit_; }
  const Member& member(Rank rank) const { return members_.at(index(rank)); }
  /// "rank 3 (host node17)"
  std::string describe(Rank rank) const;
  /// The same, but until the founding ends with its rank in the parent, which the caller can
  /// exclude.
  std::string describe_to_caller(Rank rank) const;

  /// Collective: every rank's packet, by rank. `what` names the occasion, such as "ncclCommSplit".
  /// If a rank dies or stops, all others either get the result or throw PeerFailure.
  std::vector<Packet> all_gather(std::string_view what, const Packet& mine) {
    return all_gather(what, mine, {}, wait_limit_);
  }
  /// Among the team's ranks, and in their order. No other rank need be alive.
  std::vector<Packet> all_gather(std::string_view what, const Packet& mine, Team team,
                                 const WaitLimit& wait_limit) {
    return gatherer_.all_gather(what, mine, team, wait_limit);
  }
  void barrier(std::string_view what) { all_gather(what, {}); }
  /// The job has failed: gathers of all its ranks no longer wait, and throw `reason`.
  void interrupt(std::string reason) { gatherer_.interrupt(std::move(reason)); }

  /// Mail with one sender and tag is received in order. Sending does not wait for a receive.
  void send(Rank to, std::string_view tag, std::string_view body);
  void send(Rank to, std::string_view tag, std::string_view body, const WaitLimit& wait_limit);
  Packet receive(Rank from, std::string_view tag);
  Packet receive(Rank from, std::string_view tag, const WaitLimit& wait_limit);
  std::optional<Packet> try_receive(Rank from, std::string_view tag);

  /// Questions are refused until then, so follow it with a collective call. An empty handler ends
  /// the service, once no call of it is running.
  void serve(Service service, Handler handler);
  /// Throws unless the answer is given.
  Packet ask(Service service, Rank to, std::string_view body);
  std::vector<Answer> ask_all(Service service, const std::vector<Question>& questions,
                              const WaitLimit& wait_limit);
  /// See Exchange::ask_later.
  std::future<Answer> ask_later(Service service, Rank to, const Packet& body);
  /// The answer's body, or a Failure that says what became of `from`.
  Packet body_of(Answer answer, Rank from) const;

  /// The ranks that this one has asked, or been asked by.
  std::set<Rank> acquaintances() const;

 private:
  void answer(const Packet& question, const Exchange::Reply& reply);
  Exchange::Question addressed(Service service, Rank to, const Packet& body);
  std::optional<Packet> await_mail(Rank from, std::string_view tag, const WaitLimit& wait_limit);
  std::string describe_as(Rank rank, Rank number) const;

  Rank rank_{};
  Secret secret_;
  WaitLimit wait_limit_;
  std::vector<Member> members_;
  std::vector<Rank>
      parent_ranks_;  ///< by rank; empty unless a split or a shrink is founding the job
  std::atomic<bool> setting_up_ = false;
  std::atomic<int> ranks_bound_;  ///< of those who ask, which they may do before `seat`

  mutable std::mutex mutex_;
  std::condition_variable_any mail_came_;
  std::map<std::pair<Rank, std::string>, std::deque<Packet>> mail_;
  std::set<Rank> acquaintances_;

  std::mutex handlers_mutex_;
  std::map<Service, Handler> handlers_;

  Gatherer gatherer_;
  Exchange exchange_;  // last: its thread uses the rest
};

}  // namespace lockstep::runtime
