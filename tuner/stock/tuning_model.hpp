// The model by which RCCL and NCCL choose: a latency plus the size over a bandwidth, for each pair
// of an algorithm and a protocol. Its times decide the choice and nothing else. They are often far
// from the real ones, which is why the library's choice need not be its fastest.
//
// The library's *graph* is the set of rings or trees that its search finds on a node. Its channels
// are those of the graph, twice over.
#pragma once

#include "tuner/stock/library.hpp"

namespace lockstep::tuner {

class TuningModel {
 public:
  /// The topology must outlive it.
  explicit TuningModel(const Topology& topology);

  const StockLibrary& library() const { return library_; }
  /// The most that a collective takes.
  int channels() const { return channels_; }

  /// The rings, trees and NVLS that the library has for the call on this job, in its own order.
  std::vector<Choice> choices(const Call& call) const;
  /// Empty if the library takes that choice only when it is forced to.
  std::optional<Time> estimate(Collective collective, Bytes bytes, Choice choice) const;

 private:
  bool allows_ll128() const;
  double bus_rate(Collective collective, Bytes bytes, Choice choice) const;
  double latency(Collective collective, Bytes bytes, Choice choice) const;
  Time nvls_estimate(Collective collective, Bytes bytes) const;
  const StockFigures& figures(Choice choice) const;

  const Topology& topology_;
  const StockLibrary& library_;
  int local_ranks_;
  std::size_t span_;  ///< the job's index in a ByNodes
  int channels_;
  int nics_ = 0;
  double nic_rate_ = 0;
  double node_rate_;   ///< of the GPU links among the job's ranks
  double graph_rate_;  ///< of all of the graph's rings
};

}  // namespace lockstep::tuner
