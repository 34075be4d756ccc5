// The cost model's times for what a table's bands ask for.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "model/cost/range.hpp"
#include "model/machine/topology.hpp"
#include "tuner/tables/table.hpp"
#include "tuner/tune/timings.hpp"

namespace lockstep::tuner {

/// A prediction for what the reader would run under an arm.
struct ArmPrice {
  Time time;
  Range range;
  Choice choice;
};

/// Factors on `after.time / before.time` that should hold 80% of measurements.
Range range_of_ratio(const ArmPrice& before, const ArmPrice& after);

/// May be used from several threads. A prediction takes time in proportion to the job's ranks, so
/// each is made only once.
class ArmPrices {
 public:
  /// With `interpolates`, only a grid of sizes and node counts is predicted, and the times between
  /// lie on straight lines. The work then no longer grows with the number of questions.
  /// On a machine that neither RCCL nor NCCL runs on, the reader is always Lockstep.
  ArmPrices(const Machine& machine, Reader reader, bool interpolates);

  ArmPrice price(JobShape job, bool registered, const Arm& arm, Bytes bytes);

 private:
  template <typename Value>
  struct Once {
    std::mutex mutex;
    std::optional<Value> value;
  };

  template <typename Key, typename Value, typename Make>
  const Value& remembered(std::map<Key, Once<Value>>& known, const Key& key, Make make);
  ArmPrice between_sizes(JobShape job, bool registered, const Arm& arm, Bytes bytes);
  ArmPrice predicted(JobShape job, bool registered, const Arm& arm, Bytes bytes);

  const Machine& machine_;
  bool stock_;
  bool interpolates_;
  std::mutex mutex_;
  std::map<JobShape, Once<Topology>> topologies_;
  std::map<std::tuple<JobShape, bool, Arm, Bytes>, Once<ArmPrice>> prices_;
};

}  // namespace lockstep::tuner
