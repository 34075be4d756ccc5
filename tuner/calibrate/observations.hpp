// Measurements, paired with the cost model's account of them.
#pragma once

#include <span>

#include "model/cost/cost.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

struct Way {
  Protocol protocol;
  Demand demand;
};

struct Observation {
  Measurement row;
  std::vector<Way> ways;  ///< in which it may have run; the library is taken to choose the fastest
  double weight = 1;

  Time predicted(const Performance& performance) const;
};

/// One row for each size of each sweep, with the median time, in an order that depends only on
/// them.
std::vector<Measurement> merge_repeats(std::vector<Measurement> rows);

/// Leaves out, with a line in `notes`, the rows that the model cannot account for on `machine`.
std::vector<Observation> observe(const Machine& machine, std::span<const Measurement> rows,
                                 std::vector<std::string>& notes);

/// Makes each job shape count alike however many rows it has, and larger jobs count for more.
void weigh(std::span<Observation> observations);

}  // namespace lockstep::tuner
