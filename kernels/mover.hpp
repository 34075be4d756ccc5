// The middle of an interpreted step, in which all of a thread block's waves carry out its moves.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/buffers.hpp"
#include "kernels/ports.hpp"

namespace lockstep::kernels {

/// The same in all threads of the thread block.
template <typename Ports>
struct StepMoves {
  Ports& ports;
  int moves;
  int sources;
  int sinks;
  bool finishes;          ///< Instruction::finishes
  std::uint32_t longest;  ///< no move has more bytes
  int call;
  DataType type;
};

/// It asks kGroup sources for their data before it waits for any.
template <typename Block, typename Ports, typename Format, int kGroup, bool kGeneral>
class Mover {
 public:
  LOCKSTEP_INLINE Mover(Block& block, const StepMoves<Ports>& step)
      : block_(block),
        format_(block),
        step_(step),
        ports_(step.ports),
        reducer_(block, step.call) {}

  /// Waves take tiles in turn, going round the moves, so that all of the step's links stay busy.
  /// Returns false if this wave gave up waiting.
  LOCKSTEP_INLINE bool run() {
    const auto waves = static_cast<int>(block_.threads() / block_.wave());
    auto next = static_cast<int>(block_.uniform(block_.thread() / block_.wave()));
    for (std::uint32_t tile = 0;; next += waves) {
      if (step_.moves == 1) {
        tile += next;
        next = 0;
      }
      LOCKSTEP_NO_UNROLL
      for (; next >= step_.moves; next -= step_.moves) ++tile;
      if (tile * format_.tile_bytes() >= step_.longest) return true;
      const int first = next * (step_.sources + step_.sinks);
      if (!for_each_seat(block_, format_, tile,
                         [&](const Seat& seat) { return move(first, seat); })) {
        return false;
      }
    }
  }

 private:
  using Packs = typename Format::Packs;
  using Group = Array<Packs, kGroup>;

  static constexpr bool kHasFlags = Format::kProtocol != Protocol::simple;
  static constexpr bool kTakesAllSources = kGroup <= 2 && !kGeneral;  // see run_mover

  LOCKSTEP_INLINE Reducer reducer() const { return reducer_.template pinned<Block>(); }

  LOCKSTEP_INLINE bool is_flagged(int port) const {
    return kHasFlags && ports_.is(port, PortState::kReceives | PortState::kSends);
  }
  LOCKSTEP_INLINE BarePiece bare(int port) const {
    const Span wide = ports_.span(port);
    return {wide, kGeneral && wide.start != nullptr ? ports_.bytes(port) : 0};
  }

  LOCKSTEP_INLINE bool move(int first, const Seat& seat) {
    const int first_sink = first + Block::pinned(step_.sources);
    Packs total{};
    LOCKSTEP_NO_UNROLL
    for (int group = first;; group += kGroup) {
      Group given;
      Block::start_life(given);
      if (!read_group(group, first_sink - group, seat, given)) return false;
      fold(total, given, group == first, first_sink - group);
      if (kTakesAllSources || group + kGroup >= first_sink) break;
    }
    if constexpr (kGeneral) {
      if (step_.finishes && reducer().rescales_results()) rescale_all(reducer(), total);
    }
    LOCKSTEP_NO_UNROLL
    for (int sink = first_sink; sink < first_sink + step_.sinks; ++sink) write(sink, seat, total);
    return true;
  }

