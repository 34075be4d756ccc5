// How a wave's threads share out a step's bytes in each protocol.
//
// A wave moves a *tile* at a time. A tile has *seats*, one for each thread of a GPU's wave; a
// narrower wave of CPU threads takes them in turns. A seat carries kPacks packs of payload, which
// travel in 16-byte words of the wire. Sender and receiver need not have tiles of one size, since
// the wire's layout does not depend on it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/block.hpp"

namespace lockstep::kernels {

/// Where a seat's first pack lies in the step's payload, and its first word in the slot.
struct Seat {
  std::uint32_t payload;
  std::uint32_t wire;
  std::uint32_t number;
};

constexpr std::uint32_t packs_covering(std::uint32_t bytes) {
  return (bytes + kPackBytes - 1) / kPackBytes;
}

/// A tile is kRows rows of one pack for each seat, in the payload as on the wire.
template <typename Block, int kRows>
class SimpleFormat {
 public:
  static constexpr Protocol kProtocol = Protocol::simple;
  static constexpr int kPacks = kRows;
  using Packs = Array<Pack, kPacks>;
  using Words = Packs;

  LOCKSTEP_INLINE explicit SimpleFormat(Block& block) : block_(block) {}

  LOCKSTEP_INLINE std::uint32_t seats() const { return block_.wave(); }
  LOCKSTEP_INLINE std::uint32_t tile_bytes() const { return kRows * seats() * kPackBytes; }
  static constexpr std::uint32_t wire_bytes(std::uint32_t payload) {
    return packs_covering(payload) * kPackBytes;
  }
  LOCKSTEP_INLINE Seat seat(std::uint32_t tile, std::uint32_t number) const {
    const std::uint32_t start = tile * tile_bytes() + number * kPackBytes;
    return {start, start, number};
  }
  LOCKSTEP_INLINE std::uint32_t offset(const Seat& seat, int pack) const {
    return seat.payload + pack * seats() * kPackBytes;
  }

  LOCKSTEP_INLINE void fetch(Span slot, std::uint64_t /*flag*/, const Seat& seat,
                             Words& words) const {
    LOCKSTEP_UNROLL
    for (int i = 0; i < kRows; ++i) words[i] = block_.load(slot, offset(seat, i));
  }
  static constexpr Packs payload(const Seat& /*seat*/, const Words& words) { return words; }

  LOCKSTEP_INLINE void send(Span slot, std::uint64_t /*flag*/, const Seat& seat,
                            const Packs& packs) const {
    LOCKSTEP_UNROLL
    for (int i = 0; i < kRows; ++i) block_.store(slot, offset(seat, i), packs[i]);
  }

 private:
  Block& block_;
};

/// As Simple, but each pack takes two words, in which data and flags alternate.
template <typename Block, int kRows>
class LlFormat {
 public:
  static constexpr Protocol kProtocol = Protocol::ll;
  static constexpr int kPacks = kRows;
  using Packs = Array<Pack, kPacks>;
  using Words = Array<Pack, 2 * kRows>;

  LOCKSTEP_INLINE explicit LlFormat(Block& block) : block_(block) {}

  LOCKSTEP_INLINE std::uint32_t seats() const { return block_.wave(); }
  LOCKSTEP_INLINE std::uint32_t tile_bytes() const { return kRows * seats() * kPackBytes; }
  static constexpr std::uint32_t wire_bytes(std::uint32_t payload) {
    return packs_covering(payload) * 2 * kPackBytes;
  }
  LOCKSTEP_INLINE Seat seat(std::uint32_t tile, std::uint32_t number) const {
    const std::uint32_t start = tile * tile_bytes() + number * kPackBytes;
    return {start, 2 * start, number};
  }
  LOCKSTEP_INLINE std::uint32_t offset(const Seat& seat, int pack) const {
    return seat.payload + pack * seats() * kPackBytes;
  }

  LOCKSTEP_INLINE void fetch(Span slot, std::uint64_t /*flag*/, const Seat& seat,
                             Words& words) const {
    LOCKSTEP_UNROLL
    for (int i = 0; i < Words::size(); ++i) words[i] = block_.load_wire(slot, wire(seat, i));
  }

  /// Nonzero until the words have come. Those past the slot's end read as zeros, flags included.
  LOCKSTEP_INLINE std::uint32_t staleness(Span slot, std::uint64_t flag, const Seat& seat,
                                          const Words& words) const {
    std::uint32_t stale = 0;
    LOCKSTEP_UNROLL
    for (int i = 0; i < Words::size(); ++i) {
      const std::uint32_t due =
          wire(seat, i / 2 * 2) < slot.bytes ? static_cast<std::uint32_t>(flag) : 0;
      stale |= (words[i][1] ^ due) | (words[i][3] ^ due);
    }
    return stale;
  }

