// Measurements, each with what the cost model needs to predict it.
#pragma once

#include <map>
#include <span>

#include "model/cost/cost.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

struct Observation {
  Measurement row;
  Choice choice;  ///< that the library made, within what the row says was forced
  Demand demand;
  double weight = 1;

  CallPoint point() const {
    return {row.collective, choice.algorithm, choice.protocol, row.nodes, row.ranks, row.bytes};
  }
};

/// One row for each size of each sweep, with the median time, sorted so that the order of the input
/// does not matter.
std::vector<Measurement> merge_repeats(std::vector<Measurement> rows);

/// Works out what ran behind each row. A search tries many machines that mostly choose alike, so it
/// remembers the demands that it has made.
class Observer {
 public:
  /// `stock` says that the rows are RCCL's or NCCL's.
  explicit Observer(bool stock) : stock_(stock) {}

  bool stock() const { return stock_; }

  /// Leaves out, with a line in `notes`, the rows that the model cannot account for on `machine`.
  std::vector<Observation> observe(const Machine& machine, std::span<const Measurement> rows,
                                   std::vector<std::string>& notes);

  /// The same rows and weights, on a machine that differs only in its StockSetup or its figures.
  std::vector<Observation> observe_again(const Machine& machine,
                                         std::vector<Observation> observations);

 private:
  struct Known {
    Choice choice;
    std::optional<StockSlicing> slicing;
    std::size_t nics;
    Demand demand;
  };

  /// Makes `job` the row's, unless it is already.
  void place(const Machine& machine, const Measurement& row, std::optional<Topology>& job) const;
  /// Throws BadInput if the row cannot have run on `job`.
  Observation observation_of(const Topology& job, const Measurement& row);
  bool hides_latency(const Topology& job, const Observation& observation);

  bool stock_;
  std::map<std::tuple<int, int, Collective, Bytes>, std::vector<Known>> known_;
};

/// Makes each job shape count alike however many rows it has, and larger jobs count for more.
/// With `seeks_setup`, the fit also has to find the stock library's version and setup.
void weigh(std::span<Observation> observations, bool seeks_setup);

}  // namespace lockstep::tuner
