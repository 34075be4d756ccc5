// What the short kernels share. Each is one thread's part in running a ShortShape.
//
// They take the interpreter's steps with the loops over ports unrolled for eight ranks, and with no
// plan to fetch: the arguments lead straight to the input and to the Endpoints. A rank that has no
// part in a step has an empty span, so its accesses do nothing. The publisher moves no data at all,
// and runs code of its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/buffers.hpp"
#include "kernels/ports.hpp"
#include "kernels/post.hpp"

namespace lockstep::kernels {

/// The FIFOs of a short kernel, as one wave sees them. Port r receives from rank r, and port
/// kShortRanks + r sends to it.
template <typename Block, typename Format>
class ShortPorts {
 public:
  struct State : PortState {
    std::uint32_t usual_role;  ///< kReceives, kSends, or 0 if the shape does not use the port
    Endpoint* home;
    std::byte* slots;
    std::uint64_t next_step;
    BarePiece piece;  ///< of a buffer; the kernel says which
  };

  LOCKSTEP_INLINE explicit ShortPorts(Block& block)
      : block_(block),
        shape(block.launch().shapes[block.id() < 1 ? block.id() : 1]),
        self(index(block.launch().context.rank)),
        format(block),
        all(block) {
    all.begin(kEndpointRow, static_cast<int>(shape.call));
    all.for_each([&](State& port, int index) {
      port.home = &home_of(index);
      const std::uint64_t used = shape.sends_to << kShortRanks | shape.receives_from;
      const Endpoint end = kReadsBlindly || (used >> index & 1U) != 0 ? *port.home : Endpoint{};
      const std::uint32_t role = index < kShortRanks ? State::kReceives : State::kSends;
      port.usual_role = (used >> index & 1U) != 0 ? role : 0;
      port.peer = static_cast<Rank>(index % kShortRanks);
      port.slots = end.slots;
      port.slot_bytes = end.slot_bytes;
      port.headers = end.headers;
      port.head = end.head;
      port.next_step = end.step;
      port.known_head = end.known_head;
      port.piece = {};
    });
    window = shape.window_of(block.id() - shape.first_thread_block);
    own = shape.piece_of(window, self);
  }

  /// Starts a step of the ports with these roles. It carries this rank's block, or with `each` the
  /// block of the port's rank.
  LOCKSTEP_INLINE void open(std::uint32_t roles, bool each) {
    all.for_each([&](State& port, int index) {
      const std::uint32_t bytes =
          each ? shape.piece_of(window, index % kShortRanks).bytes : own.bytes;
      open_port(port, roles, bytes);
    });
  }
  /// Starts a step in which every peer is sent a signal, and one is awaited from it.
  LOCKSTEP_INLINE void open_meeting() {
    all.for_each([&](State& port, int) { open_port(port, State::kReceives | State::kSends, 0); });
  }

  LOCKSTEP_INLINE BarePiece piece(int port) const {
    return {{all.of(port, [](const State& it) { return it.piece.wide.start; }),
             all.of(port, [](const State& it) { return it.piece.wide.bytes; })},
            all.of(port, [](const State& it) { return it.piece.bytes; })};
  }

  // For the publisher.

  /// Asks for the count of launches along with the Endpoints. Wanting it after a store would mean
  /// waiting for that store too.
  LOCKSTEP_INLINE std::uint64_t launches_before() const {
    if (!kReadsBlindly && block_.id() != 0) return 0;
    const std::uint64_t count = block_.global(block_.launch().context.counters)->sequence;
    return std::uint64_t{block_.uniform(static_cast<std::uint32_t>(count >> 32U))} << 32U |
           block_.uniform(static_cast<std::uint32_t>(count));
  }

  LOCKSTEP_INLINE void post(std::uint64_t before) {
    if (block_.id() == 0 && is_last_thread(block_))
      post_for_watchdog(block_, block_.launch(), before);
  }

  /// Reads the heads, so that the next launch need not wait for them.
  LOCKSTEP_INLINE void refresh_heads() {
    all.for_each([&](State& port, int) {
      if (port.usual_role == State::kSends) port.known_head = block_.load_flag(port.head);
    });
  }

  /// Meets the other waves, and returns whether all are fine. They may be in a later step, waiting
  /// for what will never come, so a mismatch is reported first: its abort frees them.
  LOCKSTEP_INLINE bool meet_movers(bool fine) {
    if (!fine) all.report_mismatch();
    return !block_.barrier(!fine);
  }

  /// Once no wave needs the slots or the Endpoints any more.
  LOCKSTEP_INLINE void close() {
    all.for_each([&](const State& port, int) {
      if (port.usual_role == 0) return;
      port.home->step = port.next_step;
      port.home->known_head = port.known_head;
      if (port.usual_role == State::kReceives) block_.store_flag(port.head, port.next_step);
    });
  }

 private:
  /// To save a branch, a GPU also reads what another thread block may be writing, and drops it. In
  /// C++ on a CPU that would be a data race.
  static constexpr bool kReadsBlindly = Block::kPortSeats > 1;

  LOCKSTEP_INLINE Endpoint& home_of(int port) const {
    const std::uint32_t row = block_.id() - shape.first_thread_block;
    return block_.global(shape.ends +
                         std::size_t{row} *
                             kEndpointRow)[static_cast<std::uint32_t>(port) % kEndpointRow];
  }

