// The work of a short kernel: a plan of a few steps within one node, in a few dozen bytes.
//
// Thread block n uses the n-th channel from the first, and its own window of each block of the
// buffers. Through FIFOs it takes up to three steps, each of which it may leave out:
//
//   push    sends from the input to the ranks in `sends_to`: its own block to all, or to each rank
//           that rank's block. It may also copy its own block to the output.
//   fold    reduces its own block with what the others pushed, in rank order, and writes it to the
//           output. It may *share* the result with the others.
//   gather  copies what each rank in `receives_from` sent into that rank's block of the output.
//
// In symmetric windows it meets its peers, does a push or a fold straight on their buffers, and
// meets them again. lowering.hpp finds the shape that has the same steps as a plan. Since
// the FIFOs and their formats are the interpreter's, each rank may use either kernel for any call.
#pragma once

#include <cstdint>

namespace lockstep {

/// The most ranks that a short kernel serves, all in one node.
inline constexpr int kShortRanks = 8;

struct ShortShape {
  /// Bits of `steps`.
  static constexpr std::uint32_t kPushesOwn = 1;
  static constexpr std::uint32_t kPushesEach = 2;
  static constexpr std::uint32_t kCopiesOwn = 4;
  static constexpr std::uint32_t kFolds = 8;
  static constexpr std::uint32_t kShares = 16;
  static constexpr std::uint32_t kGathers = 32;

  std::uint64_t input_base;  ///< where the first window of the first block starts
  std::uint64_t output_base;
  std::uint32_t call;
  std::uint32_t first_thread_block;
  std::uint32_t steps;
  std::uint32_t sends_to;  ///< a bit for each rank
  std::uint32_t receives_from;
  /// Windows follow each other from 0 to `end`. After the first `wide_windows` they are narrower.
  std::uint32_t window;
  std::uint32_t wide_windows;
  std::uint32_t narrower_by;
  std::uint32_t end;
  /// As in Loop.
  std::uint32_t input_stride;
  std::uint32_t output_stride;
  std::uint32_t extent;

  struct Window {
    std::uint32_t begin;
    std::uint32_t bytes;
  };
  struct Piece {
    std::uint32_t input;
    std::uint32_t output;
    std::uint32_t bytes;
  };

  constexpr bool has(std::uint32_t step) const { return (steps & step) != 0; }

  constexpr Window window_of(std::uint32_t channel) const {
    const std::uint32_t begin = window * channel - narrower_by * excess(channel, wide_windows);
    return {begin, smaller(channel < wide_windows ? window : window - narrower_by, end - begin)};
  }

  constexpr Piece piece_of(Window in, std::uint32_t block) const {
    const std::uint32_t output = output_stride * block + in.begin;
    return {input_stride * block + in.begin, output, smaller(in.bytes, excess(extent, output))};
  }

 private:
  /// a - b, or 0. Unsigned, it would become a saturating subtraction, which AMD's scalar unit
  /// lacks.
  static constexpr std::uint32_t excess(std::uint32_t a, std::uint32_t b) {
    const auto difference = static_cast<std::int32_t>(a - b);
    return difference < 0 ? 0 : difference;
  }
  static constexpr std::uint32_t smaller(std::uint32_t a, std::uint32_t b) { return b < a ? b : a; }
};

}  // namespace lockstep
