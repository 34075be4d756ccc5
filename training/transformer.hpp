// A decoder-only language model, as far as its training time depends on it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::training {

inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxWidth = 1 << 24;  ///< of any dimension, the vocabulary included

/// Multi-head latent attention, as in DeepSeek: queries, keys and values pass through low ranks.
struct LatentAttention {
  int query_rank = 0;      ///< 0 if queries do not
  int key_value_rank = 0;  ///< 0 if the model has plain attention
  int rope_dim = 0;        ///< the part of `head_dim` that all heads' keys share
  int value_dim = 0;
};

struct Transformer {
  std::string name;
  int layers = 0;
  int hidden = 0;
  int ffn = 0;  ///< 0 for four times `hidden`
  int heads = 0;
  int kv_heads = 0;  ///< 0 for `heads`
  int head_dim = 0;  ///< 0 for `hidden` over `heads`
  int vocab = 0;
  bool gated_mlp = false;
  bool tied_embeddings = false;
  int experts = 0;  ///< routed ones; 0 for a dense model
  int top_k = 0;
  int expert_ffn = 0;  ///< 0 for `ffn`
  int shared_experts = 0;
  int dense_layers = 0;  ///< that come before those with experts
  LatentAttention latent;
  int seq = 0;  ///< the length that it is usually trained on; 0 if unknown

  /// Fills in the fields that are 0 for a default. Throws BadInput if it makes no sense.
  Transformer completed() const;

  bool has_experts(int layer) const { return experts > 0 && layer >= dense_layers; }
  int value_dim() const { return latent.key_value_rank > 0 ? latent.value_dim : head_dim; }
};

/// One GPU's part of a weight matrix.
struct Matrix {
  double inputs;
  double outputs;
};
using Matrices = std::vector<Matrix>;

double weights_in(const Matrices& matrices);

// A GPU's matrices under tensor parallelism of `tp`. The model must be completed.
Matrices attention_matrices(const Transformer& model, int tp);
Matrices mlp_matrices(const Transformer& model, double ffn, int tp);
/// Those of a layer that every token passes through: all but the routed experts.
Matrices layer_matrices(const Transformer& model, bool has_experts, int tp);
Matrix head_matrix(const Transformer& model, int tp);

double parameters(const Transformer& model);
/// Of a forward and a backward pass, with causal attention and no recomputation.
double flops_per_token(const Transformer& model, int seq);

std::vector<std::string_view> model_names();
/// A preset, a Hugging Face config.json, or a folder that has one. Throws BadInput.
Transformer load_model(const std::string& preset_or_path);
Transformer parse_model_config(std::string_view json, const std::string& origin);

}  // namespace lockstep::training
