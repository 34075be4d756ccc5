#include "model/machine/degraded.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

bool is_same_part(const DegradedPart& a, const DegradedPart& b) {
  return a.node == b.node && a.nic == b.nic &&
         std::minmax(a.gpus[0], a.gpus[1]) == std::minmax(b.gpus[0], b.gpus[1]);
}

double known_speed(const Machine& machine, const DegradedPart& part) {
  for (const DegradedPart& known : machine.degraded) {
    if (is_same_part(known, part)) return known.speed;
  }
  return 1;
}

}  // namespace

double nic_speed(const Machine& machine, int node, int nic) {
  return machine.degraded.empty() ? 1 : known_speed(machine, {.node = node, .nic = nic});
}

double link_speed(const Machine& machine, int node, int gpu, int other_gpu) {
  if (machine.degraded.empty()) return 1;
  return known_speed(machine, {.node = node, .gpus = {gpu, other_gpu}});
}

void degrade(Machine& machine, const DegradedPart& part) {
  std::erase_if(machine.degraded, [&](const DegradedPart& known) {
    return is_same_part(known, part) && known.host == part.host;
  });
  machine.degraded.push_back(part);
}

Machine among_nodes(Machine machine, std::span<const int> nodes) {
  for (DegradedPart& part : std::exchange(machine.degraded, {})) {
    part.node = static_cast<int>(std::ranges::find(nodes, part.node) - nodes.begin());
    if (part.node < std::ssize(nodes)) machine.degraded.push_back(part);
  }
  return machine;
}

Machine among_hosts(Machine machine, std::span<const std::string> hosts) {
  for (DegradedPart& part : std::exchange(machine.degraded, {})) {
    if (part.host.empty()) machine.degraded.push_back(part);
    for (part.node = 0; !part.host.empty() && part.node < std::ssize(hosts); ++part.node) {
      if (hosts[part.node] == part.host) machine.degraded.push_back(part);
    }
  }
  return machine;
}

}  // namespace lockstep
