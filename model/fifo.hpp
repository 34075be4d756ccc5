// The step FIFO's arithmetic and wire formats, shared by kernel, proxy, simulator and verifier.
//
// A FIFO carries steps one way between two ranks, on one channel, in one protocol. Its two ends
// count steps for ever. Step s uses slot s mod 8, which has a header and a payload:
//   simple  bare bytes, valid once the header is;
//   ll      64-bit words of 32 data bits and a 32-bit flag;
//   ll128   pairs of lines, each line ending in a 64-bit flag.
#pragma once

#include <cstdint>

#include "model/kinds.hpp"

namespace lockstep {

inline constexpr std::uint64_t kFifoSlots = 8;

/// Channels that one collective can use. Point-to-point FIFOs are numbered after them, so that a
/// message waiting in a FIFO is never taken for part of a collective.
inline constexpr int kMaxChannels = 128;

/// FIFOs from this channel on have headers and no slots. A rank's thread blocks wait for each other
/// through them.
inline constexpr int kFirstWaitChannel = 2 * kMaxChannels;

/// The unit of all schedule arithmetic: one wide access, and a multiple of every element size.
inline constexpr Bytes kPack = 16_B;

constexpr std::uint64_t slot_of(std::uint64_t step) { return step % kFifoSlots; }

/// Whether the sender may write `step` when the receiver has consumed `head` steps.
constexpr bool has_room(std::uint64_t step, std::uint64_t head) { return step < head + kFifoSlots; }

/// What marks a line or a header as belonging to `step`. LL and headers keep its low 32 bits.
constexpr std::uint64_t flag_of(std::uint64_t step) { return step + 1; }

/// An LL word that no step had rewritten for 2^32 steps would pass for new. So in the last
/// eight steps of every 2^31, the sender stamps the whole slot.
constexpr bool stamps_whole_slot(Protocol protocol, std::uint64_t step) {
  constexpr std::uint64_t kPeriod = std::uint64_t{1} << 31U;
  return protocol == Protocol::ll && step % kPeriod >= kPeriod - kFifoSlots;
}

/// The smallest piece of a protocol's wire format that holds a whole number of packs.
struct Frame {
  Bytes payload;
  Bytes wire;
};

constexpr Frame frame_of(Protocol protocol, Bytes ll128_line) {
  switch (protocol) {
    case Protocol::ll: return {kPack, kPack * 2};
    case Protocol::ll128: return {ll128_line * 2 - kPack, ll128_line * 2};
    default: return {kPack, kPack};
  }
}

constexpr Bytes wire_bytes(Frame frame, Bytes payload) {
  return frame.wire * pieces_in(payload, frame.payload);
}

/// The distance between the slots of a FIFO of `fifo_bytes`. Slots start on 256-byte boundaries.
constexpr Bytes slot_bytes(Bytes fifo_bytes) { return round_down(fifo_bytes / kFifoSlots, 256_B); }

/// The most payload that one step carries.
constexpr Bytes slot_payload(Frame frame, Bytes fifo_bytes) {
  return frame.payload * (slot_bytes(fifo_bytes) / frame.wire);
}

}  // namespace lockstep
