// A *stage* is one instruction of one thread block, reduced to what sets its time. Stages that cost
// the same are equal, so a job of any size has only a few.
#pragma once

#include <array>

#include "model/cost/step_timing.hpp"

namespace lockstep::cost {

/// Bytes on one resource, by Hop, since each kind of hop has its own efficiency.
using HopBytes = std::array<double, 3>;

/// The load on the busiest resource of each kind. Bytes are divided by the resource's rate over
/// unit_rate(), so that they can be priced again under other parameters.
struct Traffic {
  std::array<HopBytes, every<ResourceKind>().size()> bytes{};

  friend bool operator==(const Traffic&, const Traffic&) = default;
};

/// What a route adds to a step before its data or its credit can be used.
struct Delay {
  Hop hop = Hop::gpu_link;
  Time switching{};
  bool within_rank = false;  ///< from one of its thread blocks to another, which takes no time

  friend auto operator<=>(const Delay&, const Delay&) = default;
};

/// How a loop's window is cut into slices.
struct SliceCounts {
  std::uint64_t steps = 1;
  std::uint64_t slices = 1;  ///< in a full pass
  double tail = 1;           ///< the last slice's share of a full one

  static SliceCounts of(const Loop& loop);
  std::uint64_t passes() const { return (steps + slices - 1) / slices; }
  std::uint64_t last_slices() const { return steps - (passes() - 1) * slices; }

  friend bool operator==(const SliceCounts&, const SliceCounts&) = default;
};

struct Stage {
  StepWork work;  ///< of a full slice
  Occupancy occupancy;
  Traffic traffic;            ///< of one step, and of all others taken at that time
  std::optional<Delay> sent;  ///< the delay to its farthest FIFO sink, if it has one
  SliceCounts slicing;
  bool receives = false;  ///< from a FIFO

  friend bool operator==(const Stage&, const Stage&) = default;
};

/// The rate that the parameters give a resource of this kind and of width 1. NICs and switches
/// have no parameter, and their unit is 1 GB/s.
Rate unit_rate(const Performance& performance, ResourceKind kind);

/// Prices for one protocol under one set of parameters.
class StepCosts {
 public:
  StepCosts(const Performance& performance, Protocol protocol);

  Time of(ResourceKind kind, const HopBytes& bytes) const;
  Time of(const Traffic& traffic) const;
  Time of(Delay delay) const;
  /// One step of `share` of a full slice, if links hold nothing back.
  Time in_thread_block(const Stage& stage, double share = 1) const;
  /// One full step whose data the thread block had to wait for: see head_time.
  Time after_waiting(const Stage& stage) const;
  /// A slot's round trip: it is filled, crosses, is emptied, and its credit returns.
  Time slot_cycle(const Stage& stage, Time step) const;

 private:
  const Performance& performance_;
  Protocol protocol_;
  std::array<double, 3> waste_{};  ///< 1 / efficiency, by hop
  std::array<Time, every<ResourceKind>().size()> byte_time_{};
};

}  // namespace lockstep::cost
