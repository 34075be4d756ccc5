// The moves of an LL or LL128 step, in which each thread waits for its own words of the wire.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/formats.hpp"
#include "kernels/step_work.hpp"

namespace lockstep::kernels {

template <typename Block, typename Format, int kGroup = Format::kGroup>
class Poller {
 public:
  /// Returns false if this thread gave up waiting.
  LOCKSTEP_INLINE static bool run(Block& block, const StepMoves& work) {
    return work.for_each_tile(block, Format(block).tile_bytes(), [&](const Tile& tile) {
      return Poller(block, work).move_tile(tile);
    });
  }

 private:
  using Packs = Array<Pack, Format::kPacks>;
  using GroupWords = Array<typename Format::Words, kGroup>;

  LOCKSTEP_INLINE Poller(Block& block, const StepMoves& work)
      : block_(block), format_(block), work_(work) {}

  LOCKSTEP_INLINE bool move_tile(const Tile& tile) {
    Seat seat{tile.number, tile.bytes, block_.thread() % block_.wave()};
    do {
      if (!move_seat(tile, seat)) return false;
      seat.number += block_.wave();
    } while (!Block::kWholeLines && seat.number < format_.seats());
    return true;
  }

  LOCKSTEP_INLINE bool move_seat(const Tile& tile, const Seat& seat) {
    Packs total{};
    int group = tile.first_source;
    LOCKSTEP_NO_UNROLL
    do {
      if (!fold_group(total, group, tile, seat)) return false;
    } while ((group += kGroup) < tile.first_sink);
    LOCKSTEP_NO_UNROLL
    for (int index = tile.first_sink; index < tile.end; ++index) {
      const PortState& sink = work_.ports[index];
      if (block_.uniform(sink.flagged) != 0) {
        format_.send(sink, seat, total);
        continue;
      }
      LOCKSTEP_UNROLL
      for (int i = 0; i < Packs::size(); ++i) {
        write_pack(block_, sink, tile, format_.offset(seat, i), total[i]);
      }
    }
    return true;
  }

  /// Asks all of a group's sources for their data before it waits for any.
  LOCKSTEP_INLINE bool fold_group(Packs& total, int group, const Tile& tile, const Seat& seat) {
    GroupWords words{};
    std::uint32_t polled = 0;
    LOCKSTEP_UNROLL
    for (int i = 0; i < kGroup; ++i) {
      const bool present = group + i < tile.first_sink;
      polled |= (work_.ports[present ? group + i : group].flagged && present ? 1U : 0U) << i;
    }
    polled = block_.uniform(polled);
    LOCKSTEP_UNROLL
    for (int i = 0; i < kGroup; ++i) {
      if (group + i >= tile.first_sink || has(polled, i)) continue;
      LOCKSTEP_UNROLL
      for (int j = 0; j < Packs::size(); ++j) {
        words[i].wire[j] = read_pack(block_, work_.ports[group + i], tile, format_.offset(seat, j));
      }
    }
    if (polled != 0 && !poll(group, polled, seat, words)) return false;
    Array<Packs, kGroup> given;
    LOCKSTEP_UNROLL
    for (int i = 0; i < kGroup; ++i) given[i] = format_.payload(seat, words[i], has(polled, i));
    work_.fold(total, given, group, tile);
    return true;
  }

  static constexpr bool has(std::uint32_t set, int member) { return (set >> member & 1U) != 0; }
  static constexpr int lowest(std::uint32_t set) {
    int member = 0;
    while (!has(set, member)) ++member;
    return member;
  }

  /// The whole wave stays in this loop until all of it has its data.
  LOCKSTEP_INLINE bool poll(int group, std::uint32_t late, const Seat& seat, GroupWords& words) {
    for (SpinWait<Block> spin_wait(block_);;) {
      block_.begin_poll();
      LOCKSTEP_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (has(late, i)) format_.fetch(work_.ports[group + i], seat, words[i]);
      }
      LOCKSTEP_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (!has(late, i)) continue;
        if (!block_.any(!format_.arrived(work_.ports[group + i], seat, words[i]))) late ^= 1U << i;
      }
      if (late == 0) {
        spin_wait.satisfied();
        return true;
      }
      if (spin_wait.should_check_abort() &&
          block_.any(is_hopeless(spin_wait, group + lowest(late)))) {
        return false;
      }
    }
  }

  /// A sender with a smaller count never writes the words that we wait for, but its header says so.
  LOCKSTEP_INLINE bool is_hopeless(SpinWait<Block>& spin_wait, int index) const {
    const PortState& port = work_.ports[index];
    spin_wait.report(index, port, work_.call);
    return spin_wait.aborted() ||
           check_header(block_, port, block_.launch().bindings[work_.call].signature) ==
               HeaderState::mismatched;
  }

  Block& block_;
  Format format_;
  const StepMoves& work_;
};

}  // namespace lockstep::kernels
