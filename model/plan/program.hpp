// The records that make up a plan. They hold no pointers, so a GPU reads them as they are.
//
//   thread block         what one thread block runs: its loops, in order
//   loop         covers a window of each block, a chunk in each pass, with its instructions
//   instruction  some moves that happen together, repeated with the blocks changing
//   move         folds its source ports, in order, and writes the result to each sink port
//
// A *block* is one rank's share of a buffer. A *chunk* is cut into *slices*, and one slice of one
// repetition of one instruction is a *step*.
//
// In a *plain* loop a move takes one block, reads only FIFOs and inputs, and writes each output
// byte once. A *wide* loop may also keep blocks in scratch memory, read its output back, move
// several neighbouring blocks in one step, and wait for the rank's other thread blocks. Its chunk
// is one slice. Scratch holds only that slice of each of its blocks, so every pass uses the same
// bytes.
#pragma once

#include <cstdint>

#include "model/fifo.hpp"

namespace lockstep {

/// The most ports that one instruction has, over all its moves.
inline constexpr int kMaxPorts = 64;

/// The most scratch memory that a plan may use.
inline constexpr Bytes kMaxScratch = 32_MiB;

enum class PortKind : std::uint8_t { fifo, input, output, scratch };

/// A FIFO from or to `peer`, or one of `peer`'s buffers. Only registered calls name the buffers of
/// another rank. A rank may have a FIFO to itself.
struct Port {
  Rank peer;
  std::uint16_t channel;  ///< of a FIFO
  PortKind kind;
  /// In scratch: the port's block in the first repetition; each repetition takes the next ones. In
  /// an input or an output: how far the port's block lies after the move's.
  std::int32_t block = 0;

  friend constexpr bool operator==(const Port&, const Port&) = default;
};

/// The block that a move works on in repetition i: entry (start - i) mod length of the order that
/// begins at `first` in the topology's order table. With length 0 it is block `start` itself.
struct Walk {
  std::uint32_t first;
  std::int32_t length;
  std::int32_t start;
  /// The neighbouring blocks that the move takes together, in one slot of each of its FIFOs. With 0
  /// it is a signal or a wait. No move of an instruction is wider than the first.
  std::uint32_t width = 1;
};

struct Instruction {
  std::uint32_t first_port;  ///< each move's sources and then its sinks, move after move
  std::uint32_t first_walk;  ///< one for each move
  std::uint32_t repeat;
  std::uint8_t moves;
  std::uint8_t sources;  ///< of each move; 0 makes a signal, in a move with no bytes
  std::uint8_t sinks;    ///< of each move; 0 makes a wait, likewise
  bool finishes;         ///< completes a reduction: an integer average is divided here

  constexpr int ports_per_move() const { return sources + sinks; }
  constexpr int ports() const { return moves * ports_per_move(); }
  /// For the instruction's `port`-th port.
  constexpr int move_of(int port) const { return port / ports_per_move(); }
  constexpr bool is_source(int port) const { return port % ports_per_move() < sources; }
};

/// Block b of a buffer starts at base + b * stride. A buffer that holds one block has stride 0.
struct Layout {
  Bytes base;
  Bytes stride;
};

inline constexpr Bytes kNoExtent{~std::uint64_t{0}};

/// The largest slice of an offloaded loop.
inline constexpr Bytes kOffloadedSlice = 1_GiB;

struct Loop {
  Layout input;
  Layout output;
  Bytes extent;  ///< where the output ends, which cuts an all-reduce's last blocks short
  Bytes begin;   ///< the window, from the start of a block; an empty one gives one empty pass
  Bytes end;
  Bytes slice;
  std::uint32_t slices;  ///< in a chunk; also how many steps the loop keeps in flight
  std::uint32_t first_instruction;
  std::uint32_t instructions;
  std::uint16_t call;  ///< whose buffers, type and operator: an index into Plan::calls
  Protocol protocol;
  /// NICs carry the payload from one rank's buffer to the next's, and the FIFOs only the headers.
  /// So a slice need not fit a slot.
  bool offloaded;
  /// Copy engines make the moves, which go from this rank's input to buffers, and no kernel runs.
  bool on_engines;
  bool wide;
  std::uint32_t scratch;  ///< where its scratch blocks start, in bytes

  /// The distance between scratch blocks, and between the blocks of one move.
  constexpr Bytes pitch() const {
    const std::uint64_t window = end.count - begin.count;
    return {window < slice.count ? window : slice.count};
  }
  /// The bytes of `width` neighbouring blocks, of which the last has `last`.
  constexpr Bytes span_of(std::uint32_t width, Bytes last) const {
    return width == 0 ? Bytes{} : pitch() * (width - 1) + last;
  }
  constexpr Bytes chunk() const { return slice * slices; }
  constexpr std::uint64_t passes() const {
    return end == begin ? 1 : pieces_in(end - begin, chunk());
  }
};

struct ThreadBlock {
  std::uint32_t first_loop;
  std::uint32_t loops;
};

/// A plan's records and the order table, wherever they are stored.
struct Program {
  const ThreadBlock* thread_blocks;
  const Loop* loops;
  const Instruction* instructions;
  const Walk* walks;
  const Port* ports;
  const Rank* order_table;
};

}  // namespace lockstep
