#include "runtime/bootstrap/exchange.hpp"

#include <netinet/tcp.h>
#include <sys/random.h>
#include <sys/resource.h>

#include <algorithm>
#include <asio/dispatch.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/post.hpp>
#include <asio/read.hpp>
#include <asio/steady_timer.hpp>
#include <asio/write.hpp>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "backend/net/tcp_silence.hpp"
#include "base/forks.hpp"
#include "runtime/bootstrap/route.hpp"

namespace lockstep::runtime {
namespace {

using asio::ip::tcp;

constexpr std::chrono::seconds kGreetingTime{10};
constexpr std::chrono::milliseconds kLingerTime{500};
constexpr std::chrono::milliseconds kAcceptRetry{50};
constexpr std::chrono::milliseconds kRedialPause{50};
/// Connections that have yet to show the secret. More would let a stranger use up descriptors.
constexpr std::size_t kMaxStrangers = 256;

struct FrameHeader {
  std::uint64_t serial;  ///< an answer repeats its question's
  std::uint32_t bytes;
  std::uint32_t flagged;  ///< an answer is a refusal, or a question begins with a RouteStamp
};

/// A meeting point has a connection from every rank, and ranks that share a process have one for
/// each pair. Twenty of those would use up the usual soft limit.
void allow_all_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

/// A route, and the connection that carries it now.
struct Exchange::Route : ControlRoute {
  using ControlRoute::ControlRoute;
  std::weak_ptr<Link> link;
};

/// Likewise.
struct Exchange::Session : ControlSession {
  std::weak_ptr<Link> link;
};

/// Everything here belongs to the exchange's thread.
struct Exchange::Loop {
  struct Listener {
    tcp::acceptor acceptor;
    asio::steady_timer retry;
  };

  Address listen(const Address& local);
  void listen_on_spares(const ControlFailover& failover);
  void accept(Listener& listener);
  Route& route_to(const Question& question);
  void ask(Question question, Route::Open open);
  void dial(Route& route, std::chrono::milliseconds pause);
  void reroute(Route& route, std::error_code error);
  void handle(Packet question, const Reply& reply) const;
  void wind_down();

  Secret secret;
  Handler handler;
  Address address;
  SpareAddresses spares{};
  std::chrono::milliseconds patience{};
  asio::io_context context{1};
  std::list<Listener> listeners;
  asio::steady_timer linger{context};
  bool closing = false;
  std::set<std::shared_ptr<Link>> links;
  std::map<Address, Route> routes;
  std::size_t last_good = 0;  ///< among a route's addresses: new routes begin there
  std::map<std::uint64_t, Session> sessions;
  std::deque<std::weak_ptr<Link>> strangers;
  std::thread thread;
};

/// One connection. The end that dialled asks, and the other answers.
class Exchange::Link : public std::enable_shared_from_this<Link> {
 public:
  Link(Loop& loop, tcp::socket socket) : loop_(loop), socket_(std::move(socket)) {}

  bool open() const { return !closed_; }
  bool stranger() const { return !closed_ && !ready_; }

  void dial(Route& route, std::chrono::milliseconds pause) {
    route_ = &route;
    outbox_.push_back(pack(loop_.secret));
    timer_.expires_after(pause);
    timer_.async_wait(then(&Link::connect));
  }

  void await_greeting() {
    keep_from_children(socket_.native_handle());
    timer_.expires_after(kGreetingTime);
    timer_.async_wait([self = shared_from_this()](std::error_code) {
      if (self->stranger()) self->close();
    });
    asio::async_read(socket_, asio::buffer(greeting_), then(&Link::check_greeting));
  }

  void ask(std::uint64_t serial) {
    const Packet& body = route_->open().at(serial).body;
    if (!route_->has_spares()) return write(serial, false, body);
    write(serial, true, pack(route_->stamp()) + body);
  }

  void close_when_idle() {
    if (outbox_.empty() || route_ != nullptr) close();
  }

  void close(std::error_code error = {}) {
    const auto self = shared_from_this();
    if (std::exchange(closed_, true)) return;
    std::error_code ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
    loop_.links.erase(self);
    if (route_ != nullptr) loop_.reroute(*route_, error);
    if (loop_.closing && loop_.links.empty()) loop_.linger.cancel();
  }

