// One-sided operations over TCP: the target's poll does what an RDMA NIC would.
#include <netinet/tcp.h>

#include <algorithm>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/post.hpp>
#include <map>

#include "backend/net/interfaces.hpp"
#include "backend/net/plain_data.hpp"
#include "backend/net/tcp_listener.hpp"
#include "backend/net/tcp_silence.hpp"
#include "backend/net/transport.hpp"
#include "base/forks.hpp"

namespace lockstep::net {
namespace {

using Socket = asio::ip::tcp::socket;

struct TcpAddress {
  std::array<char, 48> host;
  std::uint64_t port;
  std::uint64_t connection;
};

/// Starts every message. The bytes of a write or a reply follow it.
struct Envelope {
  enum class Kind : std::uint64_t { write, write_and_signal, read, reply, signal };

  Kind kind;
  Remote place;
  Bytes bytes;
  Signal signal;
};

class TcpConnection;

class TcpNic final : public Nic {
 public:
  TcpNic(const Interface& interface, Options options);

  std::unique_ptr<Region> register_memory(const Memory& memory) override;
  std::unique_ptr<Connection> open(std::string_view peer, int queue_pairs) override;
  bool poll() override { return io_.poll() > 0; }

 private:
  friend class TcpConnection;
  friend class TcpRegion;

  std::string name_;
  Options options_;
  asio::io_context io_{1};
  TcpListener listener_;
  std::uint64_t last_id_ = 0;  ///< of regions and connections
  std::map<std::uint64_t, const Region*> regions_;
  std::map<std::uint64_t, TcpConnection*> connections_;
};

class TcpConnection final : public Connection {
 public:
  TcpConnection(TcpNic& nic, std::string_view peer)
      : Connection(fmt::format("{} (TCP) to {}", nic.name_, peer)),
        nic_(nic),
        id_(++nic.last_id_),
        socket_(nic.io_) {
    nic_.connections_[id_] = this;
  }
  ~TcpConnection() override { nic_.connections_.erase(id_); }

  void give_up_after(std::chrono::milliseconds silence) override { silence_ = silence; }

  Address address() const override {
    const asio::ip::tcp::endpoint listener = nic_.listener_.endpoint();
    TcpAddress own{.port = listener.port(), .connection = id_};
    listener.address().to_string().copy(own.host.data(), own.host.size() - 1);
    return bytes_of(own);
  }

  /// The end with the lower address dials.
  void connect(const Address& peer) override {
    const auto target = from_bytes<TcpAddress>(peer);
    awaits_call_ = peer < address();
    if (awaits_call_) return;
    hello_ = {nic_.options_.secret, target.connection};
    const asio::ip::tcp::endpoint listener(asio::ip::make_address(target.host.data()),
                                           static_cast<std::uint16_t>(target.port));
    socket_.async_connect(listener, Resume{this, &TcpConnection::greet, alive_});
    keep_from_children(socket_.native_handle());
    if (silence_) fail_after_silence(socket_.native_handle(), *silence_);
  }

  Ticket write(Local from, Remote to) override {
    const Ticket ticket = issue(1);
    enqueue({{Envelope::Kind::write, to, from.bytes}, {from.data(), from.bytes.count}, ticket});
    return ticket;
  }

  Ticket read(Remote from, Local to) override { return fetch(from, {to.data(), to.bytes.count}); }

  /// It rides with the write before it if it can, which saves the peer a system call.
  Ticket signal(const Signal& message) override {
    if (outbox_.size() > offered_ && outbox_.back().envelope.kind == Envelope::Kind::write) {
      outbox_.back().envelope.kind = Envelope::Kind::write_and_signal;
      outbox_.back().envelope.signal = message;
      return issue(0);
    }
    const Ticket ticket = issue(1);
    enqueue({{.kind = Envelope::Kind::signal, .signal = message}, {}, ticket});
    return ticket;
  }

  Ticket flush(Local /*landed*/) override { return {}; }
  Ticket settle() override { return fetch({}, {}); }

  void adopt(Socket socket) {
    if (socket_.is_open() || failed()) return;
    socket_ = std::move(socket);
    start();
  }

  void fail_if_awaiting_call(std::string_view cause) {
    if (awaits_call_ && !socket_.is_open()) close(cause);
  }

