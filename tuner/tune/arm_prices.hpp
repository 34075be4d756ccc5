// The cost model's times for what a table's bands ask for.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "model/machine/topology.hpp"
#include "tuner/tables/table.hpp"
#include "tuner/tune/timings.hpp"

namespace lockstep::tuner {

/// May be used from several threads. A prediction takes time in proportion to the job's ranks, so
/// each is made only once.
class ArmPrices {
 public:
  /// With `interpolates`, only a grid of sizes and node counts is predicted, and the times between
  /// lie on straight lines. The work then no longer grows with the number of questions.
  ArmPrices(const Machine& machine, Reader reader, bool interpolates)
      : machine_(machine), reader_(reader), interpolates_(interpolates) {}

  /// Of what the reader would run under the arm.
  Time time(JobShape job, bool registered, const Arm& arm, Bytes bytes);

 private:
  template <typename Value>
  struct Once {
    std::mutex mutex;
    std::optional<Value> value;
  };

  template <typename Key, typename Value, typename Make>
  const Value& remembered(std::map<Key, Once<Value>>& known, const Key& key, Make make);
  Time between_sizes(JobShape job, bool registered, const Arm& arm, Bytes bytes);
  Time predicted(JobShape job, bool registered, const Arm& arm, Bytes bytes);

  const Machine& machine_;
  Reader reader_;
  bool interpolates_;
  std::mutex mutex_;
  std::map<JobShape, Once<Topology>> topologies_;
  std::map<std::tuple<JobShape, bool, Arm, Bytes>, Once<Time>> times_;
};

}  // namespace lockstep::tuner
