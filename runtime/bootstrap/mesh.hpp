// The control plane of one job: its ranks, and small messages between any two of them.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "runtime/bootstrap/rendezvous.hpp"

namespace lockstep::runtime {

/// What a question is about.
enum class Service : std::uint8_t {
  mail,         ///< Mesh's own
  whereabouts,  ///< Mesh's own
  local_fifos,
  proxy,
  status,
  verdict,
  farewell,
  probe,
  one_sided,
};

struct MeshOptions {
  Address local{Name("127.0.0.1")};  ///< where to listen
  std::string host = "localhost";    ///< for messages
  WaitLimit wait_limit;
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

  Rank rank() const { return rank_; }
  int ranks() const { return static_cast<int>(members_.size()); }
  const Secret& secret() const { return secret_; }
  const WaitLimit& wait_limit() const { return wait_limit_; }
  const Member& member(Rank rank) const { return members_.at(index(rank)); }
  /// "rank 3 (host node17)"
  std::string describe(Rank rank) const;

  /// Collective: every rank's packet, by rank. `what` names the occasion, such as "ncclCommSplit".
  std::vector<Packet> all_gather(std::string_view what, const Packet& mine);
  void barrier(std::string_view what) { all_gather(what, {}); }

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
  /// The answer's body, or a Failure that says what became of `from`.
  Packet body_of(Answer answer, Rank from) const;

  /// The ranks that this one has asked, or been asked by.
  std::set<Rank> acquaintances() const;

 private:
  void answer(const Packet& question, const Exchange::Reply& reply);
  void post(Rank to, std::string_view tag, std::string_view body);
  std::optional<Packet> await_mail(Rank from, std::string_view tag, const WaitLimit& wait_limit);
  std::string find_straggler(Rank from, const WaitLimit& wait_limit);
  std::vector<Packet> gather_through_tree(std::string_view what, const Packet& mine);

  Rank rank_;
  Secret secret_;
  WaitLimit wait_limit_;
  std::vector<Member> members_;

  mutable std::mutex mutex_;
  std::condition_variable_any mail_came_;
  std::map<std::pair<Rank, std::string>, std::deque<Packet>> mail_;
  std::optional<Rank> awaited_;
  std::set<Rank> acquaintances_;

  std::mutex handlers_mutex_;
  std::map<Service, Handler> handlers_;

  Exchange exchange_;  // last: its thread uses the rest
};

}  // namespace lockstep::runtime
