#include "runtime/diagnosis/kernel_monitor.hpp"

#include <algorithm>

namespace lockstep::runtime {
namespace {

constexpr Bytes kThreadBlocksOffset{sizeof(kernels::Status)};

}  // namespace

KernelMonitor::KernelMonitor(backend::Device& device, const Topology& topology, Rank rank)
    : thread_blocks_(topology.thread_block_budget()),
      memory_(device.allocate(
          kThreadBlocksOffset + Bytes{sizeof(kernels::ThreadBlockStatus)} * thread_blocks_,
          backend::MemoryKind::pinned)),
      counters_(device.allocate(Bytes{sizeof(kernels::Counters)}, backend::MemoryKind::device)),
      context_{
          .counters = counters_.on_device<kernels::Counters>(),
          .status = memory_.on_device<kernels::Status>(),
          .thread_block_status = memory_.on_device<kernels::ThreadBlockStatus>(kThreadBlocksOffset),
          .rank = rank,
          .ranks = topology.ranks(),
          .ll128_line = static_cast<std::uint32_t>(topology.capabilities().ll128_line.count),
          .fp8_fnuz = topology.capabilities().fp8_fnuz,
          .has_proxy = topology.nodes() > 1} {}

void KernelMonitor::retain(std::shared_ptr<const PostedPlan> plan) {
  const std::scoped_lock lock(mutex_);
  plans_.emplace(plan->id, std::move(plan));
}

void KernelMonitor::release(std::uint64_t plan) {
  const std::scoped_lock lock(mutex_);
  plans_.erase(plan);
}

std::uint64_t KernelMonitor::finished_ticket() const {
  const auto post = kernels::read_post(status(), kernels::load_acquire(status().finished));
  return post ? post->ticket : 0;
}

std::optional<KernelMonitor::Launch> KernelMonitor::latest() const {
  const std::uint64_t finished = kernels::load_acquire(status().finished);
  return launch(kernels::read_post(status(), finished + 1) ? finished + 1 : finished);
}

std::optional<KernelMonitor::Launch> KernelMonitor::launch(std::uint64_t sequence) const {
  const std::optional<kernels::Post> post = kernels::read_post(status(), sequence);
  if (!post) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  const auto plan = plans_.find(post->plan);
  if (plan == plans_.end()) return std::nullopt;
  return Launch{post->sequence, post->ticket, plan->second};
}

std::span<const kernels::ThreadBlockStatus> KernelMonitor::thread_blocks() const {
  return {memory_.on_host<kernels::ThreadBlockStatus>(kThreadBlocksOffset),
          static_cast<std::size_t>(thread_blocks_)};
}

std::vector<kernels::Wait> KernelMonitor::waits() const {
  std::vector<kernels::Wait> waits;
  for (const kernels::ThreadBlockStatus& thread_block : thread_blocks()) {
    std::ranges::copy(kernels::read_waits(thread_block), std::back_inserter(waits));
  }
  return waits;
}

std::optional<kernels::Mismatch> KernelMonitor::mismatch() const {
  for (const kernels::ThreadBlockStatus& thread_block : thread_blocks()) {
    if (auto found = kernels::read_mismatch(thread_block)) return found;
  }
  return std::nullopt;
}

}  // namespace lockstep::runtime
