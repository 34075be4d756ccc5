#include "model/plan/lowering.hpp"

#include <algorithm>
#include <utility>

#include "base/hash.hpp"
#include "model/plan/cursor.hpp"

namespace lockstep {
namespace {

using Steps = std::uint32_t;

/// Offsets have 32 bits, and the kernels keep the highest ones to mean "nothing".
constexpr Bytes kLargestShortBuffer = 1_GiB;

constexpr std::array<Steps, 8> kFifoForms{
    ShortShape::kPushesOwn | ShortShape::kFolds,
    ShortShape::kPushesEach | ShortShape::kFolds | ShortShape::kShares | ShortShape::kGathers,
    ShortShape::kPushesEach | ShortShape::kFolds,
    ShortShape::kPushesOwn | ShortShape::kCopiesOwn | ShortShape::kGathers,
    ShortShape::kPushesEach | ShortShape::kCopiesOwn | ShortShape::kGathers,
    ShortShape::kPushesOwn | ShortShape::kCopiesOwn,
    ShortShape::kPushesOwn,
    ShortShape::kGathers};
constexpr std::array<Steps, 4> kWindowForms{ShortShape::kFolds | ShortShape::kShares,
                                            ShortShape::kFolds, ShortShape::kPushesOwn,
                                            ShortShape::kPushesEach};

/// A FIFO, or a place in a buffer.
using PlaceHash = std::uint64_t;

PlaceHash fifo_place(Rank peer, int channel, Protocol protocol) {
  return hash_of(PortKind::fifo, peer, channel, protocol);
}
PlaceHash buffer_place(PortKind kind, Rank owner, Bytes offset) {
  return hash_of(kind, owner, offset.count);
}

/// Sums up what a thread block does, whatever the order of the moves and sinks within a step.
class StepDigest {
 public:
  void add_move(const std::vector<PlaceHash>& sources, const std::vector<PlaceHash>& sinks,
                Bytes bytes, bool finishes) {
    // The order of a fold matters, but not that of two terms, or of waits.
    const bool commutes = sources.size() == 2 || sinks.empty();
    std::uint64_t folded = 0;
    for (const PlaceHash source : sources)
      folded = commutes ? folded + source : hash_of(folded, source);
    if (sinks.empty()) sum_ += hash_of(step_, folded);
    for (const PlaceHash sink : sinks) sum_ += hash_of(step_, folded, sink, bytes.count, finishes);
  }
  void end_step() { ++step_; }

  friend bool operator==(const StepDigest&, const StepDigest&) = default;

 private:
  std::uint64_t sum_ = 0;
  int step_ = 0;
};

/// Empty for a thread block with more steps than any shape has.
std::optional<StepDigest> digest_of_plan(const Program& program, int thread_block,
                                         std::uint32_t call) {
  constexpr int kMostSteps = 5;
  StepDigest digest;
  int steps = 0;
  for (Cursor at(program, thread_block); !at.done(); at.advance(), digest.end_step()) {
    if (++steps > kMostSteps || at.loop().call != call || at.loop().on_engines) return std::nullopt;
    const Instruction& instruction = at.instruction();
    for (int move = 0; move < instruction.moves; ++move) {
      const Piece piece = at.piece(move);
      std::vector<PlaceHash> sources;
      std::vector<PlaceHash> sinks;
      for (int i = 0; i < instruction.ports_per_move(); ++i) {
        const Port& port = at.port(move * instruction.ports_per_move() + i);
        (i < instruction.sources ? sources : sinks)
            .push_back(
                port.kind == PortKind::fifo
                    ? fifo_place(port.peer, port.channel, at.loop().protocol)
                    : buffer_place(port.kind, port.peer,
                                   port.kind == PortKind::input ? piece.input : piece.output));
      }
      digest.add_move(sources, sinks, piece.bytes, instruction.finishes);
    }
  }
  return digest;
}

/// The steps that one thread block of a short kernel takes: short_shape.hpp, spelled out.
class ShapeSteps {
 public:
  ShapeSteps(const ShortShape& shape, int thread_block, int first_channel, Protocol protocol,
             Rank self, int ranks)
      : shape_(shape),
        window_(shape.window_of(thread_block - shape.first_thread_block)),
        channel_(first_channel + thread_block - static_cast<int>(shape.first_thread_block)),
        protocol_(protocol),
        self_(self),
        ranks_(ranks) {}

