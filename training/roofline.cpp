#include "training/roofline.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::training {
namespace {

constexpr double kActivationBytes = 2;
/// Adam reads a gradient, a master weight and two moments, and writes those and the weight; before
/// that, gradients are scaled and their norm is taken.
constexpr double kUpdateBytes = 40;

/// Adds up the kernels of one pass through one part.
class KernelList {
 public:
  KernelList(const Layout& layout, const ComputeFigures& figures, Rate memory_rate, bool forward)
      : layout_(layout), queue_(figures, memory_rate), forward_(forward) {}

  bool forward() const { return forward_; }

  /// `tokens` through each of `copies` such matrices, in one kernel.
  void linear(Matrix matrix, double tokens, bool fp8, double copies = 1) {
    const double weights = copies * matrix.inputs * matrix.outputs;
    if (forward_) {
      product(tokens, matrix.outputs, matrix.inputs, copies, fp8);
    } else {
      product(tokens, matrix.inputs, matrix.outputs, copies, fp8);
      product(matrix.inputs, matrix.outputs, tokens, copies, fp8);
      touch_weights(3 * layout_.gradient_bytes() * weights);  // to add up the gradients
    }
    // Each new operand is read, and written in 8 bits both as it is and transposed.
    if (fp8) stream(copies * tokens * (forward_ ? matrix.inputs : matrix.outputs), 2, 2);
    if (layout_.sharding == Sharding::full) touch_weights(2 * kActivationBytes * weights);
  }

  /// Causal, for `heads` heads whose keys and values have that mean width.
  void attention(double heads, double width) {
    queue_.add_in_parts(
        AttentionKernel{heads, layout_.tokens(), 1.0 * layout_.seq, width, true, !forward_},
        layout_.cp);
  }

  /// A kernel that only moves data, and touches `elements` that many times in each direction.
  void stream(double elements, double forward_touches, double backward_touches) {
    queue_.add(MemoryKernel{kActivationBytes * elements *
                            (forward_ ? forward_touches : backward_touches)});
  }

  void touch_weights(double bytes) { queue_.add(MemoryKernel{bytes, true}); }

  double microseconds() const { return queue_.time().count(); }

 private:
  void product(double rows, double columns, double depth, double copies, bool fp8) {
    queue_.add(
        MatmulKernel{rows, columns, depth, copies, fp8 ? DataType::fp8_e4m3 : DataType::bfloat16});
  }

  const Layout& layout_;
  KernelQueue queue_;
  bool forward_;
};

/// Lists each part's kernels.
class PartKernels {
 public:
  PartKernels(const Transformer& model, const Layout& layout)
      : model_(model),
        layout_(layout),
        fp8_(layout.precision == Precision::fp8),
        tokens_(layout.tokens()),
        residual_(tokens_ * model.hidden / (layout.seq_parallel ? layout.tp : 1)) {}

  void list(ModelPart part, KernelList& kernels) const {
    switch (part) {
      case ModelPart::embedding: return embedding(kernels);
      case ModelPart::dense_layer: return layer(false, kernels);
      case ModelPart::sparse_layer: return layer(true, kernels);
      case ModelPart::experts: return experts(kernels);
      case ModelPart::head: return head(kernels);
    }
  }

  void attention(KernelList& kernels) const {
    kernels.attention(1.0 * model_.heads / layout_.tp,
                      (model_.head_dim + model_.value_dim()) / 2.0);
  }

 private:
  void embedding(KernelList& kernels) const {
    kernels.stream(tokens_ * model_.hidden, 4, 4);
    if (!kernels.forward())
      kernels.touch_weights(4 * layout_.gradient_bytes() *
                            weights_in({head_matrix(model_, layout_.tp)}));
  }

  void activation(double elements, KernelList& kernels) const {
    kernels.stream(elements, model_.gated_mlp ? 3 : 2, model_.gated_mlp ? 5 : 3);
  }

