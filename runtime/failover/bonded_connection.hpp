// A connection that outlives the real ones under it. bond.hpp defines the words.
//
// Resending (bonded_connection.cpp). Each end numbers its signals, and every message says how many
// its sender has received. A signal stands for the writes before it, which go on the same lane. An
// operation stays in a *log* until the peer has received that signal. The peer's user is told of
// data only by the signal, so writing it again is harmless until then, and never happens after.
//
// Moving (handover.cpp). One end *leads*, and the other complains to it when a lane breaks.
//   1. Over the control plane, the leader *offers* new lanes, and both ends connect them.
//   2. It sends a *probe* down each, and the follower returns it.
//   3. It chooses among those that came back, closes its old lanes, and sends `resume`.
//   4. The follower closes its old lanes, and answers with a `resume` of its own.
// An end counts what it has received only after closing, so nothing old can land later. Each then
// goes on from the other's count. A break at any point starts again from 1.
#pragma once

#include <deque>

#include "runtime/failover/bond.hpp"
#include "runtime/failover/detours.hpp"

namespace lockstep::runtime {

class BondedConnection final : public net::Connection {
 public:
  using Clock = Bond::Clock;

  /// With no path for this many times the bond's patience, it is an outage.
  static constexpr int kPatiencesUntilOutage = 15;

  BondedConnection(Bond& bond, int nic, std::string_view peer, int queue_pairs);
  ~BondedConnection() override;

  net::Address address() const override;
  void connect(const net::Address& peer) override;
  net::Ticket write(net::Local from, net::Remote to) override;
  net::Ticket read(net::Remote from, net::Local to) override;
  net::Ticket signal(const net::Signal& message) override;
  net::Ticket signal_urgently(const net::Signal& message) override;
  net::Ticket flush(net::Local landed) override;
  net::Ticket settle() override;
  bool has_sent_all() const override;

  bool advance(Clock::time_point now);
  Packet answer(Unpacker& question);

 private:
  /// When the sender wants to hear that a signal has come. Any message tells it.
  enum class Urgency : std::uint8_t { none, soon, now };
  /// Only the first two are numbered, and only the first is the user's.
  enum class Message : std::uint8_t { signal, mark, ack, key_wanted, key, probe, resume };
  enum class Request : std::uint8_t { offer, complaint };
  struct Trailer;

  struct Operation {
    enum class Kind : std::uint8_t { write, read, signal, mark, flush, settle };

    Kind kind;
    net::Local local{};
    net::Remote remote{};
    net::Signal words{};
    Urgency urgency = Urgency::none;
    std::uint64_t signal = 0;  ///< the one that it is, or that stands for it; 0 if it needs none
    int in_flight = 0;         ///< on so many lanes
    bool carried = false;      ///< the lanes are done with it
    bool finished = false;     ///< its ticket is
  };

  struct Lane {
    NicPath path;
    std::unique_ptr<net::Connection> wire;
    std::string breakage;  ///< empty while it works
    bool proved = false;   ///< a probe has come down it
    bool reaches_memory = true;
    /// The log's tickets, with the wire's.
    std::deque<std::pair<net::Ticket, net::Ticket>> in_flight;
    /// The far NIC's keys, by the bond's. Empty while the peer is being asked.
    std::map<std::uint64_t, std::optional<std::uint64_t>> keys;

    bool works() const { return breakage.empty(); }
    std::optional<net::Signal> receive();
    bool done(net::Ticket ticket);
  };

  /// The lanes of one offer.
  struct Trial {
    std::uint64_t number = 0;
    std::vector<Lane> lanes;
    Clock::time_point deadline = Clock::time_point::max();
  };

  net::Ticket append(Operation operation);
  Operation& logged(net::Ticket ticket);
  void post();
  bool post(Operation& operation, net::Ticket ticket);
  bool post_transfer(Operation& operation, net::Ticket ticket);
  std::optional<std::uint64_t> far_key(Lane& lane, std::uint64_t key);
  void change_lanes();
  void track(Lane& lane, net::Ticket ticket, net::Ticket wires);
  net::Ticket send(Lane& lane, Message message, net::Signal words = {}, std::uint64_t number = 0,
                   Urgency urgency = Urgency::none);
  bool listen(Lane& lane, Clock::time_point now);
  void take_in_order(const net::Signal& words, Clock::time_point now);
  bool reap(Lane& lane);
  void conclude(Operation& operation, net::Ticket ticket);
  void trim_log();
  void resume_from(std::uint64_t received);
  void close_for_good(std::string_view cause);

  Lane open_lane(NicPath path);
  void cut(const std::string& cause, Clock::time_point now);
  bool is_home() const;
  bool flows() const { return cause_.empty() && resumed_; }
  bool steer(Clock::time_point now);
  void offer();
  void complain();
  void hear_answer(const Answer& answer, Clock::time_point now);
  bool judge_trial(Clock::time_point now);
  bool follow_trial();
  void adopt(std::uint64_t chosen);
  void note_setback(Clock::time_point now, bool all_tried);
  std::string ends() const;

  Bond& bond_;
  std::uint64_t id_;
  std::string peer_name_;
  int queue_pairs_;
  NicPath home_;
  std::optional<Rank> peer_;  ///< once connected
  std::uint64_t peer_id_ = 0;
  bool leads_ = false;

  std::vector<Lane> lanes_;
  std::size_t lane_ = 0;       ///< that the next operation takes
  bool lane_is_held_ = false;  ///< it has writes whose signal is still to come
  std::deque<Operation> log_;
  std::uint64_t trimmed_ = 0;  ///< operations that have left the log
  std::uint64_t posted_ = 0;   ///< likewise counted from the first ever
  std::uint64_t signals_ = 0;
  std::uint64_t acknowledged_ = 0;
  bool has_unsignalled_write_ = false;

  std::uint64_t received_ = 0;
  std::uint64_t told_ = 0;                      ///< the count that the peer was last sent
  std::map<std::uint64_t, net::Signal> early_;  ///< that overtook others on another lane
  Clock::time_point ack_due_ = Clock::time_point::max();

  std::uint64_t epoch_ = 0;  ///< the trial that the lanes came from
  std::uint64_t trials_ = 0;
  std::optional<Trial> trial_;
  std::future<Answer> answer_;
  bool resumed_ = true;  ///< the peer has said where to go on
  std::string cause_;    ///< why the lanes are no use; empty if they are
  std::string first_cause_;
  std::optional<Clock::time_point> cut_since_;
  std::size_t batches_tried_ = 0;
  std::size_t batches_ = 0;
  Clock::time_point next_move_;  ///< an offer or a complaint, or the end of the wait for `resume`
  Clock::time_point came_home_;
  int wariness_ = 1;  ///< patiences between tries of the way home
};

}  // namespace lockstep::runtime
