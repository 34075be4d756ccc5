// A FIFO as it lies in memory, for the kernel and for the proxy. model/fifo.hpp has the arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>

#include "model/fifo.hpp"
#include "model/plan/short_shape.hpp"

namespace lockstep::kernels {

/// What all ranks of a call must agree on. The kernel also takes its type and operator from here.
struct Signature {
  std::uint64_t count = 0;   ///< below 2^48
  std::uint32_t detail = 0;  ///< the root, or a digest of a registered call's window offsets
  Collective collective{};
  DataType type{};
  Operator op{};

  friend constexpr bool operator==(const Signature& a, const Signature& b) {
    return a.count == b.count && a.detail == b.detail && a.collective == b.collective &&
           a.type == b.type && a.op == b.op;
  }
};

/// What a sender says about one step.
struct StepLabel {
  Signature signature;
  Bytes bytes;  ///< of payload, below 4 GiB

  friend constexpr bool operator==(const StepLabel& a, const StepLabel& b) {
    return a.signature == b.signature && a.bytes == b.bytes;
  }
};

/// 32 bits of data under the low 32 bits of a step's flag: the unit of LL and of headers.
constexpr std::uint64_t flagged(std::uint32_t data, std::uint64_t step) {
  return flag_of(step) << 32U | data;
}
constexpr bool is_flagged(std::uint64_t word, std::uint64_t step) {
  return word >> 32U == static_cast<std::uint32_t>(flag_of(step));
}

/// A StepLabel on the wire. Each word has its own flag, so they may arrive in any order, but each
/// must arrive whole. Hosts read and write one with kernels/host_access.hpp.
struct alignas(32) SlotHeader {
  static constexpr int kWords = 4;
  std::uint64_t words[kWords];

  static constexpr SlotHeader of(const StepLabel& label, std::uint64_t step) {
    const Signature& call = label.signature;
    const auto kinds = static_cast<std::uint32_t>(call.collective) << 8U |
                       static_cast<std::uint32_t>(call.type) << 4U |
                       static_cast<std::uint32_t>(call.op);
    return {{flagged(static_cast<std::uint32_t>(label.bytes.count), step),
             flagged(static_cast<std::uint32_t>(call.count), step),
             flagged(static_cast<std::uint32_t>(call.count >> 32U) << 16U | kinds, step),
             flagged(call.detail, step)}};
  }

  constexpr bool belongs_to(std::uint64_t step) const {
    return is_flagged(words[0], step) && is_flagged(words[1], step) && is_flagged(words[2], step) &&
           is_flagged(words[3], step);
  }

  constexpr StepLabel label() const {
    const auto mixed = static_cast<std::uint32_t>(words[2]);
    return {{std::uint64_t{mixed >> 16U} << 32U | static_cast<std::uint32_t>(words[1]),
             static_cast<std::uint32_t>(words[3]), static_cast<Collective>(mixed >> 8U & 0xffU),
             static_cast<DataType>(mixed >> 4U & 0xfU), static_cast<Operator>(mixed & 0xfU)},
            Bytes{static_cast<std::uint32_t>(words[0])}};
  }
};

/// The room that a FIFO's eight headers take.
inline constexpr Bytes kHeadersBytes{sizeof(SlotHeader) * kFifoSlots};

/// One end of one FIFO. It lives in device memory, is shared by all plans that use that end, and
/// after its creation is written by kernels alone. What it points to is uncached or pinned memory
/// that starts as zeros: slots and headers are best placed with the receiver, and the head with
/// the sender, so that each side polls its own memory.
struct alignas(64) Endpoint {
  std::byte* slots = nullptr;     ///< on a 256-byte boundary; slot s starts at s * slot_bytes
  SlotHeader* headers = nullptr;  ///< kFifoSlots of them
  std::uint64_t* head = nullptr;  ///< steps consumed: the receiver writes it, the sender reads it
  std::uint32_t slot_bytes = 0;
  bool proxied = false;  ///< the other end is a proxy, so the header orders every protocol

  /// A launch reads these when it starts, and writes them when it has done with the end.
  std::uint64_t step = 0;        ///< the steps taken
  std::uint64_t known_head = 0;  ///< one of a sender's recent readings of `head`
};

/// A job of up to kShortRanks in one node keeps its Endpoints in a table, so that a short kernel
/// finds them without following a pointer. A row is for one channel and protocol: the ends that
/// receive from each rank, and then those that send to each.
inline constexpr int kEndpointRow = 2 * kShortRanks;
inline constexpr int kEndpointTableSize = 3 * 2 * kMaxChannels * kEndpointRow;

constexpr int place_in_table(Protocol protocol, int channel, bool sends, Rank peer) {
  const int row = static_cast<int>(protocol) * 2 * kMaxChannels + channel;
  return row * kEndpointRow + (sends ? kShortRanks : 0) + index(peer);
}

}  // namespace lockstep::kernels
