// How the plans of all ranks join up: which thread blocks each FIFO connects, and which sets of
// thread blocks never meet. The verifier and the simulator both start from it.
#pragma once

#include <span>
#include <vector>

#include "model/plan/plan.hpp"

namespace lockstep {

struct ThreadBlockId {
  Rank rank;
  int thread_block;
};

struct WiredFifo {
  FifoId id;
  int sending_thread_block = -1;  ///< of the sender's plan; -1 if no thread block has this end
  int receiving_thread_block = -1;
};

/// Thread blocks that FIFOs or shared memory connect to each other and to no others: typically one
/// channel of every rank.
struct Component {
  std::vector<ThreadBlockId> thread_blocks;
  /// The first component that does the same steps between the same ranks: this one, or an earlier
  /// one whose windows all start `shift` bytes sooner.
  int original = 0;
  Bytes shift;
};

struct Wiring {
  std::vector<WiredFifo> fifos;
  std::vector<std::vector<int>> fifo_at;  ///< [rank][index into Plan::ports]; -1 for a buffer
  std::vector<Component> components;
};

/// `plans[r]` is rank r's. Throws Failure if two thread blocks share one end of a FIFO.
Wiring wire(std::span<const Plan> plans);

}  // namespace lockstep
