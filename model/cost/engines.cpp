#include "model/cost/engines.hpp"

#include <algorithm>
#include <map>

#include "model/algorithms/one_sided.hpp"
#include "model/cost/step_timing.hpp"

namespace lockstep::cost {
namespace {

/// One wave of all ranks. It lasts as long as its busiest link or its busiest engine.
class WaveCost {
 public:
  explicit WaveCost(const Cluster& cluster)
      : cluster_(cluster), engines_(cluster.machine().engines) {}

  void add(Place from, const Route& route, Bytes bytes) {
    const double on_links = link_bytes(cluster_.machine(), Protocol::simple, route, bytes);
    Time alone = engine_time(engines_, bytes);
    for (const Resource resource : route.resources()) {
      const Time crossing{on_links / cluster_.rate(resource).bytes_per_s * 1e6};
      alone = std::max(alone, crossing);
      links_[resource] += crossing;
    }
    std::vector<Time>& busy = busy_.try_emplace(from.gpu, engines_.count).first->second;
    *std::ranges::min_element(busy) += engines_.copy + alone;
  }

  Cost cost() const {
    Cost cost;
    for (const auto& [resource, time] : links_) {
      if (engines_.copy + time > cost.time) cost = {engines_.copy + time, cluster_.name(resource)};
    }
    for (const auto& [gpu, busy] : busy_) {
      const Time time = std::ranges::max(busy);
      if (time > cost.time) cost = {time, "copy engines"};
    }
    return cost;
  }

 private:
  const Cluster& cluster_;
  const CopyEngines& engines_;
  std::map<Resource, Time> links_;
  std::map<int, std::vector<Time>> busy_;  ///< by GPU, and then by engine
};

}  // namespace

Cost engine_cost(const Topology& topology, const Call& call, const Performance& performance) {
  Machine machine = topology.machine();
  machine.performance = performance;
  const Cluster cluster(machine, 1);
  // A block too long for one transfer is priced as equal waves.
  const std::uint64_t waves =
      pieces_in(size_of(call.type) * call.count, one_sided::kLargestTransfer);
  const Bytes bytes = size_of(call.type) * call.count / waves;
  WaveCost wave(cluster);
  Time farthest{};
  for (int sender = 0; sender < topology.ranks(); ++sender) {
    const Place from = topology.place(Rank{sender});
    for (int distance = 1; distance <= topology.ranks(); ++distance) {
      const Route route =
          cluster.route(from, topology.place(Rank{(sender + distance) % topology.ranks()}));
      wave.add(from, route, bytes);
      farthest = std::max(farthest, latency(machine, Protocol::simple, route));
    }
  }
  const auto [copying, limit] = wave.cost();
  const Time meetings = 2 * (machine.engines.batch + farthest);
  const Time time = meetings + static_cast<double>(waves) * (machine.engines.batch + copying);
  return {performance.launch + time, copying > meetings ? limit : "latency"};
}

}  // namespace lockstep::cost
