#include "backend/net/interfaces.hpp"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <list>

#include "base/error.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

/// A list as getifaddrs gives it. The nth interface is 10.0.n.1/24.
class InterfaceList {
 public:
  InterfaceList(std::initializer_list<const char*> names) {
    ifaddrs** link = &first_;
    for (const char* name : names) {
      const auto subnet = static_cast<std::uint32_t>(entries_.size());
      Entry& entry = entries_.emplace_back();
      entry.address = {.sin_family = AF_INET, .sin_addr = {htonl(0x0a000001U | subnet << 8U)}};
      entry.mask = {.sin_family = AF_INET, .sin_addr = {htonl(0xffffff00U)}};
      entry.listed = {.ifa_name = const_cast<char*>(name),
                      .ifa_flags = IFF_RUNNING,
                      .ifa_addr = reinterpret_cast<sockaddr*>(&entry.address),
                      .ifa_netmask = reinterpret_cast<sockaddr*>(&entry.mask)};
      *link = &entry.listed;
      link = &entry.listed.ifa_next;
    }
  }

  std::vector<std::string> choose(std::string_view filter = "",
                                  const net::InterfaceHints& hints = {}) const {
    std::vector<std::string> names;
    for (const net::Interface& chosen : net::choose_interfaces(first_, filter, hints)) {
      names.push_back(chosen.name);
    }
    return names;
  }

 private:
  struct Entry {
    ifaddrs listed;
    sockaddr_in address;
    sockaddr_in mask;
  };

  std::list<Entry> entries_;
  ifaddrs* first_ = nullptr;
};

TEST(InterfaceOrder, IsTheKernelsAndNotTheAlphabets) {
  const InterfaceList node{"lo", "eth0", "docker0", "br-1f", "cali7", "cni0"};
  EXPECT_THAT(node.choose(), ElementsAre("eth0", "br-1f", "cali7", "cni0"));
  EXPECT_THAT((InterfaceList{"lo", "docker0"}.choose()), ElementsAre("docker0"));
}

TEST(InterfaceOrder, PutsInfinibandFirstUnlessNamesAreListed) {
  const InterfaceList node{"lo", "eth0", "ibp1", "ibp0"};
  EXPECT_THAT(node.choose(), ElementsAre("ibp1", "ibp0"));
  EXPECT_THAT(node.choose("ib,eth"), ElementsAre("eth0", "ibp1", "ibp0"));
}

TEST(InterfaceOrder, FollowsTheMeetingPointsSubnetAndTheFamily) {
  const InterfaceList node{"lo", "eth0", "eth1", "ib0"};
  EXPECT_THAT(node.choose("", {.peer = "10.0.2.77"}), ElementsAre("eth1"));
  EXPECT_THAT(node.choose("eth0", {.peer = "10.0.2.77"}), ElementsAre("eth0"));
  EXPECT_THROW(node.choose("", {.family = AF_INET6}), BadInput);
}

}  // namespace
}  // namespace lockstep::test
