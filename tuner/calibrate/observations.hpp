// Measurements, each with what the cost model needs to predict it.
#pragma once

#include <span>

#include "model/cost/cost.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

struct PossibleChoice {
  Protocol protocol;
  Demand demand;
};

struct Observation {
  Measurement row;
  std::vector<PossibleChoice>
      choices;  ///< that the library may have made; it is taken to make the fastest
  double weight = 1;

  Time predicted(const Performance& performance) const;
};

/// One row for each size of each sweep, with the median time, sorted so that the order of the input
/// does not matter.
std::vector<Measurement> merge_repeats(std::vector<Measurement> rows);

/// Leaves out, with a line in `notes`, the rows that the model cannot account for on `machine`.
std::vector<Observation> observe(const Machine& machine, std::span<const Measurement> rows,
                                 std::vector<std::string>& notes);

/// Makes each job shape count alike however many rows it has, and larger jobs count for more.
void weigh(std::span<Observation> observations);

}  // namespace lockstep::tuner
