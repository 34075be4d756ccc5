// A step's ports as a thread block's threads share them, and how a thread waits for one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/launch.hpp"
#include "kernels/pack.hpp"

namespace lockstep::kernels {

/// Written by the port's own thread before a step's first barrier, and read by all after it.
struct PortState {
  std::byte* data;     ///< this step's slot or piece of a buffer; null for a sink that needs none
  Bytes bytes;         ///< of payload
  std::uint64_t step;  ///< of a FIFO
  Port port;
  std::uint8_t move;
  bool is_source;
  bool flagged;  ///< `data` is in LL's or LL128's format
  bool ordered;  ///< the header, rather than flags, says that the data has arrived
  bool is_input;
  Endpoint* home;  ///< null for a buffer
  Endpoint end;    ///< a copy of *home, kept while the instruction stays the same
};

using PortStates = Array<PortState, kMaxPorts>;

enum class HeaderState : std::uint8_t { pending, expected, mismatched };

template <typename Block>
LOCKSTEP_INLINE SlotHeader load_header(Block& block, const PortState& port) {
  SlotHeader header;
  LOCKSTEP_UNROLL
  for (int i = 0; i < SlotHeader::kWords; ++i) {
    header.words[i] = block.load_flag(&port.end.headers[slot_of(port.step)].words[i]);
  }
  return header;
}

template <typename Block>
LOCKSTEP_INLINE HeaderState check_header(Block& block, const PortState& port,
                                         const Signature& call) {
  const SlotHeader seen = load_header(block, port);
  if (!seen.belongs_to(port.step)) return HeaderState::pending;
  const SlotHeader wanted = SlotHeader::of({call, port.bytes}, port.step);
  std::uint64_t difference = 0;
  LOCKSTEP_UNROLL
  for (int i = 0; i < SlotHeader::kWords; ++i) difference |= seen.words[i] ^ wanted.words[i];
  return difference == 0 ? HeaderState::expected : HeaderState::mismatched;
}

/// One wait of one thread. Host memory is far away, so only a wait that has lasted looks at the
/// abort flag and says what it is for.
template <typename Block>
class SpinWait {
 public:
  LOCKSTEP_INLINE explicit SpinWait(Block& block) : block_(block) {}

  /// Pauses after a poll that failed. Now and then returns true: time to `report` and look around.
  LOCKSTEP_INLINE bool should_check_abort() {
    block_.pause(spins_);
    return ++spins_ % Block::kSpinsPerCheck == 0;
  }

  LOCKSTEP_INLINE bool aborted() const {
    return block_.load_flag(&block_.launch().context.status->abort) != 0;
  }

  LOCKSTEP_INLINE void report(int index, const PortState& port, int call) {
    if (index != reported_) satisfied();
    reported_ = index;
    const Wait wait{port.port.peer, !port.is_source, call, static_cast<std::uint32_t>(port.step)};
    block_.store_flag(record(), wait.packed());
  }

  LOCKSTEP_INLINE void satisfied() {
    if (reported_ >= 0) block_.store_flag(record(), 0);
  }

 private:
  LOCKSTEP_INLINE std::uint64_t* record() const {
    return &block_.launch().context.thread_block_status[block_.id()].waits[reported_];
  }

  Block& block_;
  std::uint32_t spins_ = 0;
  int reported_ = -1;
};

}  // namespace lockstep::kernels