  /// The peer's operations must not outlast the region that they touch.
  void forget(std::uint64_t key) {
    const auto replies_from_it = [&](const Outgoing& message) {
      return message.envelope.kind == Envelope::Kind::reply && message.envelope.place.key == key;
    };
    if ((landing_.size() > 0 && landing_key_ == key) ||
        std::ranges::any_of(outbox_, replies_from_it)) {
      close("memory was deregistered while the peer was using it");
    }
  }

 private:
  struct Outgoing {
    Envelope envelope;
    asio::const_buffer payload;
    Ticket ticket{};
  };

  /// An Asio handler that does nothing once the connection has closed.
  struct Resume {
    TcpConnection* connection;
    void (TcpConnection::*next)(std::size_t bytes);
    std::weak_ptr<void> alive;

    void operator()(asio::error_code error = {}, std::size_t bytes = 0) const {
      if (alive.expired()) return;
      if (!error) return (connection->*next)(bytes);
      connection->close(error == asio::error::eof ? "the peer closed the connection"
                                                  : error.message());
    }
  };

  /// Messages that one system call may carry.
  static constexpr std::size_t kBatch = 8;

  void close(std::string_view cause) {
    fail(cause);
    alive_.reset();
    asio::error_code ignored;
    std::ignore = socket_.close(ignored);
  }

  Ticket fetch(Remote from, asio::mutable_buffer to) {
    const Ticket ticket = issue(1);
    reads_.emplace_back(to, ticket);
    enqueue({{Envelope::Kind::read, from, Bytes{to.size()}}});
    return ticket;
  }

  /// A new socket always has room for the hello.
  void greet(std::size_t /*bytes*/) {
    asio::error_code error;
    socket_.send(asio::buffer(&hello_, sizeof hello_), 0, error);
    return error ? close(error.message()) : start();
  }

  void start() {
    const int on = 1;
    const auto patience = static_cast<unsigned>(nic_.options_.tcp_timeout.count());
    setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_USER_TIMEOUT, &patience, sizeof patience);
    if (silence_) fail_after_silence(socket_.native_handle(), *silence_);
    received(0);
    sent(0);
  }

  /// Sending starts in the next poll, so that a write and its signal share a packet.
  void enqueue(const Outgoing& message) {
    outbox_.push_back(message);
    if (!std::exchange(sender_idle_, false)) return;
    asio::post(nic_.io_, Resume{this, &TcpConnection::sent, alive_});
  }

  void sent(std::size_t bytes) {
    sent_ += bytes;
    while (!outbox_.empty() && sent_ >= sizeof(Envelope) + outbox_.front().payload.size()) {
      sent_ -= sizeof(Envelope) + outbox_.front().payload.size();
      if (outbox_.front().ticket != Ticket{}) finish(outbox_.front().ticket);
      outbox_.pop_front();
    }
    offered_ = std::min(kBatch, outbox_.size());
    sender_idle_ = outbox_.empty();
    if (sender_idle_) return;
    std::array<asio::const_buffer, 2 * kBatch> buffers;
    for (std::size_t i = 0; i < offered_; ++i) {
      buffers[2 * i] = asio::buffer(&outbox_[i].envelope, sizeof(Envelope));
      buffers[2 * i + 1] = outbox_[i].payload;
    }
    buffers[0] += sent_;
    buffers[1] += sent_ - std::min(sent_, sizeof(Envelope));
    socket_.async_write_some(buffers, Resume{this, &TcpConnection::sent, alive_});
  }

  /// Each read takes the rest of the current payload, straight to its place, and the next envelope.
  void received(std::size_t bytes) {
    const std::size_t payload = std::min(bytes, landing_.size());
    landing_ += payload;
    finish_landing();
    envelope_filled_ += bytes - payload;
    if (envelope_filled_ == sizeof envelope_) {
      envelope_filled_ = 0;
      open_envelope();
      finish_landing();
    }
    if (failed()) return;
    const std::array buffers{landing_,
                             asio::buffer(&envelope_, sizeof envelope_) + envelope_filled_};
    socket_.async_read_some(buffers, Resume{this, &TcpConnection::received, alive_});
  }

  void finish_landing() {
    if (landing_.size() > 0 || failed()) return;
    if (landing_read_ != Ticket{}) finish(std::exchange(landing_read_, Ticket{}));
    if (landing_signal_) deliver(*landing_signal_);
    landing_signal_.reset();
  }