  LOCKSTEP_INLINE static Packs payload(const Seat& /*seat*/, const Words& words) {
    Packs packs;
    LOCKSTEP_UNROLL
    for (int i = 0; i < kRows; ++i) {
      packs[i] = {words[2 * i][0], words[2 * i][2], words[2 * i + 1][0], words[2 * i + 1][2]};
    }
    return packs;
  }

  LOCKSTEP_INLINE void send(Span slot, std::uint64_t flag, const Seat& seat,
                            const Packs& packs) const {
    const auto low = static_cast<std::uint32_t>(flag);
    LOCKSTEP_UNROLL
    for (int i = 0; i < Words::size(); ++i) {
      const Pack& pack = packs[i / 2];
      block_.store_wire(slot, wire(seat, i), Pack{pack[i % 2 * 2], low, pack[i % 2 * 2 + 1], low});
    }
  }

 private:
  LOCKSTEP_INLINE std::uint32_t wire(const Seat& seat, int word) const {
    return seat.wire + (word / 2 * 2 * seats() + word % 2) * kPackBytes;
  }

  Block& block_;
};

/// Flags the words that a step leaves unused in those LL slots that are due for it; see
/// stamps_whole_slot. The first `threads` threads call it.
template <typename Block, typename Ports>
LOCKSTEP_INLINE void stamp_old_slots(Block& block, Ports& ports, int count, std::uint32_t threads) {
  const auto is_due = [](const auto& port) -> std::uint32_t {
    return stamps_whole_slot(Protocol::ll, port.is(port.kSends) ? port.step : 0);
  };
  if (__builtin_expect(!ports.any(is_due), true)) return;
  LOCKSTEP_NO_UNROLL
  for (int index = 0; index < count; ++index) {
    if (ports.of(index, is_due) == 0) continue;
    const Span used = ports.span(index);
    const Span slot{used.start, ports.of(index, [](const auto& port) { return port.slot_bytes; })};
    const auto flag = static_cast<std::uint32_t>(ports.flag(index));
    LOCKSTEP_NO_UNROLL
    for (std::uint32_t at = used.bytes; at < slot.bytes; at += threads * kPackBytes) {
      block.store_wire(slot, at + block.thread() * kPackBytes, Pack{0, flag, 0, flag});
    }
  }
}

/// Neighbouring seats write one line together, and the last of them holds its flag. That seat
/// carries half a pack in each line of a frame, so that buffers are still accessed by whole packs.
/// Each seat has a part in kFrames frames.
template <typename Block, int kFrames>
class Ll128Format {
 public:
  static constexpr Protocol kProtocol = Protocol::ll128;
  static constexpr int kPacks = 2 * kFrames;
  using Packs = Array<Pack, kPacks>;
  struct Words {
    Packs wire;
    bool early;  ///< was read before its flag had arrived; only a CPU can tell
  };

  LOCKSTEP_INLINE explicit Ll128Format(Block& block)
      : block_(block), line_shift_(block.launch().context.ll128_line == 64 ? 2 : 3) {}

  LOCKSTEP_INLINE std::uint32_t seats() const {
    return Block::kWholeLines || block_.wave() > line_seats() ? block_.wave() : line_seats();
  }
  LOCKSTEP_INLINE std::uint32_t tile_bytes() const { return kFrames * row() * frame_payload(); }
  /// The divisors are constants because a GPU has no division.
  LOCKSTEP_INLINE std::uint32_t wire_bytes(std::uint32_t payload) const {
    const std::uint32_t packs = packs_covering(payload);
    return line_shift_ == 2 ? (packs + 6) / 7 * 128 : (packs + 14) / 15 * 256;
  }
  LOCKSTEP_INLINE Seat seat(std::uint32_t tile, std::uint32_t number) const {
    const std::uint32_t frame = tile * kFrames * row() + (number >> line_shift_);
    const std::uint32_t wire =
        ((2 * frame << line_shift_) + (number & (line_seats() - 1))) * kPackBytes;
    return {wire - frame * kPackBytes, wire, number};
  }
  LOCKSTEP_INLINE std::uint32_t offset(const Seat& seat, int pack) const {
    if (pack % 2 == 1 && holds_flag(seat)) return kNoPack;
    return seat.payload + pack / 2 * row() * frame_payload() + pack % 2 * line_bytes();
  }

