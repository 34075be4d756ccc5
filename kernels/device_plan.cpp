#include "kernels/device_plan.hpp"

#include <algorithm>

#include "kernels/plan_image.hpp"
#include "kernels/reducer.hpp"

namespace lockstep::kernels {
namespace {

/// Only the general forms rescale or have a bias, and they alone have more than the inline sums.
std::uint8_t plain_sources(const Binding& call) {
  const Signature& signature = call.signature;
  if (call.bias != nullptr || (reduces(signature.collective) && signature.op >= Operator::avg))
    return 0;
  return signature.op == Operator::sum && has_inline_sum(signature.type) ? kMaxPorts : 1;
}

bool needs_general_form(const ShortShape& shape, const Binding& call) {
  const std::uint64_t edges = (reinterpret_cast<std::uintptr_t>(call.input) + shape.input_base) |
                              (reinterpret_cast<std::uintptr_t>(call.output) + shape.output_base) |
                              shape.input_stride | shape.output_stride | shape.window |
                              shape.narrower_by | shape.end | shape.extent;
  return edges % kPackBytes != 0 || call.plain_sources < (shape.has(ShortShape::kFolds) ? 2 : 1);
}

Kernel short_kernel_for(const ShortPlan& plan) {
  if (plan.in_windows) return Kernel::short_windows;
  return PerProtocol<Kernel>{Kernel::short_ll, Kernel::short_ll128,
                             Kernel::short_simple}[plan.protocol];
}

/// The bytes of a tile for each thread, to within LL128's flags.
constexpr Bytes bytes_per_thread(Kernel kernel) {
  return kernel == Kernel::short_ll ? kPack : kernel == Kernel::short_ll128 ? 28_B : kPack * 2;
}

}  // namespace

DevicePlan::DevicePlan(const Plan& plan, std::span<Endpoint* const> endpoints,
                       const PlanSetting& setting, const Store& store)
    : thread_blocks_(static_cast<int>(plan.thread_blocks.size())),
      endpoint_table_(setting.endpoint_table) {
  if (endpoint_table_ != nullptr) lowered_ = lower(plan, setting.order_table, setting.ranks);
  if (lowered_ || thread_blocks_ == 0) return;
  const PackedPlan packed = pack_plan(plan, setting.order_table, endpoints, setting.scratch);
  images_ = packed.layout;
  images_.first = store(packed.bytes);
  images_.order_table = setting.device_order_table;
}

void DevicePlan::complete(Launch& launch, int threads, int wave) const {
  launch.thread_blocks = thread_blocks_;
  launch.threads = threads;
  launch.images = images_;
  launch.kernel = launch.calls <= kFewBindings ? Kernel::run : Kernel::run_group;
  for (Binding& call : std::span(launch.bindings, launch.calls))
    call.plain_sources = plain_sources(call);
  if (!lowered_) return;
  const Kernel plain = launch.kernel = short_kernel_for(*lowered_);
  Bytes widest;
  for (int i = 0; i < kFewBindings; ++i) {
    const ShortShape& shape = lowered_->shapes[i];
    const int row = place_in_table(lowered_->protocol, lowered_->first_channels[i], false, Rank{0});
    launch.shapes[i] = {shape, endpoint_table_ + row};
    widest = std::max(widest, Bytes{shape.window});
    if (needs_general_form(shape, launch.bindings[shape.call])) launch.kernel = general_form(plain);
  }
  // A wave for each tile, as far as the threads go, and one more to publish.
  const std::uint64_t tiles = pieces_in(widest, bytes_per_thread(plain) * wave);
  const auto moving = static_cast<int>(std::min<std::uint64_t>(tiles * wave, threads));
  launch.threads = std::min(moving + wave, kMaxThreads);
}

}  // namespace lockstep::kernels
