#include "base/process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/error.hpp"

namespace lockstep {
namespace {

// The first byte of an outcome says what the rest is.
constexpr char kResultTag = 'r';
constexpr char kBadInputTag = 'b';
constexpr char kFailureTag = 'f';
// Likewise for a child's messages, which are outcomes with one more kind.
constexpr char kMessageTag = 'm';

[[noreturn]] void run_child(int socket,
                            const std::function<void(const ChildProcess::Send&)>& body) {
  std::signal(SIGINT, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto tell = [socket](const std::string& packet) {
    if (send(socket, packet.data(), packet.size(), MSG_NOSIGNAL) < 0) _exit(1);
  };
  const std::string end = outcome_of([&] {
    body([&](const std::string& message) { tell(kMessageTag + message); });
    return std::string();
  });
  std::fflush(nullptr);
  tell(end);
  _exit(0);
}

}  // namespace

std::string outcome_of(const std::function<std::string()>& work) {
  try {
    return kResultTag + work();
  } catch (const BadInput& error) {
    return kBadInputTag + std::string(error.what());
  } catch (const std::exception& error) {
    return kFailureTag + std::string(error.what());
  }
}

bool succeeded(std::string_view outcome) { return outcome.starts_with(kResultTag); }

std::string result_of(std::string_view outcome) {
  const std::string_view text = outcome.substr(1);
  if (succeeded(outcome)) return std::string(text);
  if (outcome.starts_with(kBadInputTag)) throw BadInput("{}", text);
  throw Failure("{}", text);
}

ChildProcess::ChildProcess(std::string name, const std::function<void(const Send&)>& body)
    : name_(std::move(name)) {
  std::fflush(nullptr);  // or both processes would print what is buffered
  std::array<int, 2> ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0) process_ = fork();
  if (process_ < 0) {
    const int cause = errno;
    for (const int end : ends) close(end);
    throw Failure("cannot start {}: {}", name_, std::strerror(cause));
  }
  close(ends[process_ == 0 ? 0 : 1]);
  if (process_ == 0) run_child(ends[1], body);
  socket_ = ends[0];
}

ChildProcess::~ChildProcess() {
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
  close(socket_);
}

std::optional<std::string> ChildProcess::receive(const std::function<void()>& waiting) const {
  constexpr int kPollMs = 100;
  for (pollfd ready{socket_, POLLIN, 0}; poll(&ready, 1, kPollMs) <= 0;) waiting();
  const ssize_t size = recv(socket_, nullptr, 0, MSG_PEEK | MSG_TRUNC);
  if (size <= 0) throw Failure("{} crashed or ran out of memory", name_);
  std::string packet(size, '\0');
  recv(socket_, packet.data(), packet.size(), 0);
  if (packet.starts_with(kMessageTag)) return packet.substr(1);
  result_of(packet);
  return std::nullopt;
}

}  // namespace lockstep
