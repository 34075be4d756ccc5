#include "runtime/bootstrap/exchange.hpp"

#include <netinet/tcp.h>
#include <sys/random.h>
#include <sys/resource.h>

#include <asio/dispatch.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/post.hpp>
#include <asio/read.hpp>
#include <asio/steady_timer.hpp>
#include <asio/write.hpp>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "base/forks.hpp"

namespace lockstep::runtime {
namespace {

using asio::ip::tcp;

constexpr std::chrono::seconds kGreetingTime{10};
constexpr std::chrono::milliseconds kLingerTime{500};
constexpr std::chrono::milliseconds kAcceptRetry{50};
/// Connections that have yet to show the secret. More would let a stranger use up descriptors.
constexpr std::size_t kMaxStrangers = 256;

struct FrameHeader {
  std::uint64_t serial;  ///< an answer repeats its question's
  std::uint32_t bytes;
  std::uint32_t refused;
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

/// Everything here belongs to the exchange's thread.
struct Exchange::Loop {
  void listen(const Address& local);
  void accept();
  void ask(const Question& question, Reply reply);
  void wind_down();

  Secret secret;
  Handler handler;
  Address address;
  asio::io_context context{1};
  tcp::acceptor acceptor{context};
  asio::steady_timer accept_retry{context};
  asio::steady_timer linger{context};
  bool closing = false;
  std::set<std::shared_ptr<Link>> links;
  std::map<Address, std::weak_ptr<Link>> dialled;
  std::deque<std::weak_ptr<Link>> strangers;
  std::thread thread;
};

/// One connection. The end that dialled asks, and the other answers.
class Exchange::Link : public std::enable_shared_from_this<Link> {
 public:
  Link(Loop& loop, tcp::socket socket) : loop_(loop), socket_(std::move(socket)) {}

  bool open() const { return !closed_; }
  bool stranger() const { return !closed_ && !ready_; }

  void dial(const Address& to) {
    asks_ = true;
    outbox_.push_back(pack(loop_.secret));
    std::error_code error;
    const tcp::endpoint endpoint(asio::ip::make_address(to.ip.text(), error), to.port);
    if (!error) error = socket_.open(endpoint.protocol(), error);
    if (error) {
      asio::post(loop_.context, [self = shared_from_this(), error] { self->close(error); });
      return;
    }
    keep_from_children(socket_.native_handle());
    socket_.async_connect(endpoint, then(&Link::begin));
  }

  void await_greeting() {
    keep_from_children(socket_.native_handle());
    greeting_timer_.expires_after(kGreetingTime);
    greeting_timer_.async_wait([self = shared_from_this()](std::error_code) {
      if (self->stranger()) self->close();
    });
    asio::async_read(socket_, asio::buffer(greeting_), then(&Link::check_greeting));
  }

  void ask(const Packet& body, Reply reply) {
    waiting_[++serial_] = std::move(reply);
    write(serial_, false, body);
  }

  void close_when_idle() {
    if (outbox_.empty() || asks_) close();
  }

