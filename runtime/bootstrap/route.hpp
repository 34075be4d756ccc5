// What lets an exchange's questions outlive a connection, on both sides. There are no sockets here.
//
// The asker keeps a *route* to each peer: its addresses, and the questions that are still open.
// When a connection falls silent, it dials the next address and asks them again. The peer keeps a
// *session* for each such route, with the answers that it has given, so it acts on none twice.
#pragma once

#include <map>
#include <optional>
#include <system_error>

#include "runtime/bootstrap/exchange.hpp"

namespace lockstep::runtime {

/// Comes before a question that may be asked again on another connection.
struct RouteStamp {
  std::uint64_t session;  ///< random, and the same on all of the asker's connections to this peer
  std::uint64_t dial;     ///< counts those connections
  std::uint64_t oldest;   ///< the asker needs no answer with a lower serial
};

class ControlRoute {
 public:
  using Clock = std::chrono::steady_clock;

  struct Open {
    Exchange::Reply reply;
    /// Until when its asker waits. Askers count on its arrival all the same, as they could on a
    /// single connection, so a later question takes it along. Without a deadline, it is given up
    /// once every address has failed.
    std::optional<Clock::time_point> deadline;
    Packet body;
    std::size_t failures = 0;
  };

  /// It starts with address `first`, counted round the list.
  ControlRoute(std::vector<Address> addresses, std::size_t first);

  bool has_spares() const { return addresses_.size() > 1; }
  std::size_t current() const { return current_; }
  const Address& address() const { return addresses_[current_]; }
  const std::map<std::uint64_t, Open>& open() const { return open_; }
  /// Needs an open question.
  RouteStamp stamp() const { return {session_, dials_, open_.begin()->first}; }

  /// Returns the question's serial.
  std::uint64_t add(Open question);
  void count_dial() { ++dials_; }
  /// False if that question is no longer open.
  bool answer(std::uint64_t serial, Answer given);
  void give_up(std::error_code error);
  /// Takes the loss of a connection, and returns whether to dial again.
  bool reroute(std::error_code error);

 private:
  std::vector<Address> addresses_;
  std::size_t current_;
  std::uint64_t session_ = 0;
  std::uint64_t dials_ = 0;
  std::uint64_t serial_ = 0;
  std::map<std::uint64_t, Open> open_;
  bool was_reset_ = false;  ///< since the last answer
};

class ControlSession {
 public:
  /// The asker's last connection that was heard from.
  std::uint64_t dial() const { return dial_; }

  /// Whether the question is new, so that the handler must see it.
  bool admit(const RouteStamp& stamp, std::uint64_t serial);
  void keep(std::uint64_t serial, const Answer& given);
  /// To an admitted question; empty while the handler has it.
  const std::optional<Answer>& answer(std::uint64_t serial) const { return answers_.at(serial); }

 private:
  std::uint64_t dial_ = 0;
  std::map<std::uint64_t, std::optional<Answer>> answers_;
};

}  // namespace lockstep::runtime
