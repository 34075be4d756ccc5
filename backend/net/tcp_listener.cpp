#include "backend/net/tcp_listener.hpp"

#include <asio/post.hpp>
#include <asio/read.hpp>

#include "base/forks.hpp"

namespace lockstep::net {
namespace {

/// Beyond these, the oldest caller makes way for a new one.
constexpr std::size_t kMostCallers = 256;
constexpr std::chrono::milliseconds kAcceptRetry{10};

}  // namespace

struct TcpListener::Caller {
  asio::ip::tcp::socket socket;
  asio::steady_timer deadline;
  Hello hello{};
};

TcpListener::TcpListener(asio::io_context& io, const std::string& address, Secret secret,
                         std::chrono::milliseconds greeting_time, Handlers handlers)
    : secret_(secret),
      greeting_time_(greeting_time),
      handlers_(std::move(handlers)),
      acceptor_(io, {asio::ip::make_address(address), 0}),
      retry_(io) {
  keep_from_children(acceptor_.native_handle());
  accept();
}

void TcpListener::accept() {
  acceptor_.async_accept([this](asio::error_code error, asio::ip::tcp::socket socket) {
    if (error) return recover(error);
    keep_from_children(socket.native_handle());
    failing_since_.reset();
    if (callers_.size() == kMostCallers) drop(callers_.front());
    hear(callers_.emplace_back(std::make_shared<Caller>(
        Caller{std::move(socket), asio::steady_timer(acceptor_.get_executor(), greeting_time_)})));
    // After the hellos that have come, so that a crowd of peers does not push itself out.
    asio::post(acceptor_.get_executor(), [this] { accept(); });
  });
}

/// The usual cause is that the process has no descriptor left, and silent callers may hold them.
/// Linux reports that even if nobody is calling. So only a call that is waiting, and has waited a
/// moment in which a peer would have spoken, takes the place of the oldest.
void TcpListener::recover(asio::error_code error) {
  acceptor_.async_wait(asio::socket_base::wait_read, [this, error](asio::error_code) {
    if (!failing_since_) failing_since_ = Clock::now();
    if (Clock::now() - *failing_since_ > greeting_time_) {
      handlers_.give_up("cannot accept its call: " + error.message());
    }
    retry_.expires_after(kAcceptRetry);
    retry_.async_wait([this](asio::error_code) {
      if (!callers_.empty()) drop(callers_.front());
      accept();
    });
  });
}

void TcpListener::hear(const std::shared_ptr<Caller>& caller) {
  const auto judge = [this, caller](asio::error_code error, std::size_t /*bytes*/) {
    const Secret& shown = caller->hello.secret;
    // No early exit, so that timing tells a stranger nothing.
    const bool stranger = ((shown[0] ^ secret_[0]) | (shown[1] ^ secret_[1])) != 0;
    if (!error && !stranger && caller->socket.is_open()) {
      handlers_.admit(caller->hello.connection, std::move(caller->socket));
    }
    drop(caller);
  };
  asio::async_read(caller->socket, asio::buffer(&caller->hello, sizeof(Hello)), judge);
  caller->deadline.async_wait([this, caller](asio::error_code cancelled) {
    if (!cancelled) drop(caller);
  });
}

void TcpListener::drop(const std::shared_ptr<Caller>& caller) {
  asio::error_code ignored;
  std::ignore = caller->socket.close(ignored);
  caller->deadline.cancel();
  callers_.remove(caller);
}

}  // namespace lockstep::net
