// Doubling: all-gather and reduce-scatter in a logarithmic number of rounds along each rail, and
// the all-reduce that is one after the other (Bruck et al., 1997; Rabenseifner, 2004).
//
// A rank keeps its rail's blocks in scratch, counted back from its own: block c is that of the rank
// c nodes behind it. In a *gathering* round it holds the first d. It sends them to the ranks d, 2d
// and 3d nodes ahead, and puts what the ranks that far behind send it after them. So its holding is
// always one run of blocks, which is one move, for any number of nodes. The *halving* rounds are
// the same backwards: it sends away all but the first d blocks, and folds what it is sent into
// those.
//
// Inside a node each rail's blocks go straight to every mate, or come straight from it. They do not
// lie together in the caller's buffers, so they are *packed* into scratch and *unpacked* from it, a
// block to a move. *Helpers* are the thread blocks that do so for the mates' rails.
#include <fmt/core.h>

#include <algorithm>

#include "model/algorithms/rails.hpp"

namespace lockstep {
namespace {

constexpr int kCopiesInAStep = kMaxPorts / 2;

/// What a helper sends a mate and what it is sent take different copies of the FIFO.
constexpr int kGatheredCopy = 1;
constexpr int kMostDoublingChannels = kMaxChannels / 2;

/// As many as unpack the mates' rails in two steps, if there are thread blocks for them.
int helpers_for(const Task& task, const Rails& rails) {
  const int mates = rails.count() - 1;
  const int wanted = (mates * rails.nodes() + 2 * kCopiesInAStep - 1) / (2 * kCopiesInAStep);
  const int spare = task.topology.thread_block_budget() / std::max(task.choice.channels, 1) - 1;
  return std::min({wanted, mates, std::max(spare, 1)});
}

/// A slot holds a slice of each block of a move. If it is too small for a whole rail, runs go in
/// parts. A round sends at most half a rail before it receives, and those parts fit one FIFO.
int widest_run(const Task& task, const Rails& rails) {
  constexpr int kParts = 2 * kFifoSlots;
  const int nodes = rails.nodes();
  const bool fits =
      widest_slice(task.topology.capabilities(), task.choice.protocol, nodes, 1) > 0_B;
  return fits ? nodes : (nodes + kParts - 1) / kParts;
}

class Doubling {
 public:
  Doubling(const Channel& channel, PlanBuilder& builder)
      : channel_(channel),
        builder_(builder),
        rails_(channel.topology, channel.rank),
        nodes_(rails_.nodes()),
        radix_(radix_for(nodes_)),
        widest_(widest_run(channel, rails_)),
        reducing_(reduces(channel.call.collective)),
        gathering_(channel.call.collective != Collective::reducescatter) {}

  void emit() {
    emit_rail();
    const std::vector<int> others = rails_.others();
    const int helpers = helpers_for(channel_, rails_);
    for (int helper = 0; helper < helpers; ++helper) {
      std::vector<int> own;
      for (std::size_t i = helper; i < others.size(); i += helpers) own.push_back(others[i]);
      emit_helper(own);
    }
  }

 private:
  /// Scratch has this rank's rail first, and then the others.
  Port scratch(int rail, int block = 0) const {
    return channel_.scratch((rail - rails_.local() + rails_.count()) % rails_.count() * nodes_ +
                            block);
  }
  Port held(int block = 0) const { return channel_.scratch(block); }
  Port along_rail(int distance) const { return channel_.fifo(rails_.ahead(distance)); }
  Port mate(int rail, int copy = 0) const {
    return channel_.fifo(rails_.at(rail, rails_.node()), copy);
  }
  Ports mates(int copy) const {
    Ports fifos;
    for (const int rail : rails_.others()) fifos.push_back(mate(rail, copy));
    return fifos;
  }

  /// How far away the peers are in the round in which a rank holds `holding` blocks.
  std::vector<int> distances(int holding) const {
    std::vector<int> all;
    for (int far = holding; far < std::min(holding * radix_, nodes_); far += holding)
      all.push_back(far);
    return all;
  }
  Walk run_to(int distance, int holding) const {
    return run_of(std::min(holding, nodes_ - distance));
  }

  /// Moves of runs of blocks, the longest first.
  void add_runs(std::vector<Move> moves, MoveOptions options = {}) {
    while (!moves.empty() && moves.front().block.width > widest_) {
      std::vector<Move> parts = moves;
      for (Move& part : parts) part.block.width = std::min(part.block.width, widest_);
      builder_.add(parts, options);
      std::erase_if(moves, [&](const Move& move) { return move.block.width <= widest_; });
      for (Move& move : moves) {
        move.block.width -= widest_;
        for (Ports* ports : {&move.from, &move.to}) {
          for (Port& port : *ports)
            port.block += port.kind == PortKind::scratch ? static_cast<int>(widest_) : 0;
        }
      }
    }
    builder_.add(moves, options);
  }

