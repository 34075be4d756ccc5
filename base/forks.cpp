#include "base/forks.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <vector>

namespace lockstep {
namespace {

struct ForkGuards {
  std::mutex mutex;
  std::vector<std::mutex*> held;
  /// By descriptor. The inode tells the socket from whatever gets its number after it is closed.
  std::map<int, std::pair<dev_t, ino_t>> sockets;
  int depth = 0;
};

ForkGuards& fork_guards();

std::pair<dev_t, ino_t> file_identity(int descriptor) {
  struct stat facts{};
  fstat(descriptor, &facts);
  return {facts.st_dev, facts.st_ino};
}

void before_fork() {
  fork_guards().mutex.lock();
  for (std::mutex* mutex : fork_guards().held) mutex->lock();
}

void after_fork() {
  for (std::mutex* mutex : fork_guards().held) mutex->unlock();
  fork_guards().mutex.unlock();
}

void after_fork_in_child() {
  ForkGuards& guards = fork_guards();
  ++guards.depth;
  for (const auto& [descriptor, identity] : guards.sockets) {
    if (file_identity(descriptor) == identity) close(descriptor);
  }
  after_fork();
}

ForkGuards& fork_guards() {
  static ForkGuards* const guards = [] {
    auto* made = new ForkGuards;
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
    return made;
  }();
  return *guards;
}

}  // namespace

void keep_from_children(int socket) {
  ForkGuards& guards = fork_guards();
  const std::scoped_lock lock(guards.mutex);
  if (fcntl(socket, F_SETFD, FD_CLOEXEC) == 0) guards.sockets[socket] = file_identity(socket);
}

void hold_during_forks(std::mutex& mutex) {
  ForkGuards& guards = fork_guards();
  const std::scoped_lock lock(guards.mutex);
  guards.held.push_back(&mutex);
}

int fork_depth() { return fork_guards().depth; }

}  // namespace lockstep
