// Reading and writing a seat's packs where they lie bare: in a caller's buffer, or a Simple slot.
//
// The *general* form is for the steps that need more than whole, aligned packs: a count that ends
// within a pack, a buffer that the device cannot access widely, or a bias. It is a form of its own
// so that the others carry no code for it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/formats.hpp"
#include "kernels/reducer.hpp"

namespace lockstep::kernels {

/// How many of the bytes can be accessed as whole packs.
template <typename Block>
LOCKSTEP_INLINE std::uint32_t wide_bytes(const std::byte* start, std::uint32_t bytes) {
  const bool aligned =
      Block::kAnyAlignment || reinterpret_cast<std::uintptr_t>(start) % kPackBytes == 0;
  return aligned ? bytes / kPackBytes * kPackBytes : 0;
}

struct BarePiece {
  Span wide;
  std::uint32_t bytes;  ///< all of them
};

template <typename Block>
LOCKSTEP_INLINE BarePiece bare_piece(const std::byte* start, std::uint32_t bytes) {
  return {{const_cast<std::byte*>(start), wide_bytes<Block>(start, bytes)}, bytes};
}

template <bool kGeneral, typename Block, typename Format>
LOCKSTEP_INLINE auto read_packs(Block& block, const Format& format, const Seat& seat,
                                const BarePiece& from) {
  typename Format::Packs packs;
  LOCKSTEP_UNROLL
  for (int i = 0; i < Format::kPacks; ++i) packs[i] = block.load(from.wide, format.offset(seat, i));
  if constexpr (kGeneral) {
    if (from.wide.bytes == from.bytes) return packs;
    LOCKSTEP_UNROLL
    for (int i = 0; i < Format::kPacks; ++i) {
      const std::uint32_t offset = format.offset(seat, i);
      if (offset < from.wide.bytes || offset >= from.bytes) continue;
      packs[i] = Block::load_ragged(from.wide.start + offset, from.bytes - offset);
    }
  }
  return packs;
}

template <bool kGeneral, typename Block, typename Format>
LOCKSTEP_INLINE void write_packs(Block& block, const Format& format, const Seat& seat,
                                 const BarePiece& to, const typename Format::Packs& packs) {
  LOCKSTEP_UNROLL
  for (int i = 0; i < Format::kPacks; ++i) block.store(to.wide, format.offset(seat, i), packs[i]);
  if constexpr (kGeneral) {
    if (to.wide.bytes == to.bytes) return;
    LOCKSTEP_UNROLL
    for (int i = 0; i < Format::kPacks; ++i) {
      const std::uint32_t offset = format.offset(seat, i);
      if (offset < to.wide.bytes || offset >= to.bytes) continue;
      Block::store_ragged(to.wide.start + offset, to.bytes - offset, packs[i]);
    }
  }
}

/// `packs`, which are bound for a piece of the call's output, with that piece's bias folded in.
template <typename Block, typename Format>
LOCKSTEP_INLINE auto with_bias(Block& block, const Format& format, const Seat& seat,
                               const BarePiece& to, int binding, const Reducer& reducer,
                               typename Format::Packs packs) {
  const Binding& call = block.launch().bindings[binding];
  const std::byte* start = call.bias + (to.wide.start - call.output);
  const auto bias = read_packs<true>(block, format, seat, bare_piece<Block>(start, to.bytes));
  LOCKSTEP_UNROLL
  for (int i = 0; i < Format::kPacks; ++i) packs[i] = reducer.biased(packs[i], bias[i]);
  return packs;
}

template <typename Packs>
LOCKSTEP_INLINE void rescale_all(const Reducer& reducer, Packs& packs) {
  LOCKSTEP_UNROLL
  for (int i = 0; i < Packs::size(); ++i) packs[i] = reducer.rescaled(packs[i]);
}

}  // namespace lockstep::kernels
