#include "model/verify/symbolic_thread_block.hpp"

#include <utility>

#include "model/names.hpp"

namespace lockstep::verification {

SymbolicThreadBlock::SymbolicThreadBlock(SharedState& shared, ThreadBlockId id)
    : shared_(&shared),
      id_(id),
      plan_(&shared.plans[index(id.rank)]),
      fifo_at_(shared.wiring.fifo_at[index(id.rank)].data()),
      at_(shared.programs[index(id.rank)], id.thread_block) {}

std::optional<int> SymbolicThreadBlock::blocked_port() const {
  const Instruction& instruction = at_.instruction();
  for (int move = 0, port = 0; move < instruction.moves; ++move) {
    for (int i = 0; i < instruction.ports_per_move(); ++i, ++port) {
      const int fifo = fifo_at(port);
      if (fifo < 0) continue;
      if (i < instruction.sources ? shared_->fifos.empty(fifo) : shared_->fifos.full(fifo))
        return port;
    }
  }
  return std::nullopt;
}

void SymbolicThreadBlock::run_step() {
  const Instruction& instruction = at_.instruction();
  ++shared_->steps;
  for (int move = 0, port = 0; move < instruction.moves; ++move) {
    const Piece piece = at_.piece(move);
    Value value;
    for (int source = 0; source < instruction.sources; ++source) {
      const Value more = take(port++, piece);
      if (source == 0) {
        value = more;
        continue;
      }
      if (piece.bytes > 0_B && more.origin != value.origin) {
        fail("folds input byte {} with input byte {}", value.origin, more.origin);
      }
      value.fold_in(more);
      if (value.finished || more.finished) fail("folds a value that was already finished");
    }
    if (instruction.finishes && std::exchange(value.finished, true)) fail("finishes a value twice");
    for (int sink = 0; sink < instruction.sinks; ++sink) give(port++, piece, value);
  }
}

Phase SymbolicThreadBlock::phase_of(const Piece& piece) const {
  const Loop& loop = at_.loop();
  return {at_.position() - loop.begin,
          loop.end - loop.begin,
          loop.chunk(),
          loop.extent == kNoExtent ? kNoExtent : loop.extent - least(piece.output, loop.extent),
          loop.offloaded,
          loop.wide};
}

BufferAccess SymbolicThreadBlock::access_from(Bytes offset) const {
  const Loop& loop = at_.loop();
  return {offset, offset + (loop.end - loop.begin), loop.extent, nullptr, shared_->steps, id_,
          call()};
}

/// Only a Simple step has the release and acquire that order accesses to a peer's buffers.
bool SymbolicThreadBlock::orders_buffers() const {
  return at_.loop().protocol == Protocol::simple &&
         shared_->groups[index(id_.rank)][call()].registered;
}

Value SymbolicThreadBlock::take(int port, const Piece& piece) {
  const Rank peer = at_.port(port).peer;
  if (fifo_at(port) < 0) {
    touch(peer);
    if (piece.bytes > 0_B && opens_window() &&
        reduces(shared_->groups[index(id_.rank)][call()].collective)) {
      shared_->accesses.add_read(peer, access_from(piece.input));
    }
    return Value::of_input(peer, call(), piece.input);
  }
  if (orders_buffers()) entered_.emplace(call(), peer);
  return receive(port, piece).value;
}

const SymbolicStep& SymbolicThreadBlock::receive(int port, const Piece& piece) {
  const Rank peer = at_.port(port).peer;
  const SymbolicStep& step = shared_->fifos.pop(fifo_at(port));
  if (step.bytes != piece.bytes) {
    fail("expects {} bytes from rank {}, which sent {}", piece.bytes, peer, step.bytes);
  }
  if (step.phase != phase_of(piece)) fail("is out of step with rank {}", peer);
  return step;
}

void SymbolicThreadBlock::give(int port, const Piece& piece, const Value& value) {
  const Rank peer = at_.port(port).peer;
  if (fifo_at(port) >= 0) {
    shared_->fifos.push(fifo_at(port), {value, piece.bytes, phase_of(piece)});
    if (orders_buffers()) held_.erase({call(), peer});
  } else if (piece.bytes > 0_B) {
    touch(peer);
    write(peer, piece, value);
  }
}

void SymbolicThreadBlock::write(Rank owner, const Piece& piece, const Value& value) {
  OutputRange* region = shared_->outputs.region_at(owner, call(), piece.output);
  if (region == nullptr) fail("writes byte {}, outside rank {}'s output", piece.output, owner);
  const Value& expected = region->value;
  const Bytes origin = expected.origin + (piece.output - region->begin);
  if (value.contributions != expected.contributions) {
    fail("output byte {} gets {} contributions instead of {}", piece.output, value.contributions,
         expected.contributions);
  }
  if (value.contributors != expected.contributors) {
    fail("output byte {} gets data from the wrong ranks", piece.output);
  }
  if (value.origin != origin) {
    fail("output byte {} comes from input byte {} instead of {}", piece.output, value.origin,
         origin);
  }
  if (value.finished != expected.finished) {
    fail("output byte {} is {}", piece.output,
         value.finished ? "finished, though nothing is reduced" : "never finished");
  }
  if (opens_window()) {
    BufferAccess access = access_from(piece.output);
    access.region = region;
    shared_->accesses.add_write(owner, access);
  }
}

void SymbolicThreadBlock::touch(Rank owner) {
  if (owner == id_.rank) return;
  if (!entered_.contains({call(), owner})) {
    fail("touches a buffer of rank {}, which may not have entered the call", owner);
  }
  held_.emplace(call(), owner);
}

void SymbolicThreadBlock::check_peers_released() const {
  if (held_.empty()) return;
  throw Failure(
      "rank {}, thread block {}: rank {} may leave the call while its buffers are still in use",
      id_.rank, id_.thread_block, held_.begin()->second);
}

std::string SymbolicThreadBlock::name_of(const Instruction& instruction) const {
  const std::size_t number = &instruction - plan_->instructions.data();
  if (shared_->wording.instruction) return shared_->wording.instruction(id_.rank, number);
  const Loop& first = plan_->loops_of(plan_->thread_blocks[id_.thread_block]).front();
  return fmt::format("rank {}, thread block {}, instruction {}", id_.rank, id_.thread_block,
                     number - first.first_instruction);
}

std::string SymbolicThreadBlock::where() const {
  if (shared_->wording.instruction) return name_of(at_.instruction());
  const auto number = &at_.instruction() - &plan_->instructions[at_.loop().first_instruction];
  return fmt::format("rank {}, thread block {}, pass {}, instruction {}, repetition {}", id_.rank,
                     id_.thread_block, at_.pass(), number, at_.repetition());
}

}  // namespace lockstep::verification
