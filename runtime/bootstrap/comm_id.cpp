#include "runtime/bootstrap/comm_id.hpp"

#include <sys/socket.h>

#include <cstdlib>

#include "base/tokens.hpp"

namespace lockstep::runtime {
namespace {

std::string host_part(std::string_view comm_id) {
  std::string_view host = comm_id.substr(0, comm_id.rfind(':'));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return std::string(host);
}

}  // namespace

JobId job_from_comm_id(const tuner::Settings& settings) {
  const std::string_view text = settings.comm_id;
  const std::size_t colon = text.rfind(':');
  const std::uint16_t port = number_in<std::uint16_t>(text.substr(colon + 1)).value_or(0);
  if (colon == std::string_view::npos || colon == 0 || port == 0) {
    throw BadInput("NCCL_COMM_ID={}: expected host:port, or [address]:port for IPv6", text);
  }
  const char* variable = std::getenv("LOCKSTEP_SECRET");
  const std::string secret = variable != nullptr ? variable : "";
  if (secret.empty()) {
    Log(settings.log)
        .announce(LogLevel::warn,
                  "NCCL_COMM_ID is set and LOCKSTEP_SECRET is not, so the job has no secret: "
                  "whoever can reach its ports can join it, and read and write its buffers");
  }
  const std::hash<std::string> digest;
  return {.secret = {digest(secret), digest("NCCL_COMM_ID" + secret)},
          .meeting_point = Address::resolve(host_part(text), port),
          .prearranged = true};
}

net::InterfaceHints interface_hints(const tuner::Settings& settings) {
  constexpr std::array kFamilies{AF_UNSPEC, AF_INET, AF_INET6};
  return {kFamilies.at(static_cast<std::size_t>(settings.socket_family)),
          host_part(settings.comm_id)};
}

}  // namespace lockstep::runtime