  /// Reads `count` sources from `group` on, or kGroup of them if that is fewer.
  LOCKSTEP_INLINE bool read_group(int group, int count, const Seat& seat, Group& given) {
    std::uint32_t flagged = 0;
    LOCKSTEP_UNROLL
    for (int i = 0; i < kGroup; ++i) {
      if (i > 0 && i >= count) continue;
      if (is_flagged(group + i)) {
        flagged |= 1U << i;
      } else {
        given[i] = read_packs<kGeneral>(block_, format_, seat, bare(group + i));
      }
    }
    if constexpr (kHasFlags) {
      if (flagged != 0 && !poll(group, flagged, seat, given)) return false;
    }
    if constexpr (kGeneral) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (reducer().rescales_inputs() && i < count && ports_.is(group + i, PortState::kInput))
          rescale_all(reducer(), given[i]);
      }
    }
    return true;
  }

  /// The whole wave waits until all of it has its data.
  LOCKSTEP_INLINE bool poll(int group, std::uint32_t flagged, const Seat& seat, Group& given) {
    const auto has = [&](int i) { return (flagged >> i & 1U) != 0; };
    const auto has_come = [&] {
      Array<typename Format::Words, kGroup> words;
      Block::start_life(words);
      block_.begin_poll();
      LOCKSTEP_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (has(i)) format_.fetch(ports_.span(group + i), ports_.flag(group + i), seat, words[i]);
      }
      std::uint32_t stale = 0;
      LOCKSTEP_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (!has(i)) continue;
        stale |= format_.staleness(ports_.span(group + i), ports_.flag(group + i), seat, words[i]);
        given[i] = format_.payload(seat, words[i]);
      }
      Block::pin(stale);  // or each flag gets a comparison of its own
      return !block_.any(stale != 0);
    };
    return ports_.spin(has_come, [&](bool vote) { return block_.any(vote); });
  }

  /// Strictly in port order.
  LOCKSTEP_INLINE void fold(Packs& total, const Group& given, bool opens, int count) const {
    if (opens) total = given[0];
    if (kGroup == 1 || (opens && count == 1)) return;
    const auto fold_all = [&](auto by) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (i == 0 ? opens : i >= count) continue;
        LOCKSTEP_UNROLL
        for (int j = 0; j < Packs::size(); ++j) total[j] = by.add(total[j], given[i][j]);
      }
      if (!step_.finishes || count > kGroup) return;
      LOCKSTEP_UNROLL
      for (int j = 0; j < Packs::size(); ++j) total[j] = by.finish(total[j]);
    };
    if constexpr (kGeneral) {
      reducer().with_fold(fold_all);
    } else {
      with_inline_sum(Block::pinned(step_.type), fold_all);
    }
  }

  LOCKSTEP_INLINE void write(int sink, const Seat& seat, Packs packs) const {
    if (is_flagged(sink)) return format_.send(ports_.span(sink), ports_.flag(sink), seat, packs);
    if constexpr (kGeneral) {
      if (reducer().has_bias() && ports_.is(sink, PortState::kOwnOutput))
        packs = with_bias(block_, format_, seat, bare(sink), step_.call, reducer(), packs);
    }
    write_packs<kGeneral>(block_, format_, seat, bare(sink), packs);
  }

  Block& block_;
  Format format_;
  const StepMoves<Ports>& step_;
  Ports& ports_;
  ReducerIf<kGeneral> reducer_;
};

/// Picks the mover for a step, so that a thread has about eight loads in flight however many
/// sources there are. Returns what Mover::run does.
template <typename Block, typename Ports>
LOCKSTEP_INLINE bool run_mover(Block& block, Protocol protocol, bool general,
                               const StepMoves<Ports>& step) {
  const bool few = step.sources <= 2;
  if (protocol == Protocol::ll) {
    if (general) return Mover<Block, Ports, LlFormat<Block, 1>, 4, true>(block, step).run();
    if (few) return Mover<Block, Ports, LlFormat<Block, 2>, 2, false>(block, step).run();
    return Mover<Block, Ports, LlFormat<Block, 1>, 4, false>(block, step).run();
  }
  if (protocol == Protocol::ll128) {
    if (general) return Mover<Block, Ports, Ll128Format<Block, 1>, 3, true>(block, step).run();
    if (few) return Mover<Block, Ports, Ll128Format<Block, 2>, 2, false>(block, step).run();
    return Mover<Block, Ports, Ll128Format<Block, 1>, 4, false>(block, step).run();
  }
  if constexpr (requires { block.move_simple(step); }) {
    block.move_simple(step);
    return true;
  } else {
    if (general) return Mover<Block, Ports, SimpleFormat<Block, 4>, 2, true>(block, step).run();
    if (step.sources == 1)
      return Mover<Block, Ports, SimpleFormat<Block, 8>, 1, false>(block, step).run();
    if (few) return Mover<Block, Ports, SimpleFormat<Block, 4>, 2, false>(block, step).run();
    return Mover<Block, Ports, SimpleFormat<Block, 4>, 3, false>(block, step).run();
  }
}

}  // namespace lockstep::kernels
