#include "cli/simulating/farm.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <deque>

#include "cli/simulating/progress.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/discovery/job.hpp"

namespace lockstep::cli {
namespace {

/// A task's result or error, as it travels between processes.
std::string attempt(const Farm& farm, std::size_t task, bool alone) {
  try {
    return runtime::pack(Exit::fine, farm.work(task, alone));
  } catch (const BadInput& error) {
    return runtime::pack(Exit::bad_input, std::string(error.what()));
  } catch (const std::exception& error) {
    return runtime::pack(Exit::finding, std::string(error.what()));
  }
}

bool succeeded(const std::string& outcome) { return runtime::unpack<Exit>(outcome) == Exit::fine; }

std::string result_of(const std::string& outcome) {
  runtime::Unpacker fields(outcome);
  const auto status = fields.take<Exit>();
  auto text = fields.take<std::string>();
  if (status == Exit::bad_input) throw BadInput("{}", text);
  if (status == Exit::finding) throw Failure("{}", text);
  return text;
}

/// A child process that does every `stride`-th task, and sends each outcome as one message.
class Worker {
 public:
  Worker(const Farm& farm, std::size_t first, std::size_t stride) {
    std::array<int, 2> ends{};
    std::fflush(stdout);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0) process_ = fork();
    if (process_ < 0) throw Failure("cannot start a worker: {}", std::strerror(errno));
    socket_ = ends[process_ == 0 ? 1 : 0];
    close(ends[process_ == 0 ? 0 : 1]);
    if (process_ > 0) return;
    std::signal(SIGINT, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (std::size_t task = first; task < farm.tasks; task += stride) {
      const std::string outcome = attempt(farm, task, false);
      if (send(socket_, outcome.data(), outcome.size(), MSG_NOSIGNAL) < 0) break;
    }
    _exit(0);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
    close(socket_);
  }

  std::string next_outcome(const std::function<void()>& waiting) const {
    for (pollfd ready{socket_, POLLIN, 0}; poll(&ready, 1, kPollMs) <= 0;) waiting();
    const ssize_t size = recv(socket_, nullptr, 0, MSG_PEEK | MSG_TRUNC);
    if (size <= 0) throw Failure("a worker ended early: it may have run out of memory");
    std::string outcome(size, '\0');
    recv(socket_, outcome.data(), outcome.size(), 0);
    return outcome;
  }

 private:
  static constexpr int kPollMs = 100;

  pid_t process_ = -1;
  int socket_ = -1;
};

}  // namespace

bool Farm::leads() {
  return runtime::find_launch().value_or(runtime::LauncherInfo{}).rank == Rank{0};
}

void Farm::run(const tuner::Settings& settings) const {
  constexpr std::string_view kTag = "sweep";
  const runtime::LauncherInfo launch = runtime::find_launch().value_or(runtime::LauncherInfo{});
  const std::size_t hosts = launch.ranks;
  const std::size_t own = index(launch.rank);
  std::deque<Worker> workers;
  for (std::size_t first = own; jobs > 1 && first < std::min(tasks, hosts * jobs); first += hosts) {
    workers.emplace_back(*this, first, hosts * jobs);
  }
  const auto mesh =
      hosts > 1 ? runtime::join_launch(launch, runtime::mesh_options(settings)) : nullptr;

  // A task may outlast any time-out. A process that dies is noticed all the same.
  const runtime::WaitLimit unlimited{std::chrono::years(1)};

  for (std::size_t task = own; task < tasks; task += own == 0 ? 1 : hosts) {
    const auto wait = [&] { own == 0 ? waiting(task) : stop_if_interrupted(); };
    std::string outcome;
    if (task % hosts != own) {
      outcome = mesh->receive(Rank{static_cast<int>(task % hosts)}, kTag, unlimited);
    } else if (workers.empty()) {
      outcome = attempt(*this, task, own == 0);
    } else {
      outcome = workers[task / hosts % jobs].next_outcome(wait);
    }
    if (own == 0) {
      take(task, result_of(outcome));
    } else {
      mesh->send(Rank{0}, kTag, outcome);
      if (!succeeded(outcome)) break;
    }
  }
  if (!mesh) return;
  for (int other = 1; own == 0 && other < launch.ranks; ++other) mesh->send(Rank{other}, kTag, {});
  if (own != 0) mesh->receive(Rank{0}, kTag, unlimited);
  mesh->barrier("the end of the sweep");
}

}  // namespace lockstep::cli