  void open_envelope() {
    switch (envelope_.kind) {
      case Envelope::Kind::signal: return deliver(envelope_.signal);
      case Envelope::Kind::write_and_signal: landing_signal_ = envelope_.signal; [[fallthrough]];
      case Envelope::Kind::write:
        landing_ = addressed_memory();
        landing_key_ = envelope_.place.key;
        return;
      case Envelope::Kind::read:
        return enqueue(
            {{Envelope::Kind::reply, envelope_.place, envelope_.bytes}, addressed_memory()});
      case Envelope::Kind::reply:
        if (reads_.empty() || reads_.front().first.size() != envelope_.bytes.count) break;
        landing_ = reads_.front().first;
        landing_key_ = 0;
        landing_read_ = reads_.front().second;
        return reads_.pop_front();
    }
    close("the peer sent a message that makes no sense");
  }

  asio::mutable_buffer addressed_memory() {
    if (envelope_.bytes == 0_B) return {};
    void* address = reinterpret_cast<void*>(envelope_.place.address);
    const auto region = nic_.regions_.find(envelope_.place.key);
    if (region != nic_.regions_.end() && region->second->holds(address, envelope_.bytes)) {
      return {address, envelope_.bytes.count};
    }
    close("the peer named memory that is not registered");
    return {};
  }

  TcpNic& nic_;
  std::uint64_t id_;
  Socket socket_;
  std::shared_ptr<void> alive_ = std::make_shared<bool>();
  Hello hello_{};
  bool awaits_call_ = false;
  std::optional<std::chrono::milliseconds> silence_;

  std::deque<Outgoing> outbox_;
  std::size_t sent_ = 0;     ///< of the first message in the outbox
  std::size_t offered_ = 0;  ///< messages at its front that the socket may have begun
  bool sender_idle_ = false;
  std::deque<std::pair<asio::mutable_buffer, Ticket>> reads_;  ///< awaiting their replies

  Envelope envelope_{};
  std::size_t envelope_filled_ = 0;
  asio::mutable_buffer landing_;  ///< where the rest of the arriving payload goes
  std::uint64_t landing_key_ = 0;
  Ticket landing_read_{};
  std::optional<Signal> landing_signal_;
};

class TcpRegion final : public Region {
 public:
  TcpRegion(TcpNic& nic, const Memory& memory) : Region(memory), nic_(nic), id_(++nic.last_id_) {
    nic_.regions_[id_] = this;
  }
  ~TcpRegion() override {
    nic_.regions_.erase(id_);
    for (const auto& [id, connection] : nic_.connections_) connection->forget(id_);
  }

 private:
  std::uint64_t key() const override { return id_; }

  TcpNic& nic_;
  std::uint64_t id_;
};

TcpNic::TcpNic(const Interface& interface, Options options)
    : name_(interface.name),
      options_(std::move(options)),
      listener_(io_, interface.address, options_.secret, options_.greeting_time,
                {.admit =
                     [this](std::uint64_t id, Socket socket) {
                       if (connections_.contains(id)) connections_[id]->adopt(std::move(socket));
                     },
                 .give_up =
                     [this](const std::string& cause) {
                       for (const auto& [id, connection] : connections_)
                         connection->fail_if_awaiting_call(cause);
                     }}) {}

std::unique_ptr<Region> TcpNic::register_memory(const Memory& memory) {
  if (memory.access != Access::host) return nullptr;
  return std::make_unique<TcpRegion>(*this, memory);
}

std::unique_ptr<Connection> TcpNic::open(std::string_view peer, int /*queue_pairs*/) {
  return std::make_unique<TcpConnection>(*this, peer);
}

}  // namespace

std::vector<Port> open_tcp_ports(const Options& options) {
  std::vector<Port> ports;
  for (const Interface& interface :
       choose_interfaces(options.interfaces, options.interface_hints)) {
    Port& port = ports.emplace_back(Port{.device = interface.name, .name = interface.name});
    try {
      port.nic = std::make_unique<TcpNic>(interface, options);
    } catch (const asio::system_error& error) {
      port.problem = error.what();
    }
  }
  return ports;
}

}  // namespace lockstep::net
