#include "backend/net/interfaces.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <span>
#include <tuple>
#include <utility>

#include "backend/net/name_filter.hpp"
#include "base/error.hpp"

namespace lockstep::net {
namespace {

using AddressBytes = std::span<const std::uint8_t>;

/// Empty unless it is an IP address.
AddressBytes ip_bytes(const sockaddr* address) {
  if (address != nullptr && address->sa_family == AF_INET) {
    const in_addr& ip = reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
    return {reinterpret_cast<const std::uint8_t*>(&ip), sizeof ip};
  }
  if (address == nullptr || address->sa_family != AF_INET6) return {};
  return reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr;
}

/// Whether other hosts could connect to the entry.
bool is_routable(const ifaddrs& entry) {
  if ((entry.ifa_flags & IFF_RUNNING) == 0 || ip_bytes(entry.ifa_addr).empty()) return false;
  return entry.ifa_addr->sa_family == AF_INET ||
         !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr)->sin6_addr);
}

bool shares_subnet(const ifaddrs& entry, const addrinfo* peer) {
  const AddressBytes own = ip_bytes(entry.ifa_addr);
  const AddressBytes mask = ip_bytes(entry.ifa_netmask);
  const AddressBytes theirs = ip_bytes(peer != nullptr ? peer->ai_addr : nullptr);
  if (theirs.size() != own.size() || mask.size() != own.size()) return false;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (((own[i] ^ theirs[i]) & mask[i]) != 0) return false;
  }
  return true;
}

/// The best comes first.
enum class InterfaceKind : std::uint8_t { near_peer, infiniband, ordinary, bridge, loopback };

InterfaceKind kind_of(const ifaddrs& entry, const addrinfo* peer, bool names_listed) {
  const std::string_view name = entry.ifa_name;
  if (!names_listed && shares_subnet(entry, peer)) return InterfaceKind::near_peer;
  if (!names_listed && name.starts_with("ib")) return InterfaceKind::infiniband;
  if (name == "lo") return InterfaceKind::loopback;
  return NameFilter("docker,virbr").accepts(name) ? InterfaceKind::bridge : InterfaceKind::ordinary;
}

Interface interface_of(const ifaddrs& entry) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(entry.ifa_addr->sa_family, ip_bytes(entry.ifa_addr).data(), text.data(), text.size());
  return {entry.ifa_name, text.data()};
}

}  // namespace

std::vector<Interface> choose_interfaces(const ifaddrs* list, std::string_view filter,
                                         const InterfaceHints& hints) {
  addrinfo* peer = nullptr;
  if (!hints.peer.empty()) std::ignore = getaddrinfo(hints.peer.c_str(), nullptr, nullptr, &peer);
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(peer, &freeaddrinfo);
  const NameFilter wanted(filter);
  const bool names_listed = !filter.empty() && !filter.starts_with('^');

  std::vector<std::string_view> running;
  std::vector<Interface> chosen;
  InterfaceKind best = InterfaceKind::loopback;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (!is_routable(*entry) || (hints.family != 0 && hints.family != entry->ifa_addr->sa_family)) {
      continue;
    }
    if (std::ranges::count(running, entry->ifa_name) == 0) running.emplace_back(entry->ifa_name);
    const InterfaceKind kind = kind_of(*entry, peer, names_listed);
    if (!wanted.accepts(entry->ifa_name) || kind > best) continue;
    if (kind < std::exchange(best, kind)) chosen.clear();
    // An interface keeps its first address, and the system lists IPv4 before IPv6.
    if (std::ranges::count(chosen, entry->ifa_name, &Interface::name) == 0) {
      chosen.push_back(interface_of(*entry));
    }
  }
  if (chosen.empty()) {
    throw BadInput("NCCL_SOCKET_IFNAME='{}' selects none of the running interfaces{} ({})", filter,
                   hints.family != 0 ? " of that NCCL_SOCKET_FAMILY" : "",
                   fmt::join(running, ", "));
  }
  return chosen;
}

std::vector<Interface> choose_interfaces(std::string_view filter, const InterfaceHints& hints) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw Failure("cannot list interfaces: {}", std::strerror(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, &freeifaddrs);
  return choose_interfaces(list, filter, hints);
}

}  // namespace lockstep::net
