#include "model/cost/stage.hpp"

#include <algorithm>

namespace lockstep::cost {

SliceCounts SliceCounts::of(const Loop& loop) {
  const Bytes window = loop.end - loop.begin;
  if (window <= loop.slice) return {};
  const std::uint64_t steps = pieces_in(window, loop.slice);
  const Bytes rest = window - loop.slice * (steps - 1);
  return {steps, std::min<std::uint64_t>(loop.slices, steps),
          static_cast<double>(rest.count) / static_cast<double>(loop.slice.count)};
}

Rate unit_rate(const Performance& performance, ResourceKind kind) {
  switch (kind) {
    case ResourceKind::memory: return performance.memory_rate;
    case ResourceKind::gpu_link: return performance.gpu_link_rate;
    case ResourceKind::duplex: return performance.gpu_link_rate * performance.gpu_link_duplex;
    case ResourceKind::pcie: return performance.pcie_rate;
    default: return Rate::gb_per_s(1);
  }
}

StepCosts::StepCosts(const Performance& performance, Protocol protocol)
    : performance_(performance), protocol_(protocol) {
  for (std::size_t hop = 0; hop < waste_.size(); ++hop) {
    waste_[hop] = 1 / hop_performance(performance, protocol, static_cast<Hop>(hop)).efficiency;
  }
  for (std::size_t kind = 0; kind < byte_time_.size(); ++kind) {
    byte_time_[kind] = 1_B / unit_rate(performance, static_cast<ResourceKind>(kind));
  }
}

Time StepCosts::of(ResourceKind kind, const HopBytes& bytes) const {
  return byte_time_[static_cast<std::size_t>(kind)] *
         (bytes[0] * waste_[0] + bytes[1] * waste_[1] + bytes[2] * waste_[2]);
}

Time StepCosts::of(const Traffic& traffic) const {
  Time longest{};
  for (std::size_t kind = 0; kind < traffic.bytes.size(); ++kind) {
    longest = std::max(longest, of(static_cast<ResourceKind>(kind), traffic.bytes[kind]));
  }
  return longest;
}

Time StepCosts::of(Delay delay) const {
  if (delay.within_rank) return {};
  return hop_latency(performance_, protocol_, delay.hop) + delay.switching;
}

Time StepCosts::in_thread_block(const Stage& stage, double share) const {
  StepWork work = stage.work;
  for (Bytes* bytes : {&work.moved, &work.touched, &work.proxied_bytes}) {
    bytes->count = static_cast<std::uint64_t>(static_cast<double>(bytes->count) * share);
  }
  return thread_block_time(performance_, work, stage.occupancy);
}

Time StepCosts::after_waiting(const Stage& stage) const {
  return head_time(performance_, stage.work, stage.occupancy);
}

Time StepCosts::slot_cycle(const Stage& stage, Time step) const {
  if (!stage.sent) return {};
  StepWork receiving = stage.work;
  receiving.proxied = false;
  receiving.proxied_bytes = 0_B;
  return step + 2 * of(*stage.sent) + head_time(performance_, receiving, stage.occupancy);
}

}  // namespace lockstep::cost
