// The middle of a step, in which all of a thread block's threads carry out its moves: what the
// protocols have in common. kernels/streamer.hpp does it for Simple, and kernels/poller.hpp for LL
// and LL128.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/ports.hpp"
#include "kernels/reducer.hpp"

namespace lockstep::kernels {

/// Part of one move: the payload that a wave moves at once.
struct Tile {
  int first_source;
  int first_sink;
  int end;  ///< of the move's ports
  std::uint32_t number;
  std::uint32_t start;
  std::uint32_t bytes;
};

/// The same in all threads of the thread block.
struct StepMoves {
  const PortStates& ports;
  int moves;
  int sources;
  int sinks;
  int call;
  std::uint32_t longest;  ///< no move has more bytes
  const Reducer& reducer;

  /// All of a move.
  constexpr Tile whole(int move) const {
    const int first = move * (sources + sinks);
    const auto bytes = static_cast<std::uint32_t>(ports[first].bytes.count);
    return {first, first + sources, first + sources + sinks, 0, 0, bytes};
  }

  /// Waves take tiles in turn, going round the moves, so that all of the step's links stay busy.
  /// Stops, and returns false, when `visit` does.
  template <typename Block, typename Visit>
  LOCKSTEP_INLINE bool for_each_tile(Block& block, std::uint32_t tile_bytes, Visit visit) const {
    const auto waves = static_cast<int>(block.threads() / block.wave());
    auto move = static_cast<int>(block.uniform(block.thread() / block.wave()));
    for (std::uint32_t number = 0;; move += waves) {
      LOCKSTEP_NO_UNROLL
      for (; move >= moves; move -= moves) ++number;
      const std::uint32_t start = number * tile_bytes;
      if (start >= longest) return true;
      Tile tile = whole(move);
      const std::uint32_t bytes = block.uniform(tile.bytes);
      if (start >= bytes) continue;
      tile.number = number;
      tile.start = start;
      tile.bytes = bytes - start < tile_bytes ? bytes - start : tile_bytes;
      if (!visit(tile)) return false;
    }
  }

  /// Folds what the sources from `group` on gave into `total`, strictly in port order.
  template <typename Packs, int kGroup>
  LOCKSTEP_INLINE void fold(Packs& total, Array<Packs, kGroup>& given, int group,
                            const Tile& tile) const {
    const int count = tile.first_sink - group;
    if (reducer.rescales_inputs()) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (i < count && ports[group + i].is_input) rescale_all(given[i]);
      }
    }
    const bool opens = group == tile.first_source;
    if (opens) total = given[0];
    if (!opens || count > 1) {
      reducer.with_fold([&](auto fold_packs) {
        LOCKSTEP_UNROLL
        for (int i = 0; i < kGroup; ++i) {
          if (i == 0 ? opens : i >= count) continue;
          LOCKSTEP_UNROLL
          for (int j = 0; j < Packs::size(); ++j) total[j] = fold_packs(total[j], given[i][j]);
        }
      });
    }
    if (count <= kGroup && reducer.rescales_results()) rescale_all(total);
  }

  template <typename Packs>
  LOCKSTEP_INLINE void rescale_all(Packs& packs) const {
    LOCKSTEP_UNROLL
    for (int i = 0; i < Packs::size(); ++i) packs[i] = reducer.rescaled(packs[i]);
  }
};

LOCKSTEP_INLINE bool is_aligned(const std::byte* address, std::uint32_t alignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
}

/// At most the first `count` bytes of a pack, from an address of any alignment.
LOCKSTEP_OUT_OF_LINE Pack load_ragged(const std::byte* from, std::uint32_t count) {
  Pack pack{};
  if (count >= kPackBytes && is_aligned(from, 4)) {
    __builtin_memcpy(&pack, __builtin_assume_aligned(from, 4), kPackBytes);
    return pack;
  }
  LOCKSTEP_UNROLL
  for (int i = 0; i < int{kPackBytes}; ++i) {
    if (static_cast<std::uint32_t>(i) < count)
      pack[i / 4] |= static_cast<std::uint32_t>(from[i]) << i % 4 * 8;
  }
  return pack;
}

LOCKSTEP_OUT_OF_LINE void store_ragged(std::byte* to, std::uint32_t count, Pack pack) {
  if (count >= kPackBytes && is_aligned(to, 4)) {
    __builtin_memcpy(__builtin_assume_aligned(to, 4), &pack, kPackBytes);
    return;
  }
  LOCKSTEP_UNROLL
  for (int i = 0; i < int{kPackBytes}; ++i) {
    if (static_cast<std::uint32_t>(i) < count)
      to[i] = static_cast<std::byte>(pack[i / 4] >> i % 4 * 8);
  }
}

template <typename Block>
LOCKSTEP_INLINE bool takes_wide_accesses(const std::byte* address) {
  return Block::kAnyAlignment || is_aligned(address, kPackBytes);
}

/// The pack at `offset` in a buffer's tile, as far as the tile has it.
template <typename Block>
LOCKSTEP_INLINE Pack read_pack(Block& block, const PortState& port, const Tile& tile,
                               std::uint32_t offset) {
  if (offset >= tile.bytes) return {};
  const std::byte* from = port.data + (tile.start + offset);
  const std::uint32_t count = tile.bytes - offset;
  return count >= kPackBytes && takes_wide_accesses<Block>(from) ? block.load(from)
                                                                 : load_ragged(from, count);
}

template <typename Block>
LOCKSTEP_INLINE void write_pack(Block& block, const PortState& port, const Tile& tile,
                                std::uint32_t offset, Pack pack) {
  if (offset >= tile.bytes || port.data == nullptr) return;
  std::byte* to = port.data + (tile.start + offset);
  const std::uint32_t count = tile.bytes - offset;
  count >= kPackBytes&& takes_wide_accesses<Block>(to) ? block.store(to, pack)
                                                       : store_ragged(to, count, pack);
}

}  // namespace lockstep::kernels
