// The short kernel for ordinary buffers: push, fold and gather through FIFOs.
//
// All waves meet at a barrier at the end, before the credits go back. In Simple they also meet
// after each step that sends, before its headers go out. A wave that gives up goes straight to the
// next barrier, and there all of them stop.
#pragma once

#include "kernels/short_kernel.hpp"

namespace lockstep::kernels {

template <typename Block, typename Format>
class ShortFifoPublisher {
 public:
  LOCKSTEP_INLINE explicit ShortFifoPublisher(Block& block) : block_(block), ports_(block) {}

  LOCKSTEP_INLINE void run() {
    const ShortShape& shape = ports_.shape;
    ports_.post(ports_.launches_before());
    if (shape.has(ShortShape::kPushesOwn | ShortShape::kPushesEach)) {
      ports_.open(PortState::kSends, shape.has(ShortShape::kPushesEach));
      if (!publish(ports_.all.await_room())) return;
    }
    bool fine = true;
    if (shape.has(ShortShape::kShares)) {
      ports_.open(PortState::kReceives | PortState::kSends, false);
      if (!publish(ports_.all.await_room() && ports_.all.await_headers(kIsSimple))) return;
    }
    if (shape.has(ShortShape::kFolds | ShortShape::kGathers)) {
      ports_.open(PortState::kReceives, shape.has(ShortShape::kGathers));
      fine = ports_.all.await_headers(kIsSimple);
    }
    ports_.refresh_heads();
    if (ports_.meet_movers(fine)) ports_.close();
  }

 private:
  static constexpr bool kIsSimple = Format::kProtocol == Protocol::simple;

  /// Returns false if the thread block has stopped.
  LOCKSTEP_INLINE bool publish(bool fine) {
    if ((kIsSimple || !fine) && !ports_.meet_movers(fine)) return false;
    if (kIsSimple) block_.before_header();
    ports_.all.publish_headers();
    return true;
  }

  Block& block_;
  ShortPorts<Block, Format> ports_;
};

template <typename Block, typename Format, bool kGeneral>
class ShortFifoMover {
 public:
  LOCKSTEP_INLINE ShortFifoMover(Block& block, ShortPorts<Block, Format>& ports)
      : block_(block), ports_(ports), buffers_(block, ports) {}

  /// Each way but the general one has its own copy of the last step. Were they to join, the
  /// compiler would not know which loads have come, and would wait for all stores before that
  /// step's first poll.
  LOCKSTEP_INLINE void run() {
    const ShortShape& shape = ports_.shape;
    if (shape.has(ShortShape::kPushesOwn)) {
      if (!end_sending(push<false>())) return;
      if (!kGeneral) return end();
    } else if (shape.has(ShortShape::kPushesEach)) {
      if (!end_sending(push<true>())) return;
      if (shape.has(ShortShape::kShares) && !end_sending(fold<true>())) return;
      if (!kGeneral) return end();
    }
    kGeneral ? end() : leave(block_, gather());
  }

 private:
  using Packs = typename Format::Packs;
  using FromEachRank = Array<Packs, kShortRanks>;

  static constexpr bool kIsSimple = Format::kProtocol == Protocol::simple;

  LOCKSTEP_INLINE void end() {
    const ShortShape& shape = ports_.shape;
    const bool fine = shape.has(ShortShape::kGathers)
                          ? gather()
                          : !shape.has(ShortShape::kFolds) || fold<false>();
    leave(block_, fine);
  }

  /// Returns false if the thread block has stopped.
  LOCKSTEP_INLINE bool end_sending(bool fine) {
    if (kIsSimple) block_.drain();
    if (Format::kProtocol == Protocol::ll && fine) {
      stamp_old_slots(block_, ports_.all, kEndpointRow, block_.threads() - Block::kPortSeats);
    }
    return (!kIsSimple && fine) || !block_.barrier(!fine);
  }

  /// Gives each port the block of its rank, in the input or in the output.
  LOCKSTEP_INLINE void locate_blocks(bool in_input) {
    ports_.all.for_each([&](auto& port, int index) {
      const ShortShape::Piece piece = ports_.shape.piece_of(ports_.window, index % kShortRanks);
      port.piece = bare_piece<Block>(
          in_input ? buffers_.input + piece.input : buffers_.output + piece.output,
          port.usual_role != 0 ? piece.bytes : 0);
    });
  }

  /// Sixteen ports' spans do not fit in the scalar registers, so each loop reads them as it goes.
  LOCKSTEP_INLINE void pin_ports() {
    if (kIsSimple && !kGeneral) return;
    ports_.all.for_each([](auto& port, int) {
      Block::pin(port.data, port.span_bytes, port.step, port.piece.wide.start,
                 port.piece.wide.bytes, port.piece.bytes);
    });
  }

  LOCKSTEP_INLINE bool await_room() { return in_whole_wave(block_, ports_.all.await_room()); }

  LOCKSTEP_INLINE void send(int rank, const Seat& seat, const Packs& packs) const {
    ports_.format.send(ports_.all.span(kShortRanks + rank), ports_.all.flag(kShortRanks + rank),
                       seat, packs);
  }

