// What a thread block does, leaving out who its peers are. Thread blocks of one *shape* take the
// same steps, so the cursor is walked once for all of them, into a *script*.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "model/cost/step_timing.hpp"

namespace lockstep::sim {

/// A thread block's *sockets* are its FIFO ends and the peers' buffers that it uses, in order of
/// first use.
inline constexpr int kNoSocket = -1;

struct Shape {
  std::shared_ptr<const Plan> plan;  ///< of the first thread block that had the shape
  ThreadBlock thread_block;
  Occupancy occupancy;
  std::vector<int> socket_of;  ///< for each of the thread block's ports, in the plan's order
  int sockets;
};

/// How long the longest loop and the longest series of repeats are, or are to be made.
struct Length {
  std::uint64_t passes = 1;
  std::uint64_t repeats = 1;
};

/// A shorter job with the same beginning, steady state and end. Nothing ensures that the two ends
/// of a FIFO lose the same steps, so whoever plays a cut must check that they do.
struct Cut {
  Length whole;
  Length kept;

  std::uint64_t passes_dropped(const Loop& loop) const;
  std::uint32_t repeats_dropped(std::uint32_t repeats) const;
};

/// Calls `visit(instructions, repeats)` for each *series* of the loop: instructions in a row that
/// make the same moves on the same ports, and so take as long as one with all of their repeats.
void for_each_series(const Plan& plan, const Loop& loop,
                     const std::function<void(std::span<const Instruction>, std::uint32_t)>& visit);

/// What a step does at one socket.
struct Touch {
  enum class Kind : std::uint8_t { take, give, access };

  int socket;
  Kind kind;
  Bytes bytes;

  friend bool operator==(const Touch&, const Touch&) = default;
};

/// A run of equal steps.
struct StepRun {
  std::uint64_t steps;
  Time work;  ///< of each step: see thread_block_time
  Time head;  ///< see head_time
  std::uint32_t first_touch;
  std::uint32_t touches;
};

struct Script {
  std::vector<StepRun> runs;
  std::vector<Touch> touches;
  std::uint64_t steps = 0;

  std::span<const Touch> touches_of(const StepRun& run) const {
    return std::span(touches).subspan(run.first_touch, run.touches);
  }
};

Script script_of(const Topology& topology, const Shape& shape, const Cut& cut);

/// The bytes that pass each socket in the whole call.
std::vector<double> socket_bytes(const Topology& topology, const Shape& shape);

/// Roughly how much there is to play, found without walking the cursor.
struct Effort {
  double steps = 0;
  double flows = 0;
};

Effort effort_of(const Plan& plan, const ThreadBlock& thread_block, const Cut& cut = {});

}  // namespace lockstep::sim