  void layer(bool sparse, KernelList& kernels) const {
    for (const Matrix matrix : layer_matrices(model_, sparse, layout_.tp))
      kernels.linear(matrix, tokens_, fp8_);
    for (int block = 0; block < 2; ++block) {
      kernels.stream(residual_, 2, 4);  // the norm
      kernels.stream(residual_, 3, 3);  // the residual sum
    }
    // Positions are applied to queries and keys, and heads are laid out for attention and back.
    const Matrices projections = attention_matrices(model_, layout_.tp);
    kernels.stream(tokens_ * projections.front().outputs, 2, 2);
    kernels.stream(tokens_ * projections.back().inputs, 2, 2);
    attention(kernels);
    const double ffn = sparse ? 1.0 * model_.shared_experts * model_.expert_ffn : model_.ffn;
    activation(tokens_ * ffn / layout_.tp, kernels);
  }

  void experts(KernelList& kernels) const {
    if (model_.experts == 0) return;
    const double routed = tokens_ * model_.top_k;
    const double own = 1.0 * model_.experts / layout_.ep;
    for (const Matrix matrix : mlp_matrices(model_, model_.expert_ffn, layout_.tp))
      kernels.linear(matrix, routed / own, fp8_, own);
    activation(routed * model_.expert_ffn / layout_.tp, kernels);
    // Tokens are sorted by rank and then by expert, and put back afterwards.
    for (int sort = 0; sort < 4; ++sort) kernels.stream(residual_ * model_.top_k, 2, 2);
  }

  /// Logits stay in 16 bits under fp8, and the loss takes them to 32.
  void head(KernelList& kernels) const {
    const Matrix matrix = head_matrix(model_, layout_.tp);
    kernels.stream(residual_, 2, 4);
    kernels.linear(matrix, tokens_, false);
    kernels.stream(tokens_ * matrix.outputs, 4, 4);
  }

  const Transformer& model_;
  const Layout& layout_;
  bool fp8_;
  double tokens_;
  double residual_;  ///< elements of the stream between blocks that one GPU holds
};

/// About the expected largest of `count` standard normal values, and 0 for one.
double expected_largest(int count) {
  const double log = std::log(count);
  return std::sqrt(std::max(2 * log - std::log1p(2.5 * log), 0.0));
}

}  // namespace

void Work::add(const Work& other, double times) {
  for (std::size_t i = 0; i < values_.size(); ++i) values_[i] += times * other.values_[i];
}

Time Work::at(const Work& prices) const {
  double us = 0;
  for (std::size_t i = 0; i < values_.size(); ++i) us += values_[i] * prices.values_[i];
  return Time{us};
}

Work prices_of(const Transformer& model, const Layout& layout, const ComputeFigures& figures,
               Rate memory_rate) {
  const PartKernels parts(model, layout);
  const double slowest = (1 + figures.spread * expected_largest(layout.gpus)) *
                         (1 + figures.jitter * expected_largest(layout.tp));
  Work prices;
  for (std::size_t number = 0; number < kModelParts; ++number) {
    const auto part = static_cast<ModelPart>(number);
    const bool is_layer = part == ModelPart::dense_layer || part == ModelPart::sparse_layer;
    KernelList forward(layout, figures, memory_rate, true);
    KernelList backward(layout, figures, memory_rate, false);
    KernelList again(layout, figures, memory_rate, true);
    parts.list(part, forward);
    parts.list(part, backward);
    if (layout.recompute == Recompute::full && (is_layer || part == ModelPart::experts))
      parts.list(part, again);
    if (layout.recompute == Recompute::selective && is_layer) parts.attention(again);
    prices.pass(part, true) = slowest * forward.microseconds();
    prices.pass(part, false) = slowest * (backward.microseconds() + again.microseconds());
  }
  prices.update() = figures.weight_traffic_factor * kUpdateBytes / memory_rate.bytes_per_s * 1e6;
  prices.overlapped() = figures.overlap_cost;
  return prices;
}

}  // namespace lockstep::training
