#include "tuner/tune/arm_prices.hpp"

#include <bit>

#include "tuner/select/select.hpp"
#include "tuner/tune/estimate.hpp"

namespace lockstep::tuner {
namespace {

/// Smaller jobs are quick to predict, and differ much from one node count to the next.
constexpr int kMostExactNodes = 8;
/// Larger jobs get a grid of every other power of two.
constexpr int kMostFinelyPricedRanks = 256;
constexpr Bytes kLeastSteppedBlock = 1_MiB;

Time on_line(double x, double x0, Time y0, double x1, Time y1) {
  return y0 + ((y1 - y0) * ((x - x0) / (x1 - x0)));
}

}  // namespace

template <typename Key, typename Value, typename Make>
const Value& ArmPrices::remembered(std::map<Key, Once<Value>>& known, const Key& key, Make make) {
  std::unique_lock lock(mutex_);
  Once<Value>& entry = known[key];
  lock.unlock();
  const std::scoped_lock making(entry.mutex);
  if (!entry.value) entry.value = make();
  return *entry.value;
}

Time ArmPrices::time(JobShape job, bool registered, const Arm& arm, Bytes bytes) {
  if (!interpolates_) return predicted(job, registered, arm, bytes);
  const int each = job.ranks / job.nodes;
  const int fewer = static_cast<int>(std::bit_floor(static_cast<unsigned>(job.nodes)));
  if (job.nodes <= kMostExactNodes || job.nodes == fewer || job.ranks % job.nodes != 0 ||
      2 * fewer * each > kMaxRanks) {
    return between_sizes(job, registered, arm, bytes);
  }
  const auto on = [&](int nodes) {
    return between_sizes({job.collective, nodes, nodes * each}, registered, arm, bytes);
  };
  // A tree is as deep as one on the next power of two.
  if (arm.choices.algorithms == parse_algorithms("tree")) return on(2 * fewer);
  return on_line(job.nodes, fewer, on(fewer), 2 * fewer, on(2 * fewer));
}

Time ArmPrices::between_sizes(JobShape job, bool registered, const Arm& arm, Bytes bytes) {
  const auto at = [&](Bytes size) { return predicted(job, registered, arm, size); };
  // A benchmark rounds each rank's block down to 16 bytes, so smaller calls may be empty.
  const std::uint64_t factor = job.ranks > kMostFinelyPricedRanks ? 4 : 2;
  Bytes below = 16_B * job.ranks;
  if (bytes <= below) return at(below);
  while (below * factor <= bytes) below = below * factor;
  if (below == bytes) return at(bytes);
  Bytes above = below * factor;
  // Once a channel needs a second slice, the time climbs in steps, which take a finer grid.
  if (factor == 2 && below >= kLeastSteppedBlock * job.ranks) {
    const Bytes middle = below + below / 2;
    (bytes < middle ? above : below) = middle;
  }
  const auto real = [](Bytes size) { return static_cast<double>(size.count); };
  return on_line(real(bytes), real(below), at(below), real(above), at(above));
}

Time ArmPrices::predicted(JobShape job, bool registered, const Arm& arm, Bytes bytes) {
  return remembered(times_, {job, registered, arm, bytes}, [&] {
    const Topology& topology =
        remembered(topologies_, {Collective::allreduce, job.nodes, job.ranks}, [&] {
          const Settings whose{.stock = reader_ == Reader::stock};
          return topology_for(whose.applied_to(machine_), job);
        });
    Table table{.rules = {{.bands = {{.choices = arm.choices, .channels = arm.channels}}}}};
    if (reader_ == Reader::stock) {
      table.rules.push_back(
          {.bands = {{.choices = {.algorithms = parse_algorithms("ring,tree")}}}});
    }
    Settings settings;
    settings.table = std::make_shared<Table>(std::move(table));
    Call call = benchmark_call(job.collective, bytes, DataType::float32, job.ranks, Rank{0});
    call.registered = registered;
    const Choice choice = Selector(topology, settings).select(call, Rank{0});
    return predict(topology, call, choice).time;
  });
}

}  // namespace lockstep::tuner
