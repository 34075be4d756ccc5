// The TCP listener, called on loopback by sockets of the test's own.
#include <sys/resource.h>
#include <unistd.h>

#include "backend/net/tcp_listener.hpp"
#include "tests/net/wire.hpp"

namespace lockstep::net {
namespace {

class Listener : public testing::Test {
 protected:
  Listener() { getrlimit(RLIMIT_NOFILE, &usual_limit_); }
  ~Listener() override { allow_descriptors(); }

  void listen(std::chrono::milliseconds greeting_time) {
    listener_.emplace(
        io_, "127.0.0.1", kTestSecret, greeting_time,
        TcpListener::Handlers{
            [this](std::uint64_t id, asio::ip::tcp::socket) { admitted.push_back(id); },
            [this](const std::string& cause) { given_up = cause; }});
  }

  /// With a number, it greets as a member of the job. Otherwise it says nothing.
  asio::ip::tcp::socket call(std::optional<std::uint64_t> connection = {}) {
    asio::ip::tcp::socket socket(io_);
    socket.connect(listener_->endpoint());
    socket.non_blocking(true);
    const Hello hello{kTestSecret, connection.value_or(0)};
    if (connection) socket.send(asio::buffer(&hello, sizeof hello));
    return socket;
  }

  static bool was_dropped(asio::ip::tcp::socket& socket) {
    char byte = 0;
    asio::error_code error;
    socket.receive(asio::buffer(&byte, 1), 0, error);
    return error != asio::error::would_block;
  }

  void leave_descriptors(int spare) const {
    const int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    const rlimit limit{static_cast<rlim_t>(lowest_free + spare), usual_limit_.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  }
  void allow_descriptors() const { setrlimit(RLIMIT_NOFILE, &usual_limit_); }

  bool comes_true(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (!condition() && std::chrono::steady_clock::now() < deadline) {
      io_.run_for(std::chrono::milliseconds(1));
    }
    return condition();
  }

  std::vector<std::uint64_t> admitted;
  std::string given_up;

 private:
  rlimit usual_limit_{};
  asio::io_context io_;
  std::optional<TcpListener> listener_;
};

TEST_F(Listener, DropsASilentCallerAfterTheGreetingTime) {
  listen(std::chrono::milliseconds(50));
  asio::ip::tcp::socket silent = call();
  EXPECT_TRUE(comes_true([&] { return was_dropped(silent); }));
  EXPECT_THAT(admitted, testing::IsEmpty());
}

TEST_F(Listener, WithNoDescriptorLeftSilentCallersMakeWayForAPeer) {
  listen(std::chrono::hours(1));
  std::array callers{call(), call(), call(), call(7)};
  leave_descriptors(1);
  EXPECT_TRUE(comes_true([&] { return !admitted.empty(); }));
  allow_descriptors();
  EXPECT_THAT(admitted, testing::ElementsAre(7));
  EXPECT_TRUE(was_dropped(callers[0]));
}

TEST_F(Listener, SaysWhyItCannotAcceptAndRecoversWhenItCan) {
  listen(std::chrono::milliseconds(300));
  const asio::ip::tcp::socket peer = call(7);
  leave_descriptors(0);
  EXPECT_TRUE(comes_true([&] { return !given_up.empty(); }));
  allow_descriptors();
  EXPECT_EQ(given_up, "cannot accept its call: Too many open files");
  EXPECT_TRUE(comes_true([&] { return !admitted.empty(); }));
}

}  // namespace
}  // namespace lockstep::net
