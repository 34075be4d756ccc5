// How a model is trained: its batch, and how the work is divided among GPUs.
//
// Ranks are numbered as in Megatron: the tensor-parallel index varies fastest, then the
// context-parallel, the data-parallel and the pipeline's. A *stage* is the ranks with one pipeline
// index, and it holds `vpp` *chunks* of layers.
#pragma once

#include "base/text.hpp"
#include "training/transformer.hpp"

namespace lockstep::training {

inline constexpr int kMaxMicroBatches = 1 << 16;  ///< in a step of one pipeline

/// What the data-parallel ranks divide among them: ZeRO's stages 0 to 3.
enum class Sharding : std::uint8_t { none, optimizer, gradients, full };
enum class Recompute : std::uint8_t { none, selective, full };
enum class Precision : std::uint8_t { bf16, fp16, fp8 };

struct Layout {
  int gpus = 1;
  int tp = 1;
  int pp = 1;
  int vpp = 1;
  int cp = 1;
  int ep = 1;  ///< taken out of the data-parallel and context-parallel ranks
  int seq = 0;
  int micro_batch = 1;
  int global_batch = 0;  ///< sequences; 0 for one micro-batch on each pipeline
  Sharding sharding = Sharding::optimizer;
  Recompute recompute = Recompute::none;
  Precision precision = Precision::bf16;
  bool overlap = true;
  bool seq_parallel = true;
  bool fp32_gradients = false;
  double expert_skew = 1;  ///< the tokens of the busiest expert-parallel rank, over the mean

  int dp() const { return gpus / (tp * pp * cp); }
  /// The ranks that hold the same weights, experts apart.
  int replicas() const { return dp() * cp; }
  int chunks() const { return pp * vpp; }
  int micro_batches() const { return global_batch == 0 ? 1 : global_batch / (dp() * micro_batch); }
  /// Of a micro-batch, on one GPU.
  double tokens() const { return static_cast<double>(micro_batch) * seq / cp; }
  double tokens_in_step() const { return 1.0 * micro_batches() * micro_batch * dp() * seq; }
  /// Under sequence parallelism, Megatron keeps its part of a block's input and gathers it again.
  /// PyTorch's own tensor parallelism, which is what FSDP goes with, keeps the whole.
  bool keeps_gathered() const { return sharding == Sharding::full; }
  int gradient_bytes() const { return fp32_gradients ? 4 : 2; }

  /// "tp 8, pp 4 x 5, dp 16, micro-batch 1"
  std::string text() const;
};

/// Why the GPUs or the batch do not divide that way, or nothing.
std::string flaw_in(const Layout& layout);
/// Why the model cannot be trained that way, or nothing.
std::string flaw_in(const Layout& layout, const Transformer& model);

/// A stretch of the model's layers. The first chunk also embeds, and the last has the head.
struct Chunk {
  int first_layer;
  int layers;
};

/// Stage s has chunks s, s + pp and so on. Where the layers do not divide evenly, the first and the
/// last chunk have fewer.
std::vector<Chunk> chunks_of(int layers, int chunks);

/// One micro-batch through one chunk, in one direction.
struct Pass {
  bool forward;
  int chunk;
  int micro_batch;
};

/// A stage's passes in order: 1F1B, or with several chunks interleaved 1F1B (Narayanan et al.,
/// "Efficient large-scale language model training on GPU clusters using Megatron-LM", 2021).
std::vector<Pass> passes_of(const Layout& layout, int stage);

}  // namespace lockstep::training

template <>
struct lockstep::Spelling<lockstep::training::Sharding> {
  static constexpr std::string_view what = "sharding";
  static constexpr std::array names{"none", "optimizer", "gradients", "full"};
};

template <>
struct lockstep::Spelling<lockstep::training::Recompute> {
  static constexpr std::string_view what = "recomputation";
  static constexpr std::array names{"none", "selective", "full"};
};

template <>
struct lockstep::Spelling<lockstep::training::Precision> {
  static constexpr std::string_view what = "precision";
  static constexpr std::array names{"bf16", "fp16", "fp8"};
};