  void emit_rail() {
    channel_.begin_thread_block(builder_);
    Ports own_block{channel_.input()};
    if (reducing_) {
      copy_rails({rails_.local()}, /*packing=*/true);
      if (rails_.count() > 1) add_runs({Move{Ports{held()} + mates(0), {held()}, run_of(nodes_)}});
      own_block = halve();
    }
    if (!gathering_) return builder_.add({own_block, {channel_.output()}}, {.finishes = true});
    gather(own_block);
    if (rails_.count() > 1) add_runs({Move{{held()}, mates(kGatheredCopy), run_of(nodes_)}});
    copy_rails({rails_.local()}, /*packing=*/false);
  }

  /// Returns the sources of the last fold, which the caller joins to what comes next.
  Ports halve() {
    int holding = 1;
    while (holding * radix_ < nodes_) holding *= radix_;
    for (;; holding /= radix_) {
      std::vector<Move> sends;
      Ports sources{held()};
      std::vector<Move> short_fold;
      for (const int distance : distances(holding)) {
        const Walk run = run_to(distance, holding);
        sends.push_back({{held(distance)}, {along_rail(-distance)}, run});
        if (distance + holding <= nodes_) {
          sources.push_back(along_rail(distance));
        } else {
          short_fold.push_back({{held(), along_rail(distance)}, {held()}, run});
        }
      }
      add_runs(std::move(sends));
      if (holding == 1) return sources;
      if (sources.size() > 1) add_runs({Move{sources, {held()}, run_of(holding)}});
      add_runs(std::move(short_fold));
    }
  }

  void gather(const Ports& own_block) {
    for (int holding = 1; holding < nodes_; holding *= radix_) {
      Ports ahead;
      std::vector<Move> sends;
      std::vector<Move> receives;
      for (const int distance : distances(holding)) {
        const Walk run = run_to(distance, holding);
        ahead.push_back(along_rail(distance));
        sends.push_back({{held()}, {along_rail(distance)}, run});
        receives.push_back({{along_rail(-distance)}, {held(distance)}, run});
      }
      if (holding == 1) sends = {{own_block, Ports{held()} + ahead}};
      add_runs(std::move(sends), {.finishes = reducing_ && holding == 1});
      add_runs(std::move(receives));
    }
  }

  void emit_helper(const std::vector<int>& rails) {
    std::vector<Move> sends;
    std::vector<Move> receives;
    for (const int rail : rails) {
      sends.push_back({{scratch(rail)}, {mate(rail)}, run_of(nodes_)});
      receives.push_back({{mate(rail, kGatheredCopy)}, {scratch(rail)}, run_of(nodes_)});
    }
    channel_.begin_thread_block(builder_);
    if (reducing_) {
      copy_rails(rails, /*packing=*/true);
      add_runs(std::move(sends));
    }
    if (gathering_) {
      add_runs(std::move(receives));
      copy_rails(rails, /*packing=*/false);
    }
  }

  /// Each rail is cut into equal stretches, which the moves of one instruction walk side by side.
  /// One more step takes the blocks that are left over.
  void copy_rails(const std::vector<int>& rails, bool packing) {
    const int stretches = std::clamp(kCopiesInAStep / static_cast<int>(rails.size()), 1, nodes_);
    const int length = nodes_ / stretches;
    std::vector<Move> walking;
    std::vector<Move> left_over;
    for (const int rail : rails) {
      for (int block = 0; block < nodes_;) {
        const Walk walk = blocks_back_from(rails_.order(rail), rails_.node() - block);
        const Ports kept{scratch(rail, block)};
        const bool walks = block < stretches * length;
        (walks ? walking : left_over)
            .push_back(packing ? Move{{channel_.input()}, kept, walk}
                               : Move{kept, {channel_.output()}, walk});
        block += walks ? length : 1;
      }
    }
    builder_.add(walking, {.repeat = length});
    builder_.add(left_over);
  }

  const Channel& channel_;
  PlanBuilder& builder_;
  Rails rails_;
  int nodes_;
  int radix_;
  std::uint32_t widest_;
  bool reducing_;
  bool gathering_;
};

bool doubling_supports(Collective c) {
  return c == Collective::allreduce || c == Collective::allgather || c == Collective::reducescatter;
}

std::optional<std::string> doubling_obstacle(const Task& task) {
  if (task.choice.channels <= kMostDoublingChannels) return std::nullopt;
  return fmt::format("takes at most {} channels", kMostDoublingChannels);
}

Division divide_for_doubling(const Task& task) {
  const Rails rails(task.topology, Rank{0});
  return {.thread_blocks_per_channel = 1 + helpers_for(task, rails),
          .useful_channels = std::max(task.topology.capabilities().channels / 4, 1),
          .blocks_per_grain = static_cast<double>(rails.nodes()) / kMaxRadix,
          .scratch_blocks = task.topology.ranks(),
          .widest_move = widest_run(task, rails)};
}

void emit_doubling(const Channel& channel, PlanBuilder& builder) {
  Doubling(channel, builder).emit();
}

}  // namespace

const AlgorithmDefinition kDoubling{
    doubling_supports, doubling_obstacle, divide_for_doubling, emit_doubling, {}, keeps_to_rails};

}  // namespace lockstep
