#include "model/verify/wide_steps.hpp"

#include <algorithm>
#include <utility>

#include "model/names.hpp"

namespace lockstep::verification {
namespace {

/// Each has a clock with an entry for each.
constexpr std::size_t kMaxWideThreadBlocks = 16384;
constexpr std::size_t kMaxCells = 16'000'000;

/// Empty if the call's buffers are sure to lie apart.
std::optional<Overlay> possible_overlay(const Call& call, Rank rank) {
  return call.in_place == InPlace::no ? std::nullopt : in_place_overlay(call, rank);
}

std::uint64_t block_at(const Loop& loop, Bytes offset) {
  return offset / std::max({loop.input.stride, loop.output.stride, loop.end});
}

}  // namespace

class WideSteps::Step {
 public:
  Step(WideSteps& all, int number)
      : all_(all),
        self_(all.thread_blocks_[number]),
        at_(self_.cursor()),
        rank_(self_.id().rank),
        call_(all.shared_.groups[index(rank_)][self_.call()]),
        overlay_(possible_overlay(call_, rank_)),
        clock_(all.clocks_[number]),
        visit_{number, ++clock_[number], 0, &at_.instruction()} {}

  void run() {
    const Instruction& instruction = at_.instruction();
    std::vector<std::shared_ptr<const Parcel>> received(instruction.ports());
    for (int port = 0; port < instruction.ports(); ++port) {
      if (instruction.is_source(port) && self_.fifo_at(port) >= 0)
        received[port] = self_.receive(port, at_.piece(instruction.move_of(port))).parcel;
    }
    // LL and LL128 touch memory while the sender's step may still be running. Only its header,
    // which they check last, says that it has ended.
    const bool waits_first = at_.loop().protocol == Protocol::simple;
    if (waits_first) learn_from(received);
    std::vector<std::vector<CellValue>> results(instruction.moves);
    for (int move = 0; move < instruction.moves; ++move) {
      for (std::uint32_t block = 0; block < at_.walk(move).width; ++block, ++visit_.part)
        results[move].push_back(move_block(move, block, received));
    }
    if (!waits_first) learn_from(received);
    send(results);
  }

 private:
  /// One block of one port.
  struct Spot {
    PortKind buffer;
    Bytes offset;
  };

  std::uint32_t instruction_number() const {
    return static_cast<std::uint32_t>(&at_.instruction() -
                                      all_.shared_.plans[index(rank_)].instructions.data());
  }

  void learn_from(std::span<const std::shared_ptr<const Parcel>> received) {
    for (const auto& parcel : received) {
      for (std::size_t i = 0; parcel && i < clock_.size(); ++i)
        clock_[i] = std::max(clock_[i], (*parcel->clock)[i]);
    }
  }

  void send(const std::vector<std::vector<CellValue>>& results) {
    const Instruction& instruction = at_.instruction();
    std::shared_ptr<const VectorClock> clock;
    for (int port = 0; port < instruction.ports(); ++port) {
      if (instruction.is_source(port) || self_.fifo_at(port) < 0) continue;
      if (!clock) clock = std::make_shared<const VectorClock>(clock_);
      const int move = instruction.move_of(port);
      const Piece piece = at_.piece(move);
      all_.shared_.fifos.push(self_.fifo_at(port),
                              {.bytes = piece.bytes,
                               .phase = self_.phase_of(piece),
                               .parcel = std::make_shared<const Parcel>(
                                   Parcel{results[move], clock, instruction_number()})});
    }
  }

  CellValue move_block(int move, std::uint32_t block,
                       std::span<const std::shared_ptr<const Parcel>> received) {
    const Instruction& instruction = at_.instruction();
    const int first = move * instruction.ports_per_move();
    const auto spot_of = [&](int port) {
      return Spot{at_.port(port).kind,
                  at_.offset_of(at_.port(port), move) + at_.loop().pitch() * block};
    };
    CellValue result;
    for (int port = first; port < first + instruction.sources; ++port) {
      if (received[port] && received[port]->blocks.size() != at_.walk(move).width)
        self_.fail("expects another number of blocks from rank {}", at_.port(port).peer);
      const CellValue term = received[port] ? received[port]->blocks[block] : read(spot_of(port));
      result = port == first ? term : folded(result, term);
    }
    if (block + 1 == at_.walk(move).width)
      result.whole = least(result.whole, self_.phase_of(at_.piece(move)).before_extent);
    // A schedule does not know its last fold, and runs no average.
    if (instruction.finishes && call_.op == Operator::avg &&
        std::exchange(result.value.finished, true))
      self_.fail("finishes a value twice");
    for (int port = first + instruction.sources; port < first + instruction.ports_per_move();
         ++port) {
      if (self_.fifo_at(port) < 0) write(spot_of(port), result);
    }
    return result;
  }