 private:
  /// A completion handler that goes on with `next`, or closes the link on an error.
  struct Then {
    std::shared_ptr<Link> link;
    void (Link::*next)();

    void operator()(std::error_code error, std::size_t /*bytes*/ = 0) const {
      if (error) link->close(error);
      if (link->open()) (*link.*next)();
    }
  };
  Then then(void (Link::*next)()) { return {shared_from_this(), next}; }

  void connect() {
    const Address& to = route_->address();
    std::error_code error;
    const tcp::endpoint endpoint(asio::ip::make_address(to.ip.text(), error), to.port);
    if (!error) error = socket_.open(endpoint.protocol(), error);
    if (error) return close(error);
    keep_from_children(socket_.native_handle());
    if (route_->has_spares()) net::fail_after_silence(socket_.native_handle(), loop_.patience);
    socket_.async_connect(endpoint, then(&Link::begin));
  }

  void check_greeting() {
    const Secret& secret = loop_.secret;
    // No early exit, so that timing says nothing about the secret.
    if (((greeting_[0] ^ secret[0]) | (greeting_[1] ^ secret[1])) != 0) return close();
    timer_.cancel();
    begin();
  }

  void begin() {
    ready_ = true;
    std::error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    flush();
    read_header();
  }

  void read_header() {
    asio::async_read(socket_, asio::buffer(&header_, sizeof header_), then(&Link::read_body));
  }

  void read_body() {
    if (header_.bytes > kMaxPacket.count) return close(asio::error::message_size);
    body_.resize(header_.bytes);
    asio::async_read(socket_, asio::buffer(body_), then(&Link::deliver));
  }

  void deliver() {
    if (route_ == nullptr && header_.flagged != 0) {
      if (body_.size() < sizeof(RouteStamp)) return close();
      answer_once(header_.serial, std::exchange(body_, {}));
    } else if (route_ == nullptr) {
      answer(header_.serial, std::exchange(body_, {}));
    } else {
      const auto kind = header_.flagged != 0 ? Answer::Kind::refused : Answer::Kind::given;
      const bool was_open = route_->answer(header_.serial, {kind, std::exchange(body_, {})});
      if (was_open && route_->has_spares()) loop_.last_good = route_->current();
    }
    read_header();
  }

  void answer(std::uint64_t serial, Packet question) {
    const Reply reply = [&context = loop_.context, weak = weak_from_this(), serial](Answer given) {
      asio::dispatch(context, [weak, serial, outgoing = std::move(given)] {
        if (const auto link = weak.lock()) link->write(serial, !outgoing.given(), outgoing.body);
      });
    };
    loop_.handle(std::move(question), reply);
  }

  /// The answer goes down whichever connection the asker dialled last.
  void answer_once(std::uint64_t serial, const Packet& question) {
    const auto stamp = unpack<RouteStamp>(question);
    Session& session = loop_.sessions[stamp.session];
    if (stamp.dial < session.dial()) return close();
    if (stamp.dial > session.dial()) {
      const auto abandoned = std::exchange(session.link, weak_from_this()).lock();
      if (abandoned) abandoned->close();
    }
    if (!session.admit(stamp, serial)) {
      if (const auto& known = session.answer(serial)) write(serial, !known->given(), known->body);
      return;
    }
    const Reply reply = [&context = loop_.context, &session, serial](Answer given) {
      asio::dispatch(context, [&session, serial, outgoing = std::move(given)] {
        session.keep(serial, outgoing);
        if (const auto link = session.link.lock()) {
          link->write(serial, !outgoing.given(), outgoing.body);
        }
      });
    };
    loop_.handle(question.substr(sizeof stamp), reply);
  }

  void write(std::uint64_t serial, bool flagged, const Packet& body) {
    const FrameHeader header{serial, static_cast<std::uint32_t>(body.size()), flagged ? 1U : 0U};
    outbox_.push_back(pack(header) + body);
    if (ready_ && outbox_.size() == 1) flush();
  }

