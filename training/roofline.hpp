// How long a GPU computes. A part of the model is a list of kernels, which KernelQueue prices.
//
// All computation in a step is some number of a few parts. So a computation is a vector of amounts,
// and its time is their dot product with the parts' prices. Fitting relies on that: it prices a
// whole critical path again without playing it.
#pragma once

#include <array>

#include "model/workload/kernels.hpp"
#include "training/layout.hpp"

namespace lockstep::training {

enum class ModelPart : std::uint8_t {
  embedding,
  dense_layer,
  sparse_layer,  ///< a layer with experts, without the routed ones
  experts,       ///< those of one layer, with an even share of the tokens
  head,          ///< with the loss
};
inline constexpr std::size_t kModelParts = 5;

/// A number for each thing that takes a GPU's time: an amount, or a price in microseconds.
class Work {
 public:
  /// One micro-batch through that part. A backward pass includes what it recomputes.
  double& pass(ModelPart part, bool forward) {
    return values_[2 * static_cast<std::size_t>(part) + (forward ? 0 : 1)];
  }
  /// One parameter's update.
  double& update() { return values_[2 * kModelParts]; }
  /// A microsecond of calls that run beside the computation.
  double& overlapped() { return values_[2 * kModelParts + 1]; }

  void add(const Work& other, double times = 1);
  Time at(const Work& prices) const;

 private:
  std::array<double, 2 * kModelParts + 2> values_{};
};

Work prices_of(const Transformer& model, const Layout& layout, const ComputeFigures& figures,
               Rate memory_rate);

}  // namespace lockstep::training