  LOCKSTEP_INLINE void fetch(Span slot, std::uint64_t flag, const Seat& seat, Words& words) const {
    words.early = false;
    block_.converge();
    LOCKSTEP_UNROLL
    for (int word = 0; word < kPacks; ++word) {
      if constexpr (!Block::kWholeLines) {
        const std::uint32_t line_end = (wire(seat, word) | (line_bytes() - 1)) + 1;
        words.early |=
            line_end <= slot.bytes &&
            block_.load_flag(reinterpret_cast<const std::uint64_t*>(slot.start + line_end) - 1) !=
                flag;
      }
      words.wire[word] = block_.load_wire(slot, wire(seat, word));
    }
  }

  /// Speaks for the whole line only where the wave votes on it.
  LOCKSTEP_INLINE std::uint32_t staleness(Span slot, std::uint64_t flag, const Seat& seat,
                                          const Words& words) const {
    std::uint32_t stale = 0;
    LOCKSTEP_UNROLL
    for (int first = 0; first < kPacks; first += 2) {
      const auto low = static_cast<std::uint32_t>(flag);
      const auto high = static_cast<std::uint32_t>(flag >> 32U);
      const Pack& one = words.wire[first];
      const Pack& other = words.wire[first + 1];
      const std::uint32_t difference =
          (one[2] ^ low) | (one[3] ^ high) | (other[2] ^ low) | (other[3] ^ high);
      stale |= (holds_flag(seat) ? wire(seat, first) : kNoPack) < slot.bytes ? difference : 0;
    }
    return stale | static_cast<std::uint32_t>(words.early);
  }

  LOCKSTEP_INLINE Packs payload(const Seat& seat, const Words& words) const {
    Packs packs = words.wire;
    LOCKSTEP_UNROLL
    for (int first = 0; first < kPacks; first += 2) {
      packs[first][2] = holds_flag(seat) ? packs[first + 1][0] : packs[first][2];
      packs[first][3] = holds_flag(seat) ? packs[first + 1][1] : packs[first][3];
    }
    return packs;
  }

  LOCKSTEP_INLINE void send(Span slot, std::uint64_t flag, const Seat& seat,
                            const Packs& packs) const {
    const auto halves = bits_as<Array<std::uint32_t, 2>>(flag);
    const bool last = holds_flag(seat);
    LOCKSTEP_UNROLL
    for (int word = 0; word < kPacks; ++word) {
      const Pack& own = packs[word];
      const Pack& halved = packs[word / 2 * 2];
      const int half = word % 2 * 2;
      const Pack value{last ? halved[half] : own[0], last ? halved[half + 1] : own[1],
                       last ? halves[0] : own[2], last ? halves[1] : own[3]};
      // A GPU writes the line with one instruction. A CPU writes the flag after the rest.
      const bool goes_first = !Block::kWholeLines && !last;
      if (goes_first) block_.store_wire(slot, wire(seat, word), value);
      block_.converge();
      if (!goes_first) block_.store_wire(slot, wire(seat, word), value);
    }
  }

 private:
  constexpr std::uint32_t line_seats() const { return 1U << line_shift_; }
  constexpr std::uint32_t line_bytes() const { return kPackBytes << line_shift_; }
  constexpr std::uint32_t frame_payload() const { return 2 * line_bytes() - kPackBytes; }
  constexpr bool holds_flag(const Seat& seat) const {
    return ((seat.number + 1) & (line_seats() - 1)) == 0;
  }

  /// Frames that the seats cover side by side.
  LOCKSTEP_INLINE std::uint32_t row() const { return seats() >> line_shift_; }
  LOCKSTEP_INLINE std::uint32_t wire(const Seat& seat, int word) const {
    return seat.wire + word / 2 * seats() * 2 * kPackBytes + word % 2 * line_bytes();
  }

  Block& block_;
  std::uint32_t line_shift_;
};

/// Calls `visit(seat)` for this thread's seats in a tile, until it returns false.
template <typename Block, typename Format, typename Visit>
LOCKSTEP_INLINE bool for_each_seat(Block& block, const Format& format, std::uint32_t tile,
                                   Visit visit) {
  std::uint32_t number = block.thread() % block.wave();
  do {
    if (!visit(format.seat(tile, number))) return false;
    number += block.wave();
  } while (!Block::kWholeLines && number < format.seats());
  return true;
}

}  // namespace lockstep::kernels