  void close(std::error_code error = {}) {
    const auto self = shared_from_this();
    closed_ = true;
    std::error_code ignored;
    std::ignore = socket_.close(ignored);
    greeting_timer_.cancel();
    for (auto& [serial, reply] : std::exchange(waiting_, {})) {
      reply({Answer::Kind::gone, error.message()});
    }
    loop_.links.erase(self);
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

  void check_greeting() {
    const Secret& secret = loop_.secret;
    // No early exit, so that timing says nothing about the secret.
    if (((greeting_[0] ^ secret[0]) | (greeting_[1] ^ secret[1])) != 0) return close();
    greeting_timer_.cancel();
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
    if (!asks_) {
      answer(header_.serial, std::exchange(body_, {}));
    } else if (auto asker = waiting_.extract(header_.serial)) {
      const auto kind = header_.refused != 0 ? Answer::Kind::refused : Answer::Kind::given;
      asker.mapped()({kind, std::exchange(body_, {})});
    }
    read_header();
  }

  void answer(std::uint64_t serial, Packet question) {
    const Reply reply = [&context = loop_.context, weak = weak_from_this(), serial](Answer given) {
      asio::dispatch(context, [weak, serial, outgoing = std::move(given)] {
        if (const auto link = weak.lock()) link->write(serial, !outgoing.given(), outgoing.body);
      });
    };
    try {
      loop_.handler(std::move(question), reply);
    } catch (const std::exception& error) {
      reply({Answer::Kind::refused, error.what()});
    }
  }

  void write(std::uint64_t serial, bool refused, const Packet& body) {
    const FrameHeader header{serial, static_cast<std::uint32_t>(body.size()), refused ? 1U : 0U};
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
  asio::steady_timer greeting_timer_{loop_.context};
  bool asks_ = false;
  bool ready_ = false;
  bool closed_ = false;
  Secret greeting_{};
  FrameHeader header_{};
  Packet body_;
  std::deque<Packet> outbox_;
  std::uint64_t serial_ = 0;
  std::map<std::uint64_t, Reply> waiting_;
};

void Exchange::Loop::listen(const Address& local) {
  const tcp::endpoint endpoint(asio::ip::make_address(local.ip.text()), local.port);
  acceptor.open(endpoint.protocol());
  keep_from_children(acceptor.native_handle());
  if (local.port != 0) acceptor.set_option(tcp::acceptor::reuse_address(true));
  // The kernel holds back a connection until it speaks, so a rank never waits among strangers.
  const int seconds = static_cast<int>(kGreetingTime.count());
  setsockopt(acceptor.native_handle(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
  acceptor.bind(endpoint);
  acceptor.listen(std::numeric_limits<int>::max());
  address = {local.ip, acceptor.local_endpoint().port()};
}

void Exchange::Loop::accept() {
  if (closing) return;
  acceptor.async_accept([this](std::error_code error, tcp::socket socket) {
    if (closing) return;
    if (error) {
      accept_retry.expires_after(kAcceptRetry);
      accept_retry.async_wait([this](std::error_code) { accept(); });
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
    accept();
  });
}

void Exchange::Loop::ask(const Question& question, Reply reply) {
  std::shared_ptr<Link> link = dialled[question.to].lock();
  if (!link || !link->open()) {
    link = std::make_shared<Link>(*this, tcp::socket(context));
    links.insert(link);
    dialled[question.to] = link;
    link->dial(question.to);
  }
  link->ask(question.body, std::move(reply));
}

void Exchange::Loop::wind_down() {
  closing = true;
  acceptor.close();
  accept_retry.cancel();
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

Exchange::Exchange(const Address& local, const Secret& secret, Handler handler)
    : loop_(std::make_unique<Loop>()) {
  allow_all_descriptors();
  loop_->secret = secret;
  loop_->handler = std::move(handler);
  try {
    loop_->listen(local);
  } catch (const std::system_error& error) {
    throw Failure("cannot listen on {}: {}", local.text(), error.code().message());
  }
  loop_->accept();
  loop_->thread = std::thread([loop = loop_.get()] { loop->context.run(); });
}

Exchange::~Exchange() {
  asio::post(loop_->context, [loop = loop_.get()] { loop->wind_down(); });
  loop_->thread.join();
}

const Address& Exchange::address() const { return loop_->address; }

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
  asio::post(loop_->context, [loop = loop_.get(), inbox, all = std::move(questions)] {
    for (std::size_t i = 0; i < all.size(); ++i) {
      loop->ask(all[i], [inbox, i](Answer answer) {
        const std::scoped_lock lock(inbox->mutex);
        inbox->answers[i] = std::move(answer);
        if (--inbox->missing == 0) inbox->filled.notify_one();
      });
    }
  });
  std::unique_lock lock(inbox->mutex);
  inbox->filled.wait_for(lock, wait_limit.stop, wait_limit.limit,
                         [&] { return inbox->missing == 0; });
  return inbox->answers;
}

}  // namespace lockstep::runtime