  LOCKSTEP_INLINE void open_port(State& port, std::uint32_t roles, std::uint32_t bytes) const {
    const std::uint32_t role = port.usual_role & roles;
    port.roles = role | (Format::kProtocol == Protocol::simple ? State::kOrdered : 0);
    port.step = port.next_step;
    port.next_step += role != 0 ? 1 : 0;
    port.data = port.slots + slot_of(port.step) * port.slot_bytes;
    port.bytes = bytes;
    port.span_bytes = role != 0 ? format.wire_bytes(bytes) : 0;
  }

  Block& block_;

 public:
  const ShortWork shape;
  const int self;
  const Format format;
  StepPorts<Block, State, kEndpointRow> all;
  ShortShape::Window window;
  ShortShape::Piece own;  ///< of this rank's block
};

/// A mover's last barrier, after which only the publisher has work.
template <typename Block>
LOCKSTEP_INLINE void leave(Block& block, bool fine) {
  static_cast<void>(block.barrier(!fine));
}

/// What the waves that move data do with buffers.
template <typename Block, typename Format, bool kGeneral>
class ShortBuffers {
 public:
  using Packs = typename Format::Packs;
  using FromEachRank = Array<Packs, kShortRanks>;

  LOCKSTEP_INLINE ShortBuffers(Block& block, const ShortPorts<Block, Format>& ports)
      : block_(block), ports_(ports), reducer_(block, static_cast<int>(ports.shape.call)) {
    const Launch& launch = block.launch();
    const Binding call = read_whole(launch.bindings[ports.shape.call]);
    input = call.input + ports.shape.input_base;
    output = call.output + ports.shape.output_base;
    type_ = call.signature.type;
    ranks = launch.context.ranks;
  }

  LOCKSTEP_INLINE Seat first_seat() const {
    return ports_.format.seat(first_tile(), block_.thread() % block_.wave());
  }

  /// Calls `visit(seat)` for each of this thread's seats in the window, until it returns false.
  template <typename Visit>
  LOCKSTEP_INLINE bool for_each_own_seat(Visit visit) const {
    const auto waves = [&] {
      return (Block::pinned(block_.threads()) - Block::kPortSeats) / block_.wave();
    };
    std::uint32_t tile = first_tile();
    LOCKSTEP_NO_UNROLL
    do {
      if (!for_each_seat(block_, ports_.format, tile, visit)) return false;
    } while ((tile += waves()) * ports_.format.tile_bytes() < ports_.window.bytes);
    return true;
  }

  LOCKSTEP_INLINE BarePiece own_input(bool wanted = true) const {
    return bare_piece<Block>(input + ports_.own.input, wanted ? ports_.own.bytes : 0);
  }
  LOCKSTEP_INLINE BarePiece own_output(bool wanted = true) const {
    return bare_piece<Block>(output + ports_.own.output, wanted ? ports_.own.bytes : 0);
  }

  LOCKSTEP_INLINE Packs read(const Seat& seat, const BarePiece& from) const {
    Packs packs = read_packs<kGeneral>(block_, ports_.format, seat, from);
    if constexpr (kGeneral) {
      if (reducer().rescales_inputs()) rescale_all(reducer(), packs);
    }
    return packs;
  }

  LOCKSTEP_INLINE void write(const Seat& seat, const BarePiece& to, Packs packs) const {
    if constexpr (kGeneral) {
      if (reducer().has_bias())
        packs = with_bias(block_, ports_.format, seat, to, static_cast<int>(ports_.shape.call),
                          reducer(), packs);
    }
    write_packs<kGeneral>(block_, ports_.format, seat, to, packs);
  }

  /// In rank order.
  LOCKSTEP_INLINE Packs fold(const FromEachRank& given) const {
    Packs total = given[0];
    const auto fold_all = [&](auto by) {
      const auto add = [&](int rank) {
        LOCKSTEP_UNROLL
        for (int i = 0; i < Packs::size(); ++i) total[i] = by.add(total[i], given[rank][i]);
      };
      // A full node pays for no branches.
      const int present = Block::pinned(ranks);
      if (!kGeneral && present == kShortRanks) {
        LOCKSTEP_UNROLL
        for (int rank = 1; rank < kShortRanks; ++rank) add(rank);
      } else {
        LOCKSTEP_UNROLL
        for (int rank = 1; rank < kShortRanks; ++rank) {
          if (rank < present) add(rank);
        }
      }
      LOCKSTEP_UNROLL
      for (int i = 0; i < Packs::size(); ++i) total[i] = by.finish(total[i]);
    };
    if constexpr (kGeneral) {
      reducer().with_fold(fold_all);
      if (reducer().rescales_results()) rescale_all(reducer(), total);
    } else {
      with_inline_sum(Block::pinned(type_), fold_all);
    }
    return total;
  }

  const std::byte* input;
  std::byte* output;
  int ranks;

 private:
  LOCKSTEP_INLINE std::uint32_t first_tile() const {
    return block_.uniform(block_.thread() / block_.wave());
  }

  LOCKSTEP_INLINE Reducer reducer() const { return reducer_.template pinned<Block>(); }

  Block& block_;
  const ShortPorts<Block, Format>& ports_;
  ReducerIf<kGeneral> reducer_;
  DataType type_;
};

}  // namespace lockstep::kernels
