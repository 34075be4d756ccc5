// Which of the host's IP interfaces a job uses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

struct ifaddrs;  // NOLINT(readability-identifier-naming): the system's name

namespace lockstep::net {

struct Interface {
  std::string name;
  std::string address;  ///< numeric; IPv4 where the interface has both
};

/// What bears on the choice of an interface, apart from NCCL_SOCKET_IFNAME.
struct InterfaceHints {
  int family = 0;    ///< AF_INET or AF_INET6 if only that will do
  std::string peer;  ///< the name or address of a host that must be reached, if one is known
};

/// The running interfaces that `filter` (NCCL_SOCKET_IFNAME) accepts, in the kernel's order. Only
/// those of the first kind that the host has are kept, which are NCCL's kinds: on the peer's
/// subnet, named ib*, ordinary, container bridges, loopback. A filter that lists names keeps ib*
/// and ordinary ones alike. Throws BadInput if none is left.
std::vector<Interface> choose_interfaces(std::string_view filter, const InterfaceHints& hints = {});

/// The same, among the entries of a list such as getifaddrs gives.
std::vector<Interface> choose_interfaces(const ifaddrs* list, std::string_view filter,
                                         const InterfaceHints& hints);

}  // namespace lockstep::net