  CellValue folded(CellValue sum, const CellValue& term) const {
    if (!reduces(call_.collective))
      self_.fail("folds values, though {} does not", call_.collective);
    if (term.value.origin != sum.value.origin) {
      self_.fail("folds {} with {}: they come from {} and {}",
                 name_of({PortKind::input, sum.value.origin}),
                 name_of({PortKind::input, term.value.origin}), all_.reader_of(sum),
                 all_.reader_of(term));
    }
    if (sum.value.finished || term.value.finished)
      self_.fail("folds a value that was already finished");
    sum.value.fold_in(term.value);
    sum.whole = least(sum.whole, term.whole);
    return sum;
  }

  std::string name_of(Spot spot) const {
    const Loop& loop = at_.loop();
    const std::string_view block = all_.shared_.wording.block;
    if (spot.buffer == PortKind::scratch)
      return fmt::format("scratch {} {}", block,
                         (spot.offset - Bytes{loop.scratch}) / loop.pitch());
    return fmt::format("{} {} {}", spot.buffer == PortKind::input ? "input" : "output", block,
                       block_at(loop, spot.offset));
  }

  Bytes size_of_buffer(PortKind buffer) const {
    const auto ranks = static_cast<int>(all_.shared_.plans.size());
    return (buffer == PortKind::input ? input_bytes : output_bytes)(call_, ranks, rank_);
  }

  Address address_of(Spot spot) const {
    if (spot.buffer == PortKind::scratch) return {rank_, 0, spot.buffer, spot.offset};
    const Loop& loop = at_.loop();
    const Bytes end = least(spot.offset + (loop.end - at_.position()), loop.extent);
    if (end > size_of_buffer(spot.buffer)) self_.fail("there is no {}", name_of(spot));
    if (!overlay_) return {rank_, self_.call(), spot.buffer, spot.offset};
    return {rank_, self_.call(), PortKind::output,
            spot.offset + (spot.buffer == PortKind::input ? overlay_->input : overlay_->output)};
  }

  /// What a cell holds before any write, if it holds anything.
  std::optional<Value> first_value(Spot spot, const Address& address) const {
    if (spot.buffer == PortKind::input) return Value::of_input(rank_, self_.call(), spot.offset);
    if (spot.buffer == PortKind::scratch || call_.in_place != InPlace::yes || !overlay_ ||
        address.offset < overlay_->input ||
        address.offset - overlay_->input >= size_of_buffer(PortKind::input)) {
      return std::nullopt;
    }
    return Value::of_input(rank_, self_.call(), address.offset - overlay_->input);
  }

  CellValue read(Spot spot) {
    const Address address = address_of(spot);
    Cell& cell = all_.cells_[address];
    require_after(cell.write, "reads", spot, "writes");
    cell.reads.push_back(visit_);
    if (cell.loop == nullptr) {
      if (const std::optional<Value> value = first_value(spot, address))
        return {*value, kNoExtent, visit_.thread_block, instruction_number()};
      self_.fail("reads {}, which no step is sure to have written", name_of(spot));
    }
    if (spot.buffer == PortKind::input &&
        (call_.in_place != InPlace::yes || call_.op >= Operator::avg))
      self_.fail("in place, it reads {} after that has been overwritten", name_of(spot));
    return cell.content;
  }

  void write(Spot spot, const CellValue& content) {
    if (spot.buffer == PortKind::input && (call_.in_place != InPlace::yes || !overlay_))
      self_.fail("writes {}, though the call may be out of place", name_of(spot));
    Cell& cell = all_.cells_[address_of(spot)];
    require_after(cell.write, "writes", spot, "writes");
    for (const Visit& earlier : cell.reads) require_after(earlier, "writes", spot, "reads");
    cell.reads.clear();
    cell.content = content;
    cell.write = visit_;
    cell.loop = &at_.loop();
    cell.opens_window = at_.position() == at_.loop().begin;
  }

