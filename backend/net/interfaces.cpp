#include "backend/net/interfaces.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <map>
#include <memory>

#include "backend/net/name_filter.hpp"
#include "base/error.hpp"

namespace lockstep::net {
namespace {

/// Null for an entry that other hosts could not connect to.
const void* routable_address(const ifaddrs& entry) {
  if (entry.ifa_addr == nullptr || (entry.ifa_flags & IFF_RUNNING) == 0) return nullptr;
  if (entry.ifa_addr->sa_family == AF_INET) {
    return &reinterpret_cast<const sockaddr_in*>(entry.ifa_addr)->sin_addr;
  }
  if (entry.ifa_addr->sa_family != AF_INET6) return nullptr;
  const in6_addr* address = &reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr)->sin6_addr;
  return IN6_IS_ADDR_LINKLOCAL(address) ? nullptr : address;
}

/// Each interface's first address. The system lists IPv4 before IPv6.
std::map<std::string, std::string> running_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw Failure("cannot list interfaces: {}", std::strerror(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, &freeifaddrs);
  std::map<std::string, std::string> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (const void* address = routable_address(*entry)) {
      std::array<char, INET6_ADDRSTRLEN> text{};
      inet_ntop(entry->ifa_addr->sa_family, address, text.data(), text.size());
      addresses.emplace(entry->ifa_name, text.data());
    }
  }
  return addresses;
}

int reluctance(const Interface& interface) {
  if (interface.name == "lo") return 2;
  return NameFilter("docker,virbr").accepts(interface.name) ? 1 : 0;
}

}  // namespace

std::vector<Interface> choose_interfaces(std::string_view filter) {
  const NameFilter wanted(filter);
  std::vector<Interface> chosen;
  std::vector<std::string> names;
  for (const auto& [name, address] : running_interfaces()) {
    names.push_back(name);
    if (wanted.accepts(name)) chosen.push_back({name, address});
  }
  if (chosen.empty()) {
    throw BadInput("NCCL_SOCKET_IFNAME='{}' selects none of the running interfaces ({})", filter,
                   fmt::join(names, ", "));
  }
  const int best = reluctance(std::ranges::min(chosen, {}, reluctance));
  std::erase_if(chosen, [&](const Interface& interface) { return reluctance(interface) > best; });
  return chosen;
}

}  // namespace lockstep::net
