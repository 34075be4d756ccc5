// The listening socket of a TCP NIC. Anyone may call it, so a stranger must cost the job nothing.
#pragma once

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>
#include <functional>
#include <list>

#include "backend/net/transport.hpp"

namespace lockstep::net {

/// The first bytes that a listener must be sent.
struct Hello {
  Secret secret;
  std::uint64_t connection;
};

/// It works, and calls its handlers, while `io` is polled.
class TcpListener {
 public:
  struct Handlers {
    /// A caller has shown the secret.
    std::function<void(std::uint64_t connection, asio::ip::tcp::socket)> admit;
    /// No call could be accepted for a whole greeting time. The listener keeps trying.
    std::function<void(const std::string& cause)> give_up;
  };

  /// A caller that has not shown the secret within `greeting_time` is dropped.
  TcpListener(asio::io_context& io, const std::string& address, Secret secret,
              std::chrono::milliseconds greeting_time, Handlers handlers);

  asio::ip::tcp::endpoint endpoint() const { return acceptor_.local_endpoint(); }

 private:
  using Clock = std::chrono::steady_clock;
  struct Caller;

  void accept();
  void recover(asio::error_code error);
  void hear(const std::shared_ptr<Caller>& caller);
  void drop(const std::shared_ptr<Caller>& caller);

  Secret secret_;
  std::chrono::milliseconds greeting_time_;
  Handlers handlers_;
  asio::ip::tcp::acceptor acceptor_;
  asio::steady_timer retry_;
  std::optional<Clock::time_point> failing_since_;
  std::list<std::shared_ptr<Caller>> callers_;  ///< yet to show the secret, the oldest first
};

}  // namespace lockstep::net