  StepDigest through_fifos() {
    if (shape_.has(ShortShape::kPushesOwn | ShortShape::kPushesEach)) {
      for (const Rank peer : among(shape_.sends_to)) {
        const Rank block = shape_.has(ShortShape::kPushesEach) ? peer : self_;
        move({input(self_, block)}, {fifo(peer)}, block);
      }
      if (shape_.has(ShortShape::kCopiesOwn))
        move({input(self_, self_)}, {output(self_, self_)}, self_);
      digest_.end_step();
    }
    if (shape_.has(ShortShape::kFolds)) {
      std::vector<PlaceHash> sources;
      for (const Rank rank : among(~0U))
        sources.push_back(rank == self_ ? input(self_, self_) : fifo(rank));
      std::vector<PlaceHash> sinks = fifos(shape_.has(ShortShape::kShares) ? shape_.sends_to : 0);
      sinks.push_back(output(self_, self_));
      move(sources, sinks, self_, true);
      digest_.end_step();
    }
    if (shape_.has(ShortShape::kGathers)) {
      for (const Rank peer : among(shape_.receives_from))
        move({fifo(peer)}, {output(self_, peer)}, peer);
      digest_.end_step();
    }
    return digest_;
  }

  StepDigest in_windows() {
    meet();
    const bool folds = shape_.has(ShortShape::kFolds);
    std::vector<PlaceHash> sources;
    for (const Rank rank : among(folds ? ~0U : 1U << index(self_)))
      sources.push_back(input(rank, self_));
    for (const Rank rank :
         among(folds && !shape_.has(ShortShape::kShares) ? 1U << index(self_) : ~0U)) {
      const Rank block = shape_.has(ShortShape::kPushesEach) ? rank : self_;
      if (!folds) sources = {input(self_, block)};
      move(sources, {output(rank, block)}, block, folds);
    }
    digest_.end_step();
    meet();
    return digest_;
  }

 private:
  std::vector<Rank> among(std::uint32_t bits) const {
    std::vector<Rank> ranks;
    for (int rank = 0; rank < ranks_; ++rank) {
      if ((bits >> rank & 1U) != 0) ranks.push_back(Rank{rank});
    }
    return ranks;
  }
  ShortShape::Piece piece(Rank block) const { return shape_.piece_of(window_, index(block)); }
  PlaceHash fifo(Rank peer) const { return fifo_place(peer, channel_, protocol_); }
  std::vector<PlaceHash> fifos(std::uint32_t bits) const {
    std::vector<PlaceHash> all;
    for (const Rank peer : among(bits)) all.push_back(fifo(peer));
    return all;
  }
  PlaceHash input(Rank owner, Rank block) const {
    return buffer_place(PortKind::input, owner, Bytes{shape_.input_base + piece(block).input});
  }
  PlaceHash output(Rank owner, Rank block) const {
    return buffer_place(PortKind::output, owner, Bytes{shape_.output_base + piece(block).output});
  }
  void move(const std::vector<PlaceHash>& sources, const std::vector<PlaceHash>& sinks, Rank block,
            bool finishes = false) {
    digest_.add_move(sources, sinks, Bytes{piece(block).bytes}, finishes);
  }
  void meet() {
    digest_.add_move({}, fifos(shape_.sends_to), 0_B, false);
    digest_.end_step();
    digest_.add_move(fifos(shape_.receives_from), {}, 0_B, false);
    digest_.end_step();
  }

  const ShortShape& shape_;
  ShortShape::Window window_;
  int channel_;
  Protocol protocol_;
  Rank self_;
  int ranks_;
  StepDigest digest_;
};

class Lowering {
 public:
  Lowering(const Plan& plan, std::span<const Rank> order_table, int ranks)
      : plan_(plan),
        program_{plan.thread_blocks.data(), plan.loops.data(), plan.instructions.data(),
                 plan.walks.data(),         plan.ports.data(), order_table.data()},
        uses_(fifo_uses(plan)),
        ranks_(ranks),
        in_windows_(plan.thread_blocks.front().loops > 1) {}