  void require_after(const Visit& earlier, const char* does, Spot spot, const char* did) const {
    if (earlier.thread_block < 0) return;
    const bool same_step =
        earlier.thread_block == visit_.thread_block && earlier.step == visit_.step;
    if (same_step ? earlier.part == visit_.part : earlier.step <= clock_[earlier.thread_block])
      return;
    self_.fail("a race: it {} {} and does not wait for {}, which {} it", does, name_of(spot),
               all_.thread_blocks_[earlier.thread_block].name_of(*earlier.instruction), did);
  }

  WideSteps& all_;
  SymbolicThreadBlock& self_;
  const Cursor& at_;
  Rank rank_;
  const Call& call_;
  std::optional<Overlay> overlay_;
  VectorClock& clock_;
  Visit visit_;
};

WideSteps::WideSteps(SharedState& shared, std::span<SymbolicThreadBlock> thread_blocks)
    : shared_(shared), thread_blocks_(thread_blocks) {
  if (thread_blocks.size() > kMaxWideThreadBlocks) {
    throw BadInput("{} thread blocks with scratch are joined, and the verifier takes at most {}",
                   thread_blocks.size(), kMaxWideThreadBlocks);
  }
  clocks_.assign(thread_blocks.size(), VectorClock(thread_blocks.size()));
}

void WideSteps::run_step(int number) {
  ++shared_.steps;
  Step(*this, number).run();
  if (cells_.size() <= kMaxCells) return;
  throw BadInput(
      "the proof needs over {} million slices in memory: leave out --exact, or make the "
      "job smaller",
      kMaxCells / 1'000'000);
}

void WideSteps::finish() {
  // In the order of the steps, so that the fault named is the same on every host.
  std::vector<std::pair<const Address*, const Cell*>> written;
  for (const auto& [address, cell] : cells_) {
    if (cell.loop != nullptr && address.buffer == PortKind::output)
      written.emplace_back(&address, &cell);
  }
  std::ranges::sort(written, {}, [](const auto& entry) {
    return std::tuple(entry.second->write.thread_block, entry.second->write.step,
                      entry.second->write.part);
  });
  for (const auto& [address, cell] : written) check_output(*address, *cell);
}

std::string WideSteps::reader_of(const CellValue& content) const {
  const SymbolicThreadBlock& reader = thread_blocks_[content.reader];
  return reader.name_of(shared_.plans[index(reader.id().rank)].instructions[content.read_by]);
}

void WideSteps::check_output(const Address& address, const Cell& cell) {
  const Loop& loop = *cell.loop;
  const Call& call = shared_.groups[index(address.rank)][address.call];
  const Bytes start = possible_overlay(call, address.rank).value_or(Overlay{}).output;
  const Bytes offset = address.offset - start;
  OutputRange* region = address.offset < start
                            ? nullptr
                            : shared_.outputs.region_at(address.rank, address.call, offset);
  // It lies past the end of a short block, or in the rest of an in-place reduce-scatter's input.
  if (region == nullptr) return;

  const SymbolicThreadBlock& writer = thread_blocks_[cell.write.thread_block];
  const auto refuse = [&](const std::string& fault) {
    throw Failure("{}: it leaves output {} {} {}", writer.name_of(*cell.write.instruction),
                  shared_.wording.block, block_at(loop, offset), fault);
  };
  const Value& value = cell.content.value;
  const Value& expected = region->value;
  const Bytes origin = expected.origin + (offset - region->begin);
  if (value.contributions != expected.contributions)
    refuse(fmt::format("with {} contributions instead of {}", value.contributions,
                       expected.contributions));
  if (value.contributors != expected.contributors) refuse("with data from the wrong ranks");
  if (value.origin != origin) {
    refuse(fmt::format("with data from input {} {} instead of {}: it comes from {}",
                       shared_.wording.block, block_at(loop, value.origin), block_at(loop, origin),
                       reader_of(cell.content)));
  }
  if (call.op == Operator::avg && value.finished != expected.finished) refuse("never finished");
  if (loop.extent != kNoExtent && cell.content.whole < loop.extent - offset) refuse("cut short");
  if (!cell.opens_window) return;
  shared_.accesses.add_write(address.rank, {offset, offset + (loop.end - loop.begin), loop.extent,
                                            region, 0, writer.id(), address.call});
}

}  // namespace lockstep::verification
