// The step cursor: the only code that turns a thread block into steps. Kernel, proxy, simulator and
// verifier all walk it. Every step takes one slot of each FIFO port, even if it has no bytes.
#pragma once

#include <cstdint>

#include "model/plan/program.hpp"

namespace lockstep {

/// The bytes that one move of a step works on.
struct Piece {
  std::int32_t block;
  Bytes input;   ///< offset, for input ports
  Bytes output;  ///< offset, for output ports
  Bytes bytes;
};

/// An instruction never repeats more often than its order is long, so one wrap is enough.
constexpr std::int32_t block_of(const Walk& walk, std::uint32_t repetition,
                                const Rank* order_table) {
  if (walk.length == 0) return walk.start;
  const std::int32_t entry = walk.start - static_cast<std::int32_t>(repetition);
  return index(order_table[walk.first + (entry < 0 ? entry + walk.length : entry)]);
}

///     for (Cursor at(program, thread block); !at.done(); at.advance()) { ... at.piece(move) ... }
class Cursor {
 public:
  constexpr Cursor(const Program& program, int thread_block)
      : program_(&program),
        loop_(program.loops + program.thread_blocks[thread_block].first_loop),
        loops_end_(loop_ + program.thread_blocks[thread_block].loops) {
    enter_loop();
  }

  constexpr bool done() const { return loop_ == loops_end_; }
  constexpr const Loop& loop() const { return *loop_; }
  constexpr const Instruction& instruction() const { return *instruction_; }
  constexpr const Port& port(int port) const {
    return program_->ports[instruction_->first_port + port];
  }
  constexpr const Walk& walk(int move) const {
    return program_->walks[instruction_->first_walk + move];
  }

  constexpr std::uint64_t pass() const { return pass_; }
  constexpr std::uint32_t repetition() const { return repetition_; }
  constexpr std::uint32_t slice() const { return slice_; }
  /// Where this step's slice starts, from the start of a block.
  constexpr Bytes position() const { return position_; }
  constexpr bool in_last_pass() const {
    return position_ + loop_->slice * (loop_->slices - slice_) >= loop_->end;
  }

  constexpr Piece piece(int move) const {
    Piece first = piece_of(block_of(walk(move), repetition_, program_->order_table));
    first.bytes = loop_->span_of(walk(move).width, first.bytes);
    return first;
  }

  /// Where a port of a move starts in its buffer, or in scratch.
  constexpr Bytes offset_of(const Port& port, int move) const {
    if (port.kind == PortKind::scratch) {
      return Bytes{loop_->scratch} + loop_->pitch() * (port.block + repetition_ * walk(move).width);
    }
    const Piece own = piece_of(piece(move).block + port.block);
    return port.kind == PortKind::input ? own.input : own.output;
  }

  /// This step's piece of a block.
  constexpr Piece piece_of(std::int32_t block) const {
    const Bytes input = loop_->input.base + loop_->input.stride * block + position_;
    const Bytes output = loop_->output.base + loop_->output.stride * block + position_;
    const Bytes in_window = least(loop_->slice, loop_->end - position_);
    return {block, input, output, least(in_window, loop_->extent - least(output, loop_->extent))};
  }

  constexpr void advance() {
    position_ += loop_->slice;
    if (++slice_ < loop_->slices && position_ < loop_->end) return;
    position_ -= loop_->slice * slice_;
    slice_ = 0;
    if (++repetition_ < instruction_->repeat) return;
    repetition_ = 0;
    if (++instruction_ != first_instruction() + loop_->instructions) return;
    instruction_ = first_instruction();
    skip_passes(1);
  }

  /// Moves to the same step of a later pass, or past the loop's last pass to the next loop.
  /// Leaving a loop this way is meaningful only from the first step of a pass.
  constexpr void skip_passes(std::uint64_t passes) {
    pass_ += passes;
    position_ += loop_->chunk() * passes;
    if (passes == 0 || position_ < loop_->end) return;
    ++loop_;
    enter_loop();
  }

 private:
  constexpr const Instruction* first_instruction() const {
    return program_->instructions + loop_->first_instruction;
  }

  constexpr void enter_loop() {
    if (done()) return;
    instruction_ = first_instruction();
    position_ = loop_->begin;
    pass_ = 0;
  }

  const Program* program_;
  const Loop* loop_;
  const Loop* loops_end_;
  const Instruction* instruction_ = nullptr;
  Bytes position_;
  std::uint64_t pass_ = 0;
  std::uint32_t repetition_ = 0;
  std::uint32_t slice_ = 0;
};

}  // namespace lockstep
