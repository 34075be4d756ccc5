// How fast a GPU computes, and what a training framework makes of it. These figures turn the
// kernels of a model or of a workload into times; they never affect a collective on its own.
#pragma once

#include <span>
#include <string_view>

namespace lockstep {

/// Each field is a key of the machine file's [compute] table, which docs/machines.md describes.
struct ComputeFigures {
  double matrix_tflops = 0;  ///< dense 16-bit peak; 0 if the machine has no compute figures
  double fp8_tflops = 0;     ///< 0 if the GPU has no fp8
  double fp32_tflops = 0;    ///< 0 if unknown
  double memory_gib = 0;
  double units = 1;

  double matrix_efficiency = 0.8;
  double fp8_efficiency = 0.7;
  double half_depth = 300;
  double attention_efficiency = 0.5;
  double score_bytes = 0;
  double traffic_factor = 1.3;
  double weight_traffic_factor = 1.3;
  double kernel_us = 4;
  double host_us = 15;
  double overlap_cost = 0.25;
  double spread = 0.015;
  double jitter = 0.01;
  double gpu_link_slowdown = 1;
  double network_slowdown = 1;
  double fitted_runs = 0;  ///< the measured runs that the figures above were fitted to

  friend bool operator==(const ComputeFigures&, const ComputeFigures&) = default;
};

struct ComputeKey {
  std::string_view name;
  double ComputeFigures::* figure;
  double least;
  double most;
};

/// Every field, in order.
std::span<const ComputeKey> compute_keys();

}  // namespace lockstep
