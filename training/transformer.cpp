#include "training/transformer.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace lockstep::training {
namespace {

/// With `experts` of each layer's routed experts.
double weights_with(const Transformer& model, int experts) {
  double weights = weights_in({head_matrix(model, 1)});
  for (int layer = 0; layer < model.layers; ++layer) {
    weights += weights_in(layer_matrices(model, model.has_experts(layer), 1));
    if (model.has_experts(layer))
      weights += experts * weights_in(mlp_matrices(model, model.expert_ffn, 1));
  }
  return weights;
}

}  // namespace

Transformer Transformer::completed() const {
  for (const auto& [what, value, most] : {std::tuple{"layers", layers, kMaxLayers},
                                          {"hidden", hidden, kMaxWidth},
                                          {"heads", heads, hidden},
                                          {"vocab", vocab, kMaxWidth}}) {
    if (value < 1 || value > most)
      throw BadInput("the model needs '{}', from 1 to {}, and has {}", what, most, value);
  }
  Transformer model = *this;
  if (ffn == 0) model.ffn = 4 * hidden;
  if (kv_heads == 0) model.kv_heads = heads;
  if (head_dim == 0) model.head_dim = hidden / heads;
  if (expert_ffn == 0) model.expert_ffn = model.ffn;
  if (experts == 1) model.experts = 0;
  if (model.kv_heads > heads)
    throw BadInput("the model has {} key-value heads, and only {} heads", kv_heads, heads);
  if (model.experts > 0 && (top_k < 1 || top_k > experts))
    throw BadInput("with {0} experts, the model needs 'top_k' from 1 to {0}", experts);
  return model;
}

double weights_in(const Matrices& matrices) {
  double weights = 0;
  for (const Matrix matrix : matrices) weights += matrix.inputs * matrix.outputs;
  return weights;
}

Matrices attention_matrices(const Transformer& model, int tp) {
  const double hidden = model.hidden;
  const double heads = static_cast<double>(model.heads) / tp;
  const Matrix output{heads * model.value_dim(), hidden};
  const LatentAttention& latent = model.latent;
  if (latent.key_value_rank == 0) {
    // With fewer key-value heads than GPUs, each GPU keeps a copy of one.
    const double kv_heads = std::max(static_cast<double>(model.kv_heads) / tp, 1.0);
    return {{hidden, (heads + 2 * kv_heads) * model.head_dim}, output};
  }
  const double query_rank = latent.query_rank;
  const double key_value_rank = latent.key_value_rank;
  return {{hidden, query_rank + key_value_rank + latent.rope_dim},
          {query_rank > 0 ? query_rank : hidden, heads * model.head_dim},
          {key_value_rank, heads * (model.head_dim - latent.rope_dim + latent.value_dim)},
          output};
}

Matrices mlp_matrices(const Transformer& model, double ffn, int tp) {
  const double hidden = model.hidden;
  return {{hidden, (model.gated_mlp ? 2 : 1) * ffn / tp}, {ffn / tp, hidden}};
}

Matrices layer_matrices(const Transformer& model, bool has_experts, int tp) {
  Matrices matrices = attention_matrices(model, tp);
  if (has_experts) matrices.push_back({1.0 * model.hidden, 1.0 * model.experts});  // the router
  const double ffn = has_experts ? 1.0 * model.shared_experts * model.expert_ffn : model.ffn;
  if (ffn > 0) std::ranges::copy(mlp_matrices(model, ffn, tp), std::back_inserter(matrices));
  return matrices;
}

Matrix head_matrix(const Transformer& model, int tp) {
  return {1.0 * model.hidden, static_cast<double>(model.vocab) / tp};
}

double parameters(const Transformer& model) {
  return weights_with(model, model.experts) +
         (model.tied_embeddings ? 0 : weights_in({head_matrix(model, 1)}));
}

double flops_per_token(const Transformer& model, int seq) {
  const double attention = 1.0 * model.heads * (model.head_dim + model.value_dim()) * seq;
  return 3 * (2 * weights_with(model, model.top_k) + model.layers * attention);
}

}  // namespace lockstep::training
