#include "runtime/network/port_agreement.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::runtime {

PortAgreement agree_on_ports(std::span<const PortList> lists) {
  const auto length = [](const PortList& list) { return list.names.size(); };
  const std::vector<std::string>& longest = std::ranges::max_element(lists, {}, length)->names;
  const bool by_name = std::ranges::any_of(lists, [&](const PortList& list) {
    return list.names.size() < longest.size() &&
           std::ranges::find_first_of(list.names, longest) != list.names.end();
  });

  PortAgreement agreement;
  for (int rail = 0; rail < std::ssize(longest); ++rail) {
    std::vector<int> positions;
    for (const PortList& list : lists) {
      const auto at =
          by_name ? std::ranges::find(list.names, longest[rail]) - list.names.begin() : rail;
      if (at >= std::ssize(list.names)) {
        agreement.losses.push_back(fmt::format("{} has no NIC {}", list.owner, longest[rail]));
        break;
      }
      if (!list.problems[at].empty()) {
        agreement.losses.push_back(
            fmt::format("{} cannot use NIC {}: {}", list.owner, list.names[at], list.problems[at]));
        break;
      }
      positions.push_back(static_cast<int>(at));
    }
    if (positions.size() == lists.size()) agreement.rails.push_back(std::move(positions));
  }
  return agreement;
}

}  // namespace lockstep::runtime
