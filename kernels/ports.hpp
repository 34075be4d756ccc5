// A step's ports, and the FIFO protocol on them: waiting for room and for headers, and publishing
// headers and credits. The interpreter and the short kernels both use it.
//
// On a GPU, thread i of *every* wave holds port i in its registers. So one instruction serves all
// ports, and a wave starts on the data without shared memory or a barrier. A CPU thread holds all.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/block.hpp"

namespace lockstep::kernels {

struct PortState {
  /// Bits of `roles`.
  static constexpr std::uint32_t kReceives = 1;  ///< from a FIFO, in this step
  static constexpr std::uint32_t kSends = 2;
  /// The header, not flags, says that data has come. On a sink in memory: a later step may read it.
  static constexpr std::uint32_t kOrdered = 4;
  static constexpr std::uint32_t kInput = 8;
  static constexpr std::uint32_t kOwnOutput = 16;

  std::byte* data;      ///< the slot, or the piece of a buffer; null for a sink that needs none
  std::uint32_t bytes;  ///< of payload
  std::uint32_t span_bytes;  ///< of `data`, as far as whole packs can be accessed there
  std::uint32_t roles;
  // The rest is for FIFOs.
  Rank peer;
  std::uint32_t slot_bytes;
  std::uint64_t step;
  std::uint64_t known_head;
  SlotHeader* headers;
  std::uint64_t* head;

  constexpr bool is(std::uint32_t role) const { return (roles & role) != 0; }
};

/// What one look at a source's header shows. They are words, not flags, since on a GPU that takes
/// fewer instructions.
struct HeaderCheck {
  std::uint32_t pending;  ///< nonzero until all of it has come
  std::uint32_t differs;  ///< nonzero if what is there is not what this rank would send
};

template <typename Block>
LOCKSTEP_INLINE SlotHeader load_header(const Block& block, const PortState& port) {
  SlotHeader header;
  LOCKSTEP_UNROLL
  for (int i = 0; i < SlotHeader::kWords; ++i) {
    header.words[i] = block.load_flag(&port.headers[slot_of(port.step)].words[i]);
  }
  return header;
}

LOCKSTEP_INLINE HeaderCheck check_header(const SlotHeader& seen, const PortState& port,
                                         const Signature& call) {
  const SlotHeader wanted = SlotHeader::of({call, Bytes{port.bytes}}, port.step);
  std::uint64_t difference = 0;
  LOCKSTEP_UNROLL
  for (int i = 0; i < SlotHeader::kWords; ++i) difference |= seen.words[i] ^ wanted.words[i];
  return {static_cast<std::uint32_t>(difference >> 32U), static_cast<std::uint32_t>(difference)};
}

/// Steps and heads are never 2^31 apart, so their low words tell.
constexpr bool lacks_room(const PortState& port) {
  const auto ahead = static_cast<std::uint32_t>(port.step - port.known_head);
  return (port.is(PortState::kSends) ? ahead : 0) >= kFifoSlots;
}

/// For a wait that has lasted: tells the host whether it is for this port, and returns whether to
/// give up. It looks for a mismatch too, since a sender with a smaller count never sends the rest.
/// It is out of line so that none of its preparations end up on the way of a wait that is short.
template <typename Block, typename FlagAccess>
LOCKSTEP_OUT_OF_LINE bool report_wait(FlagAccess flags, const Launch* launch, std::uint64_t* report,
                                      int call, std::uint32_t roles, Rank peer, std::uint32_t bytes,
                                      std::uint64_t step, SlotHeader* headers, bool waits) {
  const PortState port{.bytes = bytes, .roles = roles, .step = step, .headers = headers};
  bool is_mismatched = false;
  if (port.is(PortState::kReceives)) {
    const HeaderCheck header = check_header(load_header(flags, port), port,
                                            Block::global(launch)->bindings[call].signature);
    waits = header.pending != 0;
    is_mismatched = !waits && header.differs != 0;
  }
  const Wait wait{peer, port.is(PortState::kSends), call, static_cast<std::uint32_t>(step)};
  flags.store_flag(report, waits ? wait.packed() : 0);
  return is_mismatched || flags.load_flag(&Block::global(launch)->context.status->abort) != 0;
}

template <typename Block, typename State, int kMost>
class StepPorts {
 public:
  LOCKSTEP_INLINE explicit StepPorts(Block& block) : block_(block) {}

  /// What the steps from now on are checked against, and what their waits are reported as.
  LOCKSTEP_INLINE void begin(int count, int call) {
    count_ = count;
    call_ = call;
  }

  /// Calls visit(state, index) for each port that this thread holds. To save a branch, a GPU also
  /// visits the seats past the last port. Those must be given no roles and no bytes.
  template <typename Visit>
  LOCKSTEP_INLINE void for_each(Visit visit) {
    if constexpr (kSeats == 1) {
      for (int index = 0; index < count_; ++index) visit(own_[index], index);
    } else {
      const auto seat = static_cast<int>(block_.thread() % kSeats);
      visit(own_[0], seat);
      if constexpr (kMost > kSeats) {
        if (count_ > kSeats) visit(own_[1], kSeats + seat);
      }
    }
  }

  template <typename Predicate>
  LOCKSTEP_INLINE bool any(Predicate holds) {
    bool some = false;
    for_each([&](State& port, int) { some |= holds(port); });
    return block_.any_seat(some);
  }

