// What a GPU holds while it trains.
#pragma once

#include "training/layout.hpp"

namespace lockstep::training {

/// Parameters on one GPU, before any sharding. Routed experts have fewer replicas than the rest.
struct Weights {
  double common = 0;
  double experts = 0;

  Weights& operator+=(Weights other) {
    return *this = {common + other.common, experts + other.experts};
  }
  double total() const { return common + experts; }
  /// What is left to a GPU once the replicas have divided them.
  double shard(const Layout& layout) const {
    return (common + experts * layout.ep) / layout.replicas();
  }
};

Weights layer_weights(const Transformer& model, const Layout& layout, int layer);
/// Of the embedding, and as many of the head.
Weights vocabulary_weights(const Transformer& model, const Layout& layout);
Weights stage_weights(const Transformer& model, const Layout& layout, int stage);

/// At its peak. The framework's own buffers and fragmentation come on top.
struct MemoryUse {
  Bytes weights;
  Bytes gradients;
  Bytes optimizer;  ///< Adam's two moments and the master weights, in 32 bits
  Bytes activations;

  Bytes total() const { return weights + gradients + optimizer + activations; }
};

/// [stage]
std::vector<MemoryUse> memory_of(const Transformer& model, const Layout& layout);

/// Whether every stage leaves the framework the room that it needs.
bool fits_in(const std::vector<MemoryUse>& stages, double memory_gib);

}  // namespace lockstep::training
