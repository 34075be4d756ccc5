// Questions and answers over TCP, between processes that share a secret.
#pragma once

#include <array>
#include <chrono>
#include <compare>
#include <functional>
#include <future>
#include <memory>
#include <stop_token>

#include "base/units.hpp"
#include "runtime/bootstrap/packet.hpp"

namespace lockstep::runtime {

using Secret = std::array<std::uint64_t, 2>;

Secret random_secret();

/// Text of a fixed size, so that it can be part of a plain value.
struct Name {
  std::array<char, 64> letters{};

  Name() = default;
  /// Keeps the first 63 characters.
  explicit Name(std::string_view text) { text.copy(letters.data(), letters.size() - 1); }
  std::string_view text() const {
    return {letters.data(), strnlen(letters.data(), letters.size())};
  }

  friend auto operator<=>(const Name&, const Name&) = default;
};

struct Address {
  Name ip;
  std::uint16_t port = 0;

  /// Looks up a host name. Throws BadInput.
  static Address resolve(const std::string& host, std::uint16_t port);
  std::string text() const;

  friend auto operator<=>(const Address&, const Address&) = default;
};

/// Where an exchange also listens, on other interfaces. Unused ones have port 0.
using SpareAddresses = std::array<Address, 3>;

/// What lets control connections outlive an interface.
struct ControlFailover {
  std::vector<Name> ips;                 ///< of the interfaces that may be used
  std::chrono::milliseconds patience{};  ///< with a silent path; 0 for no failover
};

/// How long a wait may last, and what ends it sooner.
struct WaitLimit {
  std::chrono::milliseconds limit = std::chrono::minutes(10);
  std::stop_token stop;

  WaitLimit at_most(std::chrono::milliseconds other) const {
    return {std::min(limit, other), stop};
  }
};

struct Answer {
  enum class Kind : std::uint8_t {
    given,
    refused,  ///< the body is the reason
    gone,     ///< nothing listens at the address, or the connection broke
    silent,   ///< the wait limit ran out
  };

  Kind kind = Kind::silent;
  Packet body;

  bool given() const { return kind == Kind::given; }
};

/// A listening socket, connections that open when first needed, and one thread that serves them
/// all. A connection that does not begin with the secret, or that sends too much, is closed.
///
/// If a peer has spare addresses, its questions outlive a connection: see route.hpp.
class Exchange {
 public:
  static constexpr Bytes kMaxPacket = 64_MiB;

  /// May be kept and called later, from any thread, while the exchange lives.
  using Reply = std::function<void(Answer)>;
  /// Runs on the exchange's thread, so it must not wait for a peer. If it throws, it refuses.
  using Handler = std::function<void(Packet question, const Reply&)>;

  struct Question {
    Address to;
    Packet body;
    SpareAddresses spares{};
  };

  /// Port 0 takes a free one. Throws Failure if it cannot listen.
  Exchange(const Address& local, const Secret& secret, Handler handler,
           const ControlFailover& failover = {});
  /// Gives unsent answers a moment to leave.
  ~Exchange();

  const Address& address() const;
  const SpareAddresses& spares() const;

  /// Asks all the questions at once, and returns their answers in the same order. One that has met
  /// silence is still on its way.
  std::vector<Answer> ask(std::vector<Question> questions, const WaitLimit& wait_limit);
  /// Does not wait, and has no time limit. The answer is silence only if the peer's host cannot be
  /// reached at any of its addresses.
  std::future<Answer> ask_later(Question question);

 private:
  class Link;
  struct Route;
  struct Session;
  struct Loop;

  std::unique_ptr<Loop> loop_;
};

}  // namespace lockstep::runtime
