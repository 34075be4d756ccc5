// The eight slots, with their headers and head, through which a kernel and its proxy pass steps one
// way. The steps may belong to several flows; staging_layout.hpp says when.
#pragma once

#include "kernels/host_access.hpp"
#include "runtime/proxy/staging_pool.hpp"

namespace lockstep::runtime {

struct FifoMemory {
  StagingBuffer slots;
  kernels::SlotHeader* headers;
  std::uint64_t* head;
  kernels::Endpoint for_kernel;
};

class StagingFifo {
 public:
  /// One of its steps.
  struct Step {
    StagingFifo* fifo = nullptr;
    std::uint64_t number = 0;

    net::Local slot(Bytes bytes) const {
      const FifoMemory& memory = fifo->memory_;
      const Bytes offset = Bytes{memory.for_kernel.slot_bytes} * slot_of(number);
      return {memory.slots.for_nic.region, memory.slots.for_nic.offset + offset, bytes};
    }

    /// Of a step that the kernel sent: gives it the slot back. Flows finish in any order, and the
    /// head passes only steps with none unfinished before them.
    void release() const {
      fifo->released_[slot_of(number)] = true;
      while (std::exchange(fifo->released_[slot_of(fifo->head_)], false)) {
        kernels::store_release(*fifo->memory_.head, ++fifo->head_);
      }
    }

    /// Of a step that the kernel receives: whether it has left the slot, and showing it the step.
    bool slot_is_free() const { return has_room(number, fifo->consumed()); }
    void publish(const kernels::StepLabel& label) const {
      kernels::write_header(fifo->memory_.headers, number, label);
    }
  };

  explicit StagingFifo(const FifoMemory& memory) : memory_(memory) {}
  StagingFifo(const StagingFifo&) = delete;
  StagingFifo& operator=(const StagingFifo&) = delete;

  const FifoMemory& memory() const { return memory_; }

  /// The proxy takes the steps in the kernel's order.
  Step take_step() { return {this, taken_++}; }
  /// The label of the next step to take, once a sending kernel has published it.
  std::optional<kernels::StepLabel> published() const {
    return kernels::read_header(memory_.headers, taken_);
  }
  /// The steps that a receiving kernel is done with.
  std::uint64_t consumed() const { return kernels::load_acquire(*memory_.head); }

 private:
  FifoMemory memory_;
  std::uint64_t taken_ = 0;
  std::uint64_t head_ = 0;
  std::array<bool, kFifoSlots> released_{};
};

}  // namespace lockstep::runtime
