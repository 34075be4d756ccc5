#include "tuner/tune/arm_prices.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tuner/select/select.hpp"
#include "tuner/stock/library.hpp"
#include "tuner/tune/estimate.hpp"

namespace lockstep::tuner {
namespace {

/// Smaller jobs are quick to predict, and differ much from one node count to the next.
constexpr int kMostExactNodes = 8;
/// Larger jobs get a grid of every other power of two.
constexpr int kMostFinelyPricedRanks = 256;
constexpr Bytes kLeastSteppedBlock = 1_MiB;
constexpr int kMostHalvings = 4;
/// A stretch of sizes counts as straight if its middle lies this near to the line.
constexpr double kStraight = 0.03;

/// The range and the choice are those of the nearer end.
ArmPrice on_line(double x, double x0, const ArmPrice& y0, double x1, const ArmPrice& y1) {
  const double share = (x - x0) / (x1 - x0);
  ArmPrice between = share < 0.5 ? y0 : y1;
  between.time = y0.time + ((y1.time - y0.time) * share);
  return between;
}

}  // namespace

Range range_of_ratio(const ArmPrice& before, const ArmPrice& after) {
  const auto reach = [](Range range) { return std::log(range.high / range.low) / 2; };
  double half = std::hypot(reach(before.range), reach(after.range));
  // The errors of one algorithm in one protocol cancel, but for what the channels change.
  if (ChoiceSet::of(before.choice) == ChoiceSet::of(after.choice))
    half = std::min(half, std::abs(std::log(after.time / before.time)));
  return {std::exp(-half), std::exp(half)};
}

ArmPrices::ArmPrices(const Machine& machine, Reader reader, bool interpolates)
    : machine_(machine),
      stock_(reader == Reader::stock && !stock_libraries_for(machine.capabilities.arch).empty()),
      interpolates_(interpolates) {}

template <typename Key, typename Value, typename Make>
const Value& ArmPrices::remembered(std::map<Key, Once<Value>>& known, const Key& key, Make make) {
  std::unique_lock lock(mutex_);
  Once<Value>& entry = known[key];
  lock.unlock();
  const std::scoped_lock making(entry.mutex);
  if (!entry.value) entry.value = make();
  return *entry.value;
}

ArmPrice ArmPrices::price(JobShape job, bool registered, const Arm& arm, Bytes bytes) {
  if (!interpolates_) return predicted(job, registered, arm, bytes);
  const int each = job.ranks / job.nodes;
  const int fewer = static_cast<int>(std::bit_floor(static_cast<unsigned>(job.nodes)));
  if (job.nodes <= kMostExactNodes || job.nodes == fewer || job.ranks % job.nodes != 0 ||
      2 * fewer * each > kMaxRanks) {
    return between_sizes(job, registered, arm, bytes);
  }
  // Rings take like steps where each rank has a like block.
  const bool by_block =
      arm.choices.algorithms == parse_algorithms("ring") && !has_root(job.collective);
  const auto on = [&](int nodes) {
    return between_sizes({job.collective, nodes, nodes * each}, registered, arm,
                         by_block ? least(bytes * nodes / job.nodes, kMaxBytes) : bytes);
  };
  // A tree is as deep as one on the next power of two.
  if (arm.choices.algorithms == parse_algorithms("tree")) return on(2 * fewer);
  return on_line(job.nodes, fewer, on(fewer), 2 * fewer, on(2 * fewer));
}

ArmPrice ArmPrices::between_sizes(JobShape job, bool registered, const Arm& arm, Bytes bytes) {
  const auto at = [&](Bytes size) { return predicted(job, registered, arm, size); };
  // A benchmark rounds each rank's block down to 16 bytes, so smaller calls may be empty.
  const std::uint64_t factor = job.ranks > kMostFinelyPricedRanks ? 4 : 2;
  Bytes below = 16_B * job.ranks;
  if (bytes <= below) return at(below);
  while (below * factor <= bytes) below = below * factor;
  if (below == bytes) return at(bytes);
  Bytes above = below * factor;
  const auto real = [](Bytes size) { return static_cast<double>(size.count); };
  const auto line_at = [&](Bytes size) {
    return on_line(real(size), real(below), at(below), real(above), at(above));
  };
  // Once a channel needs a second slice, the time climbs in steps, which take a finer grid.
  bool bent = factor == 2 && below >= kLeastSteppedBlock * job.ranks;
  for (int halvings = 0; bent && halvings < kMostHalvings; ++halvings) {
    const Bytes middle = (below + above) / 2;
    bent = std::abs(line_at(middle).time / at(middle).time - 1) > kStraight;
    (bytes < middle ? above : below) = middle;
  }
  return line_at(bytes);
}

ArmPrice ArmPrices::predicted(JobShape job, bool registered, const Arm& arm, Bytes bytes) {
  return remembered(prices_, {job, registered, arm, bytes}, [&] {
    const Topology& topology =
        remembered(topologies_, {Collective::allreduce, job.nodes, job.ranks}, [&] {
          const Topology shape = topology_for(machine_, job);
          return stock_ ? as_stock(shape, {.stock = true}) : Settings{}.applied_to(shape);
        });
    Table table{.rules = {{.bands = {{.choices = arm.choices, .channels = arm.channels}}}}};
    Settings settings{.stock = stock_};
    settings.table = std::make_shared<Table>(std::move(table));
    Call call = benchmark_call(job.collective, bytes, DataType::float32, job.ranks, Rank{0});
    call.registered = registered;
    const Selector selector(topology, settings);
    const Choice choice = selector.select(call, Rank{0});
    const Outlook outlook = selector.outlook(job.collective, bytes, choice);
    return ArmPrice{predict(topology, call, choice).time * outlook.correction, outlook.range,
                    choice};
  });
}

}  // namespace lockstep::tuner
