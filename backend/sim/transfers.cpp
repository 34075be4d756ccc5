#include "backend/sim/transfers.hpp"

#include <functional>
#include <map>

#include "backend/sim/network.hpp"

namespace lockstep::sim {

std::vector<Time> simulate_flows(const Cluster& cluster, std::span<const Flow> flows,
                                 std::span<const Fault> faults) {
  const std::vector<Rate> rates = capacities(cluster, faults);
  std::map<Resource, int> link_of;
  std::vector<Rate> links;
  std::vector<std::vector<Use>> routes(flows.size());
  std::vector<std::vector<int>> followers(flows.size());
  std::vector<std::size_t> obstacles(flows.size());
  for (int flow = 0; flow < std::ssize(flows); ++flow) {
    obstacles[flow] = flows[flow].after.size();
    for (const int earlier : flows[flow].after) followers.at(earlier).push_back(flow);
    for (const Resource resource : flows[flow].route.resources()) {
      const auto [entry, is_new] = link_of.try_emplace(resource, links.size());
      if (is_new) links.push_back(rates[index(resource)]);
      routes[flow].push_back({entry->second});
      if (rates[index(resource)] == Rate{}) ++obstacles[flow];
    }
  }

  FlowNetwork network(links);
  std::vector<Time> ends(flows.size(), kNever);
  std::function<void(int)> start = [&](int flow) {
    const auto finish = [&, flow] {
      ends[flow] = network.now();
      for (const int follower : followers[flow]) {
        if (--obstacles[follower] == 0) start(follower);
      }
    };
    network.at(network.now() + flows[flow].delay, [&, flow, finish] {
      const Flow& copy = flows[flow];
      network.send(routes[flow], static_cast<double>(copy.bytes.count),
                   copy.limit == Rate{} ? Time{} : copy.bytes / copy.limit, finish);
    });
  };
  for (int flow = 0; flow < std::ssize(flows); ++flow) {
    if (obstacles[flow] == 0) start(flow);
  }
  network.run();
  return ends;
}

}  // namespace lockstep::sim
