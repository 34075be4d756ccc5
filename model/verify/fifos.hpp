// FIFOs that carry symbolic steps. Slots come from one pool: an all-to-all has millions of FIFOs.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "model/fifo.hpp"
#include "model/verify/outputs.hpp"

namespace lockstep::verification {

/// Where a step stands in its loop. If the two ends of a FIFO agree on this in one pass, their
/// steps have equal sizes in every pass, including those that are skipped.
struct Phase {
  Bytes done;
  Bytes window;
  Bytes chunk;
  Bytes before_extent;
  bool offloaded;
  bool wide;

  friend bool operator==(const Phase&, const Phase&) = default;
};

struct Parcel;

struct SymbolicStep {
  Value value;
  Bytes bytes;
  Phase phase;
  std::shared_ptr<const Parcel> parcel;  ///< in a wide loop, in place of `value`
};

class SymbolicFifos {
 public:
  explicit SymbolicFifos(std::size_t fifos) : queues_(fifos) {}

  bool empty(int fifo) const { return queues_[fifo].head == queues_[fifo].tail; }
  bool full(int fifo) const { return !has_room(queues_[fifo].tail, queues_[fifo].head); }
  int deepest() const { return deepest_; }

  void push(int fifo, const SymbolicStep& step) {
    if (free_.empty()) {
      free_.push_back(static_cast<int>(slots_.size()));
      slots_.emplace_back();
    }
    Queue& queue = queues_[fifo];
    const int slot = free_.back();
    free_.pop_back();
    slots_[slot].step = step;
    (empty(fifo) ? queue.oldest : slots_[queue.newest].next) = slot;
    queue.newest = slot;
    deepest_ = std::max(deepest_, static_cast<int>(++queue.tail - queue.head));
  }

  /// The result is valid until the next push.
  const SymbolicStep& pop(int fifo) {
    Queue& queue = queues_[fifo];
    const Slot& slot = slots_[free_.emplace_back(queue.oldest)];
    queue.oldest = slot.next;
    ++queue.head;
    return slot.step;
  }

 private:
  struct Queue {
    std::uint64_t head = 0;
    std::uint64_t tail = 0;
    int oldest = 0;
    int newest = 0;
  };
  struct Slot {
    SymbolicStep step;
    int next = 0;
  };

  std::vector<Queue> queues_;
  std::vector<Slot> slots_;
  std::vector<int> free_;
  int deepest_ = 0;
};

}  // namespace lockstep::verification
