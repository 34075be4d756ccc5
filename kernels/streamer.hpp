// The moves of a Simple step. All the data is there, so speed is a matter of loads in flight.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/step_work.hpp"

namespace lockstep::kernels {

template <typename Block>
class Streamer {
 public:
  LOCKSTEP_INLINE Streamer(Block& block, const StepMoves& work) : block_(block), work_(work) {}

  /// A thread's loads go to as many sources as there are, so a fold waits for memory only once.
  LOCKSTEP_INLINE void run() {
    if (!all_ports_are_wide()) return move_unaligned();
    if (work_.sources == 1) {
      stream<1>();
    } else if (work_.sources == 2) {
      stream<2>();
    } else {
      stream<kLoadsInFlight>();
    }
    move_tails();
  }

 private:
  LOCKSTEP_INLINE bool all_ports_are_wide() const {
    if constexpr (Block::kAnyAlignment) return true;
    const int ports = work_.moves * (work_.sources + work_.sinks);
    bool wide = true;
    LOCKSTEP_NO_UNROLL
    for (int index = seat(); index < ports; index += block_.wave()) {
      wide &= takes_wide_accesses<Block>(work_.ports[index].data);
    }
    return !block_.any(!wide);
  }

  LOCKSTEP_INLINE std::uint32_t seat() const { return block_.thread() % block_.wave(); }
  LOCKSTEP_INLINE std::uint32_t row_bytes() const { return block_.wave() * kPackBytes; }

  /// Moves the whole packs, reading kGroup sources together.
  template <int kGroup>
  LOCKSTEP_INLINE void stream() {
    using Packs = Array<Pack, kLoadsInFlight / kGroup>;
    work_.for_each_tile(block_, Packs::size() * row_bytes(), [&](const Tile& tile) {
      const std::uint32_t own = seat() * kPackBytes;
      if (own + kPackBytes > tile.bytes) return true;
      const std::uint32_t start = tile.start + own;
      const std::uint32_t last = tile.bytes - own - kPackBytes;
      Packs total{};
      if constexpr (kGroup < kLoadsInFlight) {
        fold_group<kGroup>(total, tile.first_source, tile, start, last);
      } else {
        LOCKSTEP_NO_UNROLL
        for (int group = tile.first_source; group < tile.first_sink; group += kGroup) {
          fold_group<kGroup>(total, group, tile, start, last);
        }
      }
      LOCKSTEP_NO_UNROLL
      for (int sink = tile.first_sink; sink < tile.end; ++sink) {
        std::byte* to = work_.ports[sink].data;
        if (to == nullptr) continue;
        LOCKSTEP_UNROLL
        for (int i = 0; i < Packs::size(); ++i) {
          if (i * row_bytes() <= last) block_.store(to + start + i * row_bytes(), total[i]);
        }
      }
      return true;
    });
  }

  /// The thread's packs are a row apart from `start`, and at most `last` beyond it. In a short tile
  /// it reads its first pack again rather than branch.
  template <int kGroup, typename Packs>
  LOCKSTEP_INLINE void fold_group(Packs& total, int group, const Tile& tile, std::uint32_t start,
                                  std::uint32_t last) {
    const auto present = [&](int source) {
      return kGroup < kLoadsInFlight || group + source < tile.first_sink;
    };
    Array<const std::byte*, kGroup> from;
    LOCKSTEP_UNROLL
    for (int source = 0; source < kGroup; ++source) {
      from[source] = work_.ports[present(source) ? group + source : group].data + start;
    }
    Array<Packs, kGroup> given{};
    LOCKSTEP_UNROLL
    for (int source = 0; source < kGroup; ++source) {
      if (!present(source)) continue;
      LOCKSTEP_UNROLL
      for (int i = 0; i < Packs::size(); ++i) {
        given[source][i] =
            block_.load(from[source] + (i * row_bytes() <= last ? i * row_bytes() : 0));
      }
    }
    work_.fold(total, given, group, tile);
  }

  LOCKSTEP_INLINE void move_tails() {
    LOCKSTEP_NO_UNROLL
    for (int move = block_.thread(); move < work_.moves; move += block_.threads()) {
      const Tile all = work_.whole(move);
      move_pack(all, all.bytes / kPackBytes * kPackBytes);
    }
  }

  LOCKSTEP_INLINE void move_unaligned() {
    work_.for_each_tile(block_, row_bytes(), [&](const Tile& tile) {
      move_pack(tile, seat() * kPackBytes);
      return true;
    });
  }

  LOCKSTEP_INLINE void move_pack(const Tile& tile, std::uint32_t offset) {
    if (offset >= tile.bytes) return;
    Array<Pack, 1> total{};
    LOCKSTEP_NO_UNROLL
    for (int source = tile.first_source; source < tile.first_sink; ++source) {
      Array<Array<Pack, 1>, 1> given{};
      given[0][0] = read_pack(block_, work_.ports[source], tile, offset);
      work_.fold(total, given, source, tile);
    }
    LOCKSTEP_NO_UNROLL
    for (int sink = tile.first_sink; sink < tile.end; ++sink) {
      write_pack(block_, work_.ports[sink], tile, offset, total[0]);
    }
  }

  Block& block_;
  const StepMoves& work_;
};

}  // namespace lockstep::kernels
