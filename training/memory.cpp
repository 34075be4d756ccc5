#include "training/memory.hpp"

#include <algorithm>

namespace lockstep::training {
namespace {

/// Of a GPU's memory. The rest goes to the driver, to communication buffers and to fragmentation.
constexpr double kUsableShare = 0.92;

/// Bytes that a layer's forward pass keeps for its backward pass. Attention is fused, and keeps no
/// scores.
double kept_by_layer(const Transformer& model, const Layout& layout, int layer) {
  const double residual = 1.0 * model.hidden / (layout.seq_parallel ? layout.tp : 1);
  // Under fp8, a tensor that only a matrix product needs is kept in 8 bits.
  const double operand = layout.precision == Precision::fp8 ? 0.5 : 1;
  const double mlp_tensors = (model.gated_mlp ? 2 : 1) + operand;
  const double block_input = layout.keeps_gathered() ? model.hidden : residual;
  double elements = 2 * (residual + operand * block_input);  // into and out of both norms
  const Matrices attention = attention_matrices(model, layout.tp);
  for (std::size_t i = 0; i + 1 < attention.size(); ++i) elements += attention[i].outputs;
  elements += attention.back().inputs;
  if (model.has_experts(layer)) {
    const double routed = model.top_k * (layout.ep > 1 ? layout.expert_skew : 1);
    elements += 2 * routed * residual +
                mlp_tensors * (routed + model.shared_experts) * model.expert_ffn / layout.tp;
  } else {
    elements += mlp_tensors * model.ffn / layout.tp;
  }
  return 2 * elements * layout.tokens();
}

double peak_activations(const Transformer& model, const Layout& layout, int stage) {
  const bool recomputes = layout.recompute == Recompute::full;
  const double checkpoint =
      2 * layout.tokens() * model.hidden / (layout.seq_parallel ? layout.tp : 1);
  const std::vector<Chunk> chunks = chunks_of(model.layers, layout.chunks());
  std::vector<double> kept(chunks.size());
  double in_progress = 0;
  for (int number = stage; number < layout.chunks(); number += layout.pp) {
    for (int layer = 0; layer < chunks[number].layers; ++layer) {
      const double whole = kept_by_layer(model, layout, chunks[number].first_layer + layer);
      kept[number] += recomputes ? checkpoint : whole;
      if (recomputes) in_progress = std::max(in_progress, whole);
    }
  }
  kept.back() += 4 * layout.tokens() * model.vocab / layout.tp;  // logits
  double held = 0;
  double peak = 0;
  for (const Pass pass : passes_of(layout, stage)) {
    held += pass.forward ? kept[pass.chunk] : -kept[pass.chunk];
    peak = std::max(peak, held);
  }
  return peak + in_progress;
}

Bytes whole_bytes(double bytes) { return {static_cast<std::uint64_t>(std::min(bytes, 0x1p60))}; }

}  // namespace

Weights layer_weights(const Transformer& model, const Layout& layout, int layer) {
  const bool sparse = model.has_experts(layer);
  return {weights_in(layer_matrices(model, sparse, layout.tp)),
          sparse ? weights_in(mlp_matrices(model, model.expert_ffn, layout.tp)) * model.experts /
                       layout.ep
                 : 0};
}

Weights vocabulary_weights(const Transformer& model, const Layout& layout) {
  return {weights_in({head_matrix(model, layout.tp)})};
}

Weights stage_weights(const Transformer& model, const Layout& layout, int stage) {
  const std::vector<Chunk> chunks = chunks_of(model.layers, layout.chunks());
  Weights weights;
  for (int number = stage; number < layout.chunks(); number += layout.pp) {
    for (int layer = 0; layer < chunks[number].layers; ++layer)
      weights += layer_weights(model, layout, chunks[number].first_layer + layer);
  }
  if (stage == 0) weights += vocabulary_weights(model, layout);
  if (stage == layout.pp - 1 && (stage > 0 || !model.tied_embeddings))
    weights += vocabulary_weights(model, layout);
  return weights;
}

std::vector<MemoryUse> memory_of(const Transformer& model, const Layout& layout) {
  // What is sharded is whole for a while: the layer in progress, and the one being fetched.
  const double in_flight = 2 * std::max(layer_weights(model, layout, model.layers - 1).total(),
                                        vocabulary_weights(model, layout).total());
  std::vector<MemoryUse> stages;
  for (int stage = 0; stage < layout.pp; ++stage) {
    const Weights weights = stage_weights(model, layout, stage);
    const auto held = [&](Sharding from, double more) {
      return layout.sharding < from ? weights.total()
                                    : std::min(weights.shard(layout) + more, weights.total());
    };
    // Under fp8, the 8-bit weights and their transposes stand beside the 16-bit ones.
    const double weight_bytes = layout.precision == Precision::fp8 ? 4 : 2;
    stages.push_back({whole_bytes(weight_bytes * held(Sharding::full, in_flight)),
                      whole_bytes(layout.gradient_bytes() * held(Sharding::gradients, in_flight)),
                      whole_bytes(12 * held(Sharding::optimizer, 0)),
                      whole_bytes(peak_activations(model, layout, stage))});
  }
  return stages;
}

bool fits_in(const std::vector<MemoryUse>& stages, double memory_gib) {
  return std::ranges::all_of(stages, [&](const MemoryUse& use) {
    return static_cast<double>(use.total().count) <= kUsableShare * memory_gib * 0x1p30;
  });
}

}  // namespace lockstep::training
