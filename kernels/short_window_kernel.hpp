// The short kernel for symmetric windows: a push or a fold on all ranks' buffers, between two
// meetings. The one barrier comes before the second.
#pragma once

#include "kernels/short_kernel.hpp"

namespace lockstep::kernels {

template <typename Block>
using WindowFormat = SimpleFormat<Block, 2>;

template <typename Block>
LOCKSTEP_INLINE void publish_meetings(Block& block) {
  ShortPorts<Block, WindowFormat<Block>> ports(block);
  ports.post(ports.launches_before());
  ports.open_meeting();
  bool fine = ports.all.await_room();
  if (fine) {
    ports.all.publish_headers();
    fine = ports.all.await_headers(true);
  }
  if (fine) {
    ports.open_meeting();
    fine = ports.all.await_room();
  }
  ports.refresh_heads();
  if (!ports.meet_movers(fine)) return;
  block.before_header();
  ports.all.publish_headers();
  ports.all.await_headers(true) ? ports.close() : ports.all.report_mismatch();
}

template <typename Block, bool kGeneral>
class ShortWindowMover {
 public:
  LOCKSTEP_INLINE ShortWindowMover(Block& block, ShortPorts<Block, WindowFormat<Block>>& ports)
      : block_(block), ports_(ports), buffers_(block, ports) {}

  LOCKSTEP_INLINE void run() {
    locate_buffers();
    ports_.open_meeting();
    const bool came = ports_.all.await_headers(true);
    block_.after_header();
    const bool fine =
        in_whole_wave(block_, came) && buffers_.for_each_own_seat([&](const Seat& seat) {
          move(seat);
          return true;
        });
    block_.drain();
    leave(block_, fine);
  }

 private:
  using Format = WindowFormat<Block>;
  using Packs = typename Format::Packs;

  /// Port r gets a piece of an input, and port kShortRanks + r one of rank r's output.
  LOCKSTEP_INLINE void locate_buffers() {
    const ShortShape& shape = ports_.shape;
    const Binding& call = block_.launch().bindings[shape.call];
    const bool each = shape.has(ShortShape::kPushesEach);
    const bool to_all = !shape.has(ShortShape::kFolds) || shape.has(ShortShape::kShares);
    const std::int64_t* input_shifts = call.input_shifts;
    const std::int64_t* output_shifts = call.output_shifts;
    ports_.all.for_each([&](auto& port, int index) {
      const int rank = index % kShortRanks;
      const bool is_sink = index >= kShortRanks;
      const ShortShape::Piece piece = shape.piece_of(ports_.window, each ? rank : ports_.self);
      const bool present = rank < buffers_.ranks && (!is_sink || to_all || rank == ports_.self);
      const int owner = present && (is_sink || !each) ? rank : ports_.self;
      const std::int64_t shift = block_.global(is_sink ? output_shifts : input_shifts)[owner];
      const auto own = reinterpret_cast<std::uintptr_t>(is_sink ? buffers_.output + piece.output
                                                                : buffers_.input + piece.input);
      port.piece =
          bare_piece<Block>(reinterpret_cast<std::byte*>(own + shift), present ? piece.bytes : 0);
    });
  }

  LOCKSTEP_INLINE void move(const Seat& seat) {
    if (ports_.shape.has(ShortShape::kPushesOwn))
      return write_all(seat, buffers_.read(seat, buffers_.own_input()));
    Array<Packs, kShortRanks> given;
    LOCKSTEP_UNROLL
    for (int rank = 0; rank < kShortRanks; ++rank)
      given[rank] = buffers_.read(seat, ports_.piece(rank));
    if (ports_.shape.has(ShortShape::kFolds)) return write_all(seat, buffers_.fold(given));
    LOCKSTEP_UNROLL
    for (int rank = 0; rank < kShortRanks; ++rank) write(rank, seat, given[rank]);
  }

  LOCKSTEP_INLINE void write(int rank, const Seat& seat, const Packs& packs) const {
    write_packs<kGeneral>(block_, ports_.format, seat, ports_.piece(kShortRanks + rank), packs);
  }
  LOCKSTEP_INLINE void write_all(const Seat& seat, const Packs& packs) const {
    LOCKSTEP_UNROLL
    for (int rank = 0; rank < kShortRanks; ++rank) write(rank, seat, packs);
  }

  Block& block_;
  ShortPorts<Block, Format>& ports_;
  ShortBuffers<Block, Format, kGeneral> buffers_;
};

template <bool kGeneral, typename Block>
LOCKSTEP_INLINE void run_in_windows(Block& block) {
  if (is_publisher(block)) return publish_meetings(block);
  ShortPorts<Block, WindowFormat<Block>> ports(block);
  ShortWindowMover<Block, kGeneral>(block, ports).run();
}

}  // namespace lockstep::kernels
