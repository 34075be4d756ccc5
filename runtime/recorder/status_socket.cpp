#include "runtime/recorder/status_socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <fstream>
#include <map>
#include <set>

#include "base/forks.hpp"
#include "base/tokens.hpp"

namespace lockstep::runtime {
namespace {

/// For the other end's next word, beyond the time that it was asked to watch.
constexpr std::chrono::milliseconds kStatusPatience{5000};
constexpr std::chrono::milliseconds kStatusRetry{100};

/// The number changes with the form of the messages, so other releases' jobs are not seen.
std::string status_prefix() { return fmt::format("@lockstep-status-1-{}-", geteuid()); }

/// Calls bind or connect.
bool attach_to(int socket, const std::string& name, int (*call)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[0], sizeof address.sun_path);
  address.sun_path[0] = 0;
  return call(socket, reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(sizeof address.sun_family + length)) == 0;
}

/// One end of a conversation.
class StatusLine {
 public:
  explicit StatusLine(int socket) : socket_(socket) {}
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { close(socket_); }

  int socket() const { return socket_; }

  bool is_own_user() const {
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(socket_, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
  }

  bool say(std::string_view bytes) const {
    while (!bytes.empty() && is_ready(POLLOUT, kStatusPatience)) {
      const ssize_t sent = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      if (sent <= 0) break;
      bytes.remove_prefix(sent);
    }
    return bytes.empty();
  }

  /// Empty unless exactly so many come.
  std::optional<Packet> hear(std::size_t bytes,
                             std::chrono::milliseconds patience = kStatusPatience) const {
    Packet heard(bytes, '\0');
    for (std::size_t filled = 0; filled < bytes;) {
      const ssize_t got =
          is_ready(POLLIN, patience) ? read(socket_, &heard[filled], bytes - filled) : 0;
      if (got <= 0) return std::nullopt;
      filled += got;
    }
    return heard;
  }

 private:
  bool is_ready(short event, std::chrono::milliseconds patience) const {
    pollfd entry{socket_, event};
    return poll(&entry, 1, static_cast<int>(patience.count())) > 0;
  }

  int socket_;
};

}  // namespace

StatusServer::StatusServer(std::uint64_t job, Rank rank, Handler handler)
    : handler_(std::move(handler)), listener_(socket(AF_UNIX, SOCK_STREAM, 0)) {
  const std::string name = fmt::format("{}{}-{}-{}", status_prefix(), job, getpid(), index(rank));
  if (!attach_to(listener_, name, bind) || listen(listener_, SOMAXCONN) != 0) {
    const std::string cause = std::strerror(errno);
    close(listener_);
    throw Failure("cannot listen for `lockstep status`: {}", cause);
  }
  keep_from_children(listener_);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

StatusServer::~StatusServer() {
  thread_.request_stop();
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

/// It greets a caller, hears how long to watch, and answers with a length and a packet.
void StatusServer::run(const std::stop_token& stop) const {
  while (!stop.stop_requested()) {
    const int accepted = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (accepted < 0) {
      if (!stop.stop_requested()) std::this_thread::sleep_for(kStatusRetry);
      continue;
    }
    const StatusLine caller(accepted);
    const std::stop_callback hang_up(stop, [accepted] { shutdown(accepted, SHUT_RDWR); });
    if (!caller.is_own_user() || !caller.say("?")) continue;
    if (const std::optional<Packet> request = caller.hear(sizeof(std::chrono::milliseconds))) {
      const auto watch = unpack<std::chrono::milliseconds>(*request);
      caller.say(pack(handler_(std::clamp(watch, {}, kLongestWatch), stop)));
    }
  }
}

std::vector<LocalJob> find_local_jobs() {
  const std::string prefix = status_prefix();
  std::set<std::string> names;  // a socket that is being called is listed twice
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    if (const auto at = line.find(prefix); at != std::string::npos) names.insert(line.substr(at));
  }
  std::map<std::uint64_t, LocalJob> by_number;
  for (const std::string& name : names) {
    const Tokens parts = split_list(std::string_view(name).substr(prefix.size()), '-');
    if (parts.size() != 3) continue;
    const std::uint64_t number = number_in<std::uint64_t>(parts[0]).value_or(0);
    LocalJob& job = by_number.try_emplace(number, LocalJob{number}).first->second;
    job.processes.push_back(number_in<int>(parts[1]).value_or(0));
    job.sockets.push_back(name);
  }
  std::vector<LocalJob> jobs;
  jobs.reserve(by_number.size());
  for (auto& [number, job] : by_number) jobs.push_back(std::move(job));
  return jobs;
}

std::optional<Packet> ask_local_job(const LocalJob& job, std::chrono::milliseconds watch) {
  std::deque<StatusLine> lines;
  std::vector<pollfd> entries;
  for (const std::string& name : job.sockets) {
    const StatusLine& line =
        lines.emplace_back(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (attach_to(line.socket(), name, connect) && line.is_own_user()) {
      entries.push_back({line.socket(), POLLIN});
    } else {
      lines.pop_back();
    }
  }
  if (entries.empty()) return std::nullopt;
  poll(entries.data(), entries.size(), static_cast<int>(kStatusPatience.count()));
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const StatusLine& line = lines[i];
    if (entries[i].revents == 0 || !line.hear(1) || !line.say(pack(watch))) continue;
    const std::optional<Packet> length = line.hear(sizeof(std::uint64_t), watch + kStatusPatience);
    if (length) return line.hear(unpack<std::uint64_t>(*length));
  }
  return std::nullopt;
}

}  // namespace lockstep::runtime
