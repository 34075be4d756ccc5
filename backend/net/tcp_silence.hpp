// How a TCP socket learns that its path has died.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <chrono>

namespace lockstep::net {

/// Makes the socket fail once the peer's host has been silent for `limit`, whether it is
/// connecting, sending or idle. The kernel there answers even for a process that is stopped.
inline void fail_after_silence(int socket, std::chrono::milliseconds limit) {
  const auto set = [socket](int level, int option, std::int64_t wanted) {
    const int value = static_cast<int>(wanted);
    setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, limit.count());
  set(IPPROTO_TCP, TCP_KEEPIDLE, std::chrono::ceil<std::chrono::seconds>(limit).count());
  set(IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

}  // namespace lockstep::net
