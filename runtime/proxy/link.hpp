// One connection, and the flows that share it: all those from one rank to another through one pair
// of NICs. The sender opens it and speaks first.
#pragma once

#include <map>

#include "runtime/proxy/fifo_ends.hpp"

namespace lockstep::runtime {

struct LinkId {
  Rank peer;
  bool sends;
  int exit_nic;
  int entry_nic;

  int own_nic() const { return sends ? exit_nic : entry_nic; }
  friend auto operator<=>(const LinkId&, const LinkId&) = default;
};

class Link {
 public:
  using FlowKey =
      std::tuple<std::uint16_t, Protocol, std::uint8_t>;  ///< channel, protocol, narrowing

  /// Null at a receiver until the sender has asked for it.
  std::unique_ptr<net::Connection> connection;
  std::map<FlowKey, Outflow> outflows;
  std::map<FlowKey, Inflow> inflows;

  /// For the sender, once both ends have connected.
  void greet();
  /// For the sender: `settled` will tell when all that has been sent so far has arrived.
  void settle() { settling_ = connection->settle(); }
  /// Throws Failure if the connection broke first, or has no path.
  bool settled() const;

  /// Returns whether anything happened. A broken connection is a Failure only while some FIFO needs
  /// it: a peer that has finished may close its end.
  bool advance();
  bool busy() const;
  /// Busy with more than steps that only await the peer's ack.
  bool moving() const;

 private:
  std::optional<net::Signal> next_signal();
  bool listen();

  bool greeted_ = false;
  net::Ticket settling_{};
  std::optional<std::string> breakage_;
};

}  // namespace lockstep::runtime
