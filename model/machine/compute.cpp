#include "model/machine/compute.hpp"

#include <array>

namespace lockstep {

std::span<const ComputeKey> compute_keys() {
  using F = ComputeFigures;
  static constexpr auto kKeys = std::to_array<ComputeKey>({
      {"matrix_tflops", &F::matrix_tflops, 0, 1e6},
      {"fp8_tflops", &F::fp8_tflops, 0, 1e6},
      {"fp32_tflops", &F::fp32_tflops, 0, 1e6},
      {"memory_gib", &F::memory_gib, 0, 1e6},
      {"units", &F::units, 1, 1e6},
      {"matrix_efficiency", &F::matrix_efficiency, 0.01, 1},
      {"fp8_efficiency", &F::fp8_efficiency, 0.01, 1},
      {"half_depth", &F::half_depth, 0, 1e5},
      {"attention_efficiency", &F::attention_efficiency, 0.01, 1},
      {"score_bytes", &F::score_bytes, 0, 1000},
      {"traffic_factor", &F::traffic_factor, 0, 100},
      {"weight_traffic_factor", &F::weight_traffic_factor, 0, 100},
      {"kernel_us", &F::kernel_us, 0, 1e4},
      {"host_us", &F::host_us, 0, 1e4},
      {"overlap_cost", &F::overlap_cost, 0, 10},
      {"spread", &F::spread, 0, 1},
      {"jitter", &F::jitter, 0, 1},
      {"gpu_link_slowdown", &F::gpu_link_slowdown, 0.01, 100},
      {"network_slowdown", &F::network_slowdown, 0.01, 100},
      {"fitted_runs", &F::fitted_runs, 0, 1e6},
  });
  return kKeys;
}

}  // namespace lockstep