  ShortPlan plan_of(const ShortShape& first, const ShortShape& rest) const {
    const auto channel = [&](const ShortShape& shape) -> int {
      return std::ranges::find(uses_, static_cast<int>(shape.first_thread_block),
                               &FifoUse::thread_block)
          ->fifo.channel;
    };
    return {protocol(), in_windows_, {first, rest}, {channel(first), channel(rest)}};
  }

  /// Of the thread blocks from `first` to just before `last`.
  std::optional<ShortShape> shape_of(int first, int last) const {
    const auto use = std::ranges::find(uses_, first, &FifoUse::thread_block);
    std::optional<ShortShape> shape = windows_of(first, last);
    if (!shape || use == uses_.end()) return std::nullopt;
    for (const FifoUse& each : uses_) {
      if (each.thread_block != first) continue;
      if (each.fifo.sender == each.fifo.receiver) return std::nullopt;
      (each.sends ? shape->sends_to : shape->receives_from) |=
          1U << index(each.sends ? each.fifo.receiver : each.fifo.sender);
    }
    const auto matches = [&](int thread_block) {
      ShapeSteps steps(*shape, thread_block, use->fifo.channel, protocol(), plan_.rank, ranks_);
      return digest_of_plan(program_, thread_block, shape->call) ==
             (in_windows_ ? steps.in_windows() : steps.through_fifos());
    };
    for (const Steps form : in_windows_ ? std::span<const Steps>(kWindowForms) : kFifoForms) {
      shape->steps = form;
      int matched = first;
      while (matched < last && matches(matched)) ++matched;
      if (matched == last) return shape;
    }
    return std::nullopt;
  }

 private:
  Protocol protocol() const { return plan_.loops.front().protocol; }

  /// The loop that moves a thread block's data. In windows, a meeting comes before it.
  const Loop& data_loop(int thread_block) const {
    const std::span<const Loop> loops = plan_.loops_of(plan_.thread_blocks[thread_block]);
    return loops[loops.size() / 2];
  }

  /// A guess, which the comparison of the steps confirms or not.
  std::optional<ShortShape> windows_of(int first, int last) const {
    const Loop& loop = data_loop(first);
    const Bytes end = data_loop(last - 1).end - loop.begin;
    if (std::max(loop.input.stride, loop.output.stride) * ranks_ + end > kLargestShortBuffer ||
        end > kLargestShortBuffer) {
      return std::nullopt;
    }
    const auto narrow = [](Bytes bytes) {
      return static_cast<std::uint32_t>(least(bytes, kLargestShortBuffer).count);
    };
    const auto window = [&](int thread_block) {
      return narrow(data_loop(thread_block).end - data_loop(thread_block).begin);
    };
    int narrower = first;
    while (narrower < last && window(narrower) == window(first)) ++narrower;
    const Bytes output_base = loop.output.base + loop.begin;
    return ShortShape{.input_base = (loop.input.base + loop.begin).count,
                      .output_base = output_base.count,
                      .call = loop.call,
                      .first_thread_block = static_cast<std::uint32_t>(first),
                      .window = window(first),
                      .wide_windows = static_cast<std::uint32_t>(narrower - first),
                      .narrower_by = narrower < last ? window(first) - window(narrower) : 0,
                      .end = narrow(end),
                      .input_stride = narrow(loop.input.stride),
                      .output_stride = narrow(loop.output.stride),
                      .extent = narrow(loop.extent - least(output_base, loop.extent))};
  }

  const Plan& plan_;
  Program program_;
  std::vector<FifoUse> uses_;
  int ranks_;
  bool in_windows_;
};

}  // namespace

std::optional<ShortPlan> lower(const Plan& plan, std::span<const Rank> order_table, int ranks) {
  const auto thread_blocks = static_cast<int>(plan.thread_blocks.size());
  if (thread_blocks == 0 || ranks > kShortRanks || plan.calls.size() > 2) return std::nullopt;
  if (std::ranges::any_of(plan.loops, &Loop::wide)) return std::nullopt;
  const Lowering lowering(plan, order_table, ranks);
  if (const auto whole = lowering.shape_of(0, thread_blocks))
    return lowering.plan_of(*whole, *whole);
  if (thread_blocks == 1) return std::nullopt;
  const auto first = lowering.shape_of(0, 1);
  const auto rest = first ? lowering.shape_of(1, thread_blocks) : std::nullopt;
  if (!rest) return std::nullopt;
  return lowering.plan_of(*first, *rest);
}

}  // namespace lockstep