  void flush() {
    if (outbox_.empty()) return;
    asio::async_write(socket_, asio::buffer(outbox_.front()), then(&Link::written));
  }

  void written() {
    outbox_.pop_front();
    flush();
    if (loop_.closing) close_when_idle();
  }

  Loop& loop_;
  tcp::socket socket_;
  asio::steady_timer timer_{loop_.context};  ///< for the greeting, or the pause before dialling
  Route* route_ = nullptr;                   ///< null at the end that answers
  bool ready_ = false;
  bool closed_ = false;
  Secret greeting_{};
  FrameHeader header_{};
  Packet body_;
  std::deque<Packet> outbox_;
};

Address Exchange::Loop::listen(const Address& local) {
  tcp::acceptor acceptor(context);
  const tcp::endpoint endpoint(asio::ip::make_address(local.ip.text()), local.port);
  acceptor.open(endpoint.protocol());
  keep_from_children(acceptor.native_handle());
  if (local.port != 0) acceptor.set_option(tcp::acceptor::reuse_address(true));
  // The kernel holds back a connection until it speaks, so a rank never waits among strangers.
  const int seconds = static_cast<int>(kGreetingTime.count());
  setsockopt(acceptor.native_handle(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
  acceptor.bind(endpoint);
  acceptor.listen(std::numeric_limits<int>::max());
  const Address bound{local.ip, acceptor.local_endpoint().port()};
  accept(listeners.emplace_back(Listener{std::move(acceptor), asio::steady_timer(context)}));
  return bound;
}

void Exchange::Loop::listen_on_spares(const ControlFailover& failover) {
  patience = failover.patience;
  if (patience.count() == 0 || asio::ip::make_address(address.ip.text()).is_loopback()) return;
  std::size_t used = 0;
  for (const Name& ip : failover.ips) {
    if (ip == address.ip || used == spares.size()) continue;
    try {
      spares.at(used) = listen({ip});
      ++used;
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the job can do without
    }
  }
}

void Exchange::Loop::accept(Listener& listener) {
  if (closing) return;
  listener.acceptor.async_accept([this, &listener](std::error_code error, tcp::socket socket) {
    if (closing) return;
    if (error) {
      listener.retry.expires_after(kAcceptRetry);
      listener.retry.async_wait([this, &listener](std::error_code) { accept(listener); });
      return;
    }
    std::erase_if(strangers, [](const std::weak_ptr<Link>& link) {
      return link.expired() || !link.lock()->stranger();
    });
    if (strangers.size() == kMaxStrangers) strangers.front().lock()->close();
    const auto link = std::make_shared<Link>(*this, std::move(socket));
    links.insert(link);
    strangers.push_back(link);
    link->await_greeting();
    accept(listener);
  });
}

/// Every host may have the same private address on some bridge, so another host's spare that is
/// also ours leads nowhere.
Exchange::Route& Exchange::Loop::route_to(const Question& question) {
  if (const auto known = routes.find(question.to); known != routes.end()) return known->second;
  const auto is_ours = [&](const Name& ip) {
    return ip == address.ip || std::ranges::count(spares, ip, &Address::ip) > 0;
  };
  std::vector addresses{question.to};
  for (const Address& spare : question.spares) {
    if (spare.port == 0 || patience.count() == 0) continue;
    if (is_ours(question.to.ip) || !is_ours(spare.ip)) addresses.push_back(spare);
  }
  return routes.try_emplace(question.to, std::move(addresses), last_good).first->second;
}

void Exchange::Loop::ask(Question question, Route::Open open) {
  Route& route = route_to(question);
  open.body = std::move(question.body);
  const std::uint64_t serial = route.add(std::move(open));
  const std::shared_ptr<Link> link = route.link.lock();
  if (link && link->open()) return link->ask(serial);
  dial(route, {});
}

void Exchange::Loop::dial(Route& route, std::chrono::milliseconds pause) {
  const auto link = std::make_shared<Link>(*this, tcp::socket(context));
  links.insert(link);
  route.link = link;
  route.count_dial();
  link->dial(route, pause);
  for (const auto& [serial, open] : route.open()) link->ask(serial);
}

void Exchange::Loop::reroute(Route& route, std::error_code error) {
  if (closing) return route.give_up(error);
  if (route.reroute(error)) dial(route, kRedialPause);
}

void Exchange::Loop::handle(Packet question, const Reply& reply) const {
  try {
    handler(std::move(question), reply);
  } catch (const std::exception& error) {
    reply({Answer::Kind::refused, error.what()});
  }
}

void Exchange::Loop::wind_down() {
  closing = true;
  for (Listener& listener : listeners) {
    listener.acceptor.close();
    listener.retry.cancel();
  }
  for (const auto& link : std::set(links)) link->close_when_idle();
  if (links.empty()) return;
  linger.expires_after(kLingerTime);
  linger.async_wait([this](std::error_code) {
    for (const auto& link : std::set(links)) link->close();
  });
}

Secret random_secret() {
  Secret secret{};
  if (getentropy(secret.data(), sizeof secret) != 0) throw Failure("the system has no randomness");
  return secret;
}

Address Address::resolve(const std::string& host, std::uint16_t port) {
  asio::io_context context;
  std::error_code error;
  const auto found =
      tcp::resolver(context).resolve(host, "0", tcp::resolver::numeric_service, error);
  if (error) throw BadInput("cannot look up host '{}': {}", host, error.message());
  return {Name(found.begin()->endpoint().address().to_string()), port};
}

std::string Address::text() const { return fmt::format("{} port {}", ip.text(), port); }

Exchange::Exchange(const Address& local, const Secret& secret, Handler handler,
                   const ControlFailover& failover)
    : loop_(std::make_unique<Loop>()) {
  allow_all_descriptors();
  loop_->secret = secret;
  loop_->handler = std::move(handler);
  try {
    loop_->address = loop_->listen(local);
  } catch (const std::system_error& error) {
    throw Failure("cannot listen on {}: {}", local.text(), error.code().message());
  }
  loop_->listen_on_spares(failover);
  loop_->thread = std::thread([loop = loop_.get()] { loop->context.run(); });
}

Exchange::~Exchange() {
  asio::post(loop_->context, [loop = loop_.get()] { loop->wind_down(); });
  loop_->thread.join();
}

const Address& Exchange::address() const { return loop_->address; }

const SpareAddresses& Exchange::spares() const { return loop_->spares; }

std::future<Answer> Exchange::ask_later(Question question) {
  const auto promise = std::make_shared<std::promise<Answer>>();
  std::future<Answer> answer = promise->get_future();
  asio::post(loop_->context, [loop = loop_.get(), promise, asked = std::move(question)]() mutable {
    loop->ask(std::move(asked),
              {[promise](Answer given) { promise->set_value(std::move(given)); }});
  });
  return answer;
}

std::vector<Answer> Exchange::ask(std::vector<Question> questions, const WaitLimit& wait_limit) {
  // Shared, because an answer may come after this call has given up on it.
  struct Inbox {
    std::mutex mutex;
    std::condition_variable_any filled;
    std::vector<Answer> answers;
    std::size_t missing = 0;
  };
  const auto inbox = std::make_shared<Inbox>();
  inbox->missing = questions.size();
  inbox->answers.resize(questions.size());
  const auto deadline = Route::Clock::now() + wait_limit.limit;
  asio::post(loop_->context,
             [loop = loop_.get(), inbox, deadline, all = std::move(questions)]() mutable {
               for (std::size_t i = 0; i < all.size(); ++i) {
                 const auto keep = [inbox, i](Answer answer) {
                   const std::scoped_lock lock(inbox->mutex);
                   inbox->answers[i] = std::move(answer);
                   if (--inbox->missing == 0) inbox->filled.notify_one();
                 };
                 loop->ask(std::move(all[i]), {keep, deadline});
               }
             });
  std::unique_lock lock(inbox->mutex);
  inbox->filled.wait_for(lock, wait_limit.stop, wait_limit.limit,
                         [&] { return inbox->missing == 0; });
  return inbox->answers;
}

}  // namespace lockstep::runtime