  /// `project(state)` of one port, which the whole wave must name.
  template <typename Project>
  LOCKSTEP_INLINE auto of(int index, Project project) const {
    if constexpr (kSeats == 1) {
      return project(own_[index]);
    } else {
      auto value = project(own_[0]);
      if constexpr (kMost > kSeats) value = index < kSeats ? value : project(own_[1]);
      auto words = bits_as<Array<std::uint32_t, sizeof value / 4>>(value);
      LOCKSTEP_UNROLL
      for (int i = 0; i < words.size(); ++i) words[i] = block_.broadcast(words[i], index);
      return bits_as<decltype(value)>(words);
    }
  }
  LOCKSTEP_INLINE Span span(int index) const {
    return {of(index, [](const State& port) { return port.data; }),
            of(index, [](const State& port) { return port.span_bytes; })};
  }
  LOCKSTEP_INLINE std::uint32_t bytes(int index) const {
    return of(index, [](const State& port) { return port.bytes; });
  }
  LOCKSTEP_INLINE std::uint64_t flag(int index) const {
    return of(index, [](const State& port) { return flag_of(port.step); });
  }
  LOCKSTEP_INLINE bool is(int index, std::uint32_t role) const {
    return (of(index, [](const State& port) { return port.roles; }) & role) != 0;
  }

  // The waits return false after an abort or a mismatch.

  LOCKSTEP_INLINE bool await_room() {
    const auto is_full = [](const State& port) { return lacks_room(port); };
    return __builtin_expect(!any(is_full), true) || spin([&] {
             for_each([&](State& port, int) {
               if (is_full(port)) port.known_head = block_.load_flag(port.head);
             });
             return !any(is_full);
           });
  }

  /// For the sources whose headers order their data, or for the others.
  LOCKSTEP_INLINE bool await_headers(bool ordered) {
    const std::uint32_t wanted = State::kReceives | (ordered ? State::kOrdered : 0);
    const Signature ours = signature();
    HeaderCheck all;
    return spin([&] {
             all = {};
             for_each([&](const State& port, int) {
               if ((port.roles & (State::kReceives | State::kOrdered)) != wanted) return;
               const HeaderCheck one = check_header(load_header(block_, port), port, ours);
               all = {all.pending | one.pending, all.differs | one.differs};
             });
             return !block_.any_seat(all.pending != 0);
           }) &&
           !block_.any_seat(all.differs != 0);
  }

  /// Calls `ready` until it returns true. `vote` is Block::any or Block::any_seat: the threads that
  /// must stay together.
  template <typename Ready, typename Vote>
  LOCKSTEP_INLINE bool spin(Ready ready, Vote vote) {
    SpinWait<Block> wait;
    while (__builtin_expect(!ready(), false)) {
      if (wait.should_check_abort(block_) && vote(report_waits())) return false;
    }
    if (__builtin_expect(wait.has_lasted(), false)) {
      for_each([&](const State&, int index) { block_.store_flag(&status().waits[index], 0); });
    }
    return true;
  }

  // The publisher alone calls these.

  LOCKSTEP_INLINE void publish_headers() {
    const Signature ours = signature();
    for_each([&](const State& port, int) {
      if (!port.is(State::kSends)) return;
      const SlotHeader header = SlotHeader::of({ours, Bytes{port.bytes}}, port.step);
      LOCKSTEP_UNROLL
      for (int i = 0; i < SlotHeader::kWords; ++i) {
        block_.store_flag(&port.headers[slot_of(port.step)].words[i], header.words[i]);
      }
    });
  }

  /// For a step that has stopped: if a mismatch is why, records it and aborts the other thread
  /// blocks. Every wave may have met it, and one thread alone writes.
  LOCKSTEP_INLINE void report_mismatch() {
    if (block_.any_seat(is_aborted(block_))) return;
    bool found = false;
    LOCKSTEP_NO_UNROLL
    for (int suspect = 0; suspect < count_ && !block_.any_seat(found); ++suspect) {
      for_each([&](const State& port, int index) {
        if (index != suspect || !port.is(State::kReceives)) return;
        const SlotHeader seen = load_header(block_, port);
        const HeaderCheck header = check_header(seen, port, signature());
        found = header.pending == 0 && header.differs != 0;
        if (!found) return;
        *block_.global(&status().mismatch) = {
            port.peer, call_, port.step, {signature(), Bytes{port.bytes}}, seen.label()};
        block_.drain();
        block_.before_header();
        block_.store_flag(&status().mismatched, 1);
        block_.drain();
        block_.before_header();
        block_.store_flag(&block_.launch().context.status->abort, 1);
      });
    }
  }

 private:
  static constexpr int kSeats = Block::kPortSeats;

  template <typename Ready>
  LOCKSTEP_INLINE bool spin(Ready ready) {
    return spin(ready, [&](bool vote) { return block_.any_seat(vote); });
  }

  /// Returns whether this thread has found a reason to give up.
  LOCKSTEP_INLINE bool report_waits() {
    bool gives_up = false;
    for_each([&](const State& port, int index) {
      gives_up |= report_wait<Block>(block_.flags(), &block_.launch(), &status().waits[index],
                                     call_, port.roles, port.peer, port.bytes, port.step,
                                     port.headers, lacks_room(port));
    });
    return gives_up;
  }

  LOCKSTEP_INLINE ThreadBlockStatus& status() const {
    return block_.launch().context.thread_block_status[block_.id()];
  }
  LOCKSTEP_INLINE Signature signature() const {
    return read_whole(block_.launch().bindings[call_].signature);
  }

  Block& block_;
  Array<State, (kMost + kSeats - 1) / kSeats> own_;
  int count_ = 0;
  int call_ = 0;
};

}  // namespace lockstep::kernels
