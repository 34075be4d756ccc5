#include "model/workload/kernels.hpp"

#include <algorithm>
#include <cmath>

#include "model/machine/machine_file.hpp"

namespace lockstep {
namespace {

constexpr double kTileElements = 256 * 128;  ///< of a product's result, that one compute unit takes
/// Attention's tiles on the diagonal are half wasted, which costs about this many more keys.
constexpr double kDiagonalKeys = 256;
/// Softmax costs the same for each score, so a head of this width would spend half its time on it.
constexpr double kSoftmaxWidth = 32;
constexpr double kUsualHeadWidth = 128;       ///< at which attention has its stated efficiency
constexpr double kUsualFp32Share = 1.0 / 16;  ///< of the 16-bit peak, for a machine that has none

}  // namespace

void KernelQueue::add(const ComputeKernel& kernel, double times) {
  gpu_us_ += times * std::visit([this](const auto& kind) { return us_of(kind); }, kernel);
  launches_ += times;
}

void KernelQueue::add_in_parts(const ComputeKernel& kernel, int parts) {
  add(kernel);
  launches_ += parts - 1;
}

Time KernelQueue::time() const {
  const double gpu = gpu_us_ + launches_ * figures_.kernel_us;
  return Time{std::pow(std::pow(gpu, 4) + std::pow(launches_ * figures_.host_us, 4), 0.25)};
}

double KernelQueue::tflops_for(DataType type) const {
  if (size_of(type) == 1_B && figures_.fp8_tflops > 0)
    return figures_.fp8_tflops * figures_.fp8_efficiency;
  if (size_of(type) <= 2_B) return figures_.matrix_tflops * figures_.matrix_efficiency;
  const double peak =
      figures_.fp32_tflops > 0 ? figures_.fp32_tflops : figures_.matrix_tflops * kUsualFp32Share;
  return peak * figures_.matrix_efficiency;
}

/// A product loses time at the start and the end of each tile, and in its last wave of tiles, which
/// on average leaves half of the compute units idle.
double KernelQueue::us_of(const MatmulKernel& product) const {
  const auto& [rows, columns, depth, batch, type] = product;
  const auto element = static_cast<double>(size_of(type).count);
  const double results = batch * rows * columns;
  const double flops = 2 * (results + kTileElements * figures_.units / 2) *
                       (depth + figures_.half_depth * 2 / element);
  const double bytes =
      std::max(element, 2.0) * results + element * batch * depth * (rows + columns);
  return std::max(flops / (tflops_for(type) * 1e6), bytes / bytes_per_us_);
}

double KernelQueue::us_of(const AttentionKernel& attention) const {
  const auto& [heads, queries, keys, width, causal, backward] = attention;
  const double share = width / (width + kSoftmaxWidth) * (1 + kSoftmaxWidth / kUsualHeadWidth);
  const double keys_met = causal ? (keys + kDiagonalKeys) / 2 : keys;
  // A backward pass works out the scores again, and then has four products to the forward's two.
  const double flops = (backward ? 5 : 2) * 2 * heads * queries * keys_met * width;
  return flops / (figures_.matrix_tflops * 1e6 * figures_.attention_efficiency * share) +
         (backward ? 2 : 1) * figures_.score_bytes * heads * queries * keys / bytes_per_us_;
}

double KernelQueue::us_of(const MemoryKernel& traffic) const {
  const double factor =
      traffic.of_weights ? figures_.weight_traffic_factor : figures_.traffic_factor;
  return factor * traffic.bytes / bytes_per_us_;
}

ComputeFigures compute_figures_of(const Machine& machine) {
  if (machine.compute.matrix_tflops > 0) return machine.compute;
  const ComputeFigures figures = preset_for_arch(machine.capabilities.arch).compute;
  if (figures.matrix_tflops > 0) return figures;
  throw BadInput("machine '{}' does not say how fast it computes: give it compute.matrix_tflops",
                 machine.name);
}

}  // namespace lockstep