  /// The first tile's loads go out with those of the Endpoints, before the wait for room.
  template <bool kEach>
  LOCKSTEP_INLINE bool push() {
    const bool copies = ports_.shape.has(ShortShape::kCopiesOwn);
    if (kEach) locate_blocks(true);
    Packs own;
    FromEachRank blocks;
    const auto read = [&](const Seat& seat) {
      own = buffers_.read(seat, buffers_.own_input(copies || !kEach));
      LOCKSTEP_UNROLL
      for (int rank = 0; kEach && rank < kShortRanks; ++rank) {
        blocks[rank] = buffers_.read(seat, ports_.piece(kShortRanks + rank));
      }
    };
    read(buffers_.first_seat());
    ports_.open(PortState::kSends, kEach);
    block_.await_loads();
    bool is_first = true;
    if (!await_room()) return false;
    return buffers_.for_each_own_seat([&](const Seat& seat) {
      pin_ports();
      if (!is_first) read(seat);
      is_first = false;
      LOCKSTEP_UNROLL
      for (int rank = 0; rank < kShortRanks; ++rank) send(rank, seat, kEach ? blocks[rank] : own);
      if (copies) write_packs<kGeneral>(block_, ports_.format, seat, buffers_.own_output(), own);
      return true;
    });
  }

  template <bool kShares>
  LOCKSTEP_INLINE bool fold() {
    ports_.open(PortState::kReceives | (kShares ? PortState::kSends : 0), false);
    // Simple's slots are as bare as the input, so this rank's port can stand for that.
    constexpr bool kInputIsAPort = kIsSimple && !kGeneral;
    const Span input = buffers_.own_input().wide;
    ports_.all.for_each([&](auto& port, int index) {
      port.data = kInputIsAPort && index == ports_.self ? input.start : port.data;
      port.span_bytes = kInputIsAPort && index == ports_.self ? input.bytes : port.span_bytes;
    });
    if ((kShares && !await_room()) || !await_headers()) return false;
    return buffers_.for_each_own_seat([&](const Seat& seat) {
      const Packs own = kInputIsAPort ? Packs{} : buffers_.read(seat, buffers_.own_input());
      FromEachRank given;
      if (!receive(seat, given)) return false;
      pin_ports();
      const int self = Block::pinned(ports_.self);
      LOCKSTEP_UNROLL
      for (int rank = 0; !kInputIsAPort && rank < kShortRanks; ++rank)
        put_if(rank == self, own, given[rank]);
      const Packs total = buffers_.fold(given);
      LOCKSTEP_UNROLL
      for (int rank = 0; kShares && rank < kShortRanks; ++rank) send(rank, seat, total);
      buffers_.write(seat, buffers_.own_output(), total);
      return true;
    });
  }

  LOCKSTEP_INLINE bool gather() {
    ports_.open(PortState::kReceives, true);
    locate_blocks(false);
    if (!await_headers()) return false;
    return buffers_.for_each_own_seat([&](const Seat& seat) {
      FromEachRank given;
      if (!receive(seat, given)) return false;
      pin_ports();
      LOCKSTEP_UNROLL
      for (int rank = 0; rank < kShortRanks; ++rank)
        buffers_.write(seat, ports_.piece(rank), given[rank]);
      return true;
    });
  }

  /// With flags, the publisher alone checks the headers.
  LOCKSTEP_INLINE bool await_headers() {
    if (!kIsSimple) return true;
    const bool came = ports_.all.await_headers(true);
    block_.after_header();
    return in_whole_wave(block_, came);
  }

  LOCKSTEP_INLINE bool receive(const Seat& seat, FromEachRank& given) {
    Array<typename Format::Words, kShortRanks> words;
    const auto fetch = [&] {
      LOCKSTEP_UNROLL
      for (int rank = 0; rank < kShortRanks; ++rank) {
        ports_.format.fetch(ports_.all.span(rank), ports_.all.flag(rank), seat, words[rank]);
      }
    };
    if constexpr (kIsSimple) {
      fetch();
    } else {
      const auto has_come = [&] {
        block_.begin_poll();
        pin_ports();
        fetch();
        std::uint32_t stale = 0;
        LOCKSTEP_UNROLL
        for (int rank = 0; rank < kShortRanks; ++rank) {
          stale |= ports_.format.staleness(ports_.all.span(rank), ports_.all.flag(rank), seat,
                                           words[rank]);
        }
        Block::pin(stale);  // or each flag gets a comparison of its own
        return !block_.any(stale != 0);
      };
      if (!ports_.all.spin(has_come, [&](bool vote) { return block_.any(vote); })) return false;
    }
    LOCKSTEP_UNROLL
    for (int rank = 0; rank < kShortRanks; ++rank)
      given[rank] = ports_.format.payload(seat, words[rank]);
    return true;
  }

  /// Word by word, so that the packs stay in registers.
  LOCKSTEP_INLINE static void put_if(bool wanted, const Packs& from, Packs& to) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < Packs::size() * Pack::size(); ++i)
      to[i / 4][i % 4] = wanted ? from[i / 4][i % 4] : to[i / 4][i % 4];
  }

  Block& block_;
  ShortPorts<Block, Format>& ports_;
  ShortBuffers<Block, Format, kGeneral> buffers_;
};

template <typename Format, bool kGeneral, typename Block>
LOCKSTEP_INLINE void run_through_fifos(Block& block) {
  if (is_publisher(block)) return ShortFifoPublisher<Block, Format>(block).run();
  ShortPorts<Block, Format> ports(block);
  ShortFifoMover<Block, Format, kGeneral>(block, ports).run();
}

}  // namespace lockstep::kernels
