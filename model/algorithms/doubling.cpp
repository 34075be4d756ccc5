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
//
// A guest has only helpers. Its block travels just after that of its rail's rank, so the runs of a
// round are as many nodes long everywhere, but not as many blocks.
#include <fmt/core.h>

#include <algorithm>

#include "model/algorithms/rails.hpp"

namespace lockstep {
namespace {

constexpr int kCopiesInAStep = kMaxPorts / 2;

/// One rail would take every block through one rank of each node.
constexpr int kFewestRails = 2;

/// What a helper sends a mate and what it is sent take different copies of the FIFO.
constexpr int kGatheredCopy = 1;
constexpr int kMostDoublingChannels = kMaxChannels / 2;

/// As many as unpack the mates' rails in two steps, if there are thread blocks for them.
int helpers_for(const Task& task, const Rails& rails) {
  const int mates = rails.most_per_node() == 1 ? rails.count() - 1 : rails.count();
  const int blocks = mates * rails.order(0).length;
  const int wanted = (blocks + 2 * kCopiesInAStep - 1) / (2 * kCopiesInAStep);
  const int spare = task.topology.thread_block_budget() / std::max(task.choice.channels, 1) - 1;
  return std::min({wanted, mates, std::max(spare, 1)});
}

/// A slot holds a slice of each block of a move. If it is too small for a whole rail, runs go in
/// parts. A round sends at most half a rail before it receives, and those parts fit one FIFO.
int widest_run(const Task& task, const Rails& rails) {
  constexpr int kParts = 2 * kFifoSlots;
  const int longest = rails.order(0).length;
  const bool fits =
      widest_slice(task.topology.capabilities(), task.choice.protocol, longest, 1) > 0_B;
  return fits ? longest : (rails.nodes() * rails.most_per_node() + kParts - 1) / kParts;
}

class Doubling {
 public:
  Doubling(const Channel& channel, PlanBuilder& builder)
      : channel_(channel),
        builder_(builder),
        rails_(channel.topology, channel.rank, kFewestRails),
        nodes_(rails_.nodes()),
        radix_(radix_for(nodes_)),
        widest_(widest_run(channel, rails_)),
        reducing_(reduces(channel.call.collective)),
        gathering_(channel.call.collective != Collective::reducescatter) {}

  void emit() {
    if (!rails_.is_guest()) emit_rail();
    const std::vector<int> others = rails_.others();
    const int helpers = std::min(helpers_for(channel_, rails_), static_cast<int>(others.size()));
    for (int helper = 0; helper < helpers; ++helper) {
      std::vector<int> own;
      for (std::size_t i = helper; i < others.size(); i += helpers) own.push_back(others[i]);
      emit_helper(own);
    }
  }

 private:
  /// Scratch has this rank's rail first, and then the others.
  Port scratch(int rail, int block = 0) const {
    const int ranks = channel_.topology.ranks();
    const auto start_of = [&](int each) { return static_cast<int>(rails_.order(each).first); };
    return channel_.scratch((start_of(rail) - start_of(rails_.own()) + ranks) % ranks + block);
  }
  Port held(int block = 0) const { return channel_.scratch(block); }
  Port along_rail(int distance) const { return channel_.fifo(rails_.ahead(distance)); }
  Port mate(int rail, int copy = 0) const {
    return channel_.fifo(rails_.at(rail, rails_.node()), copy);
  }
  Ports mates(int copy) const {
    Ports fifos;
    for (const Rank rank : rails_.mates()) fifos.push_back(channel_.fifo(rank, copy));
    return fifos;
  }
  /// To or from the guest whose block comes `after` this rank's.
  Port guest(int after) const {
    const int own = rails_.own();
    const int position = rails_.position(own, rails_.node()) - after;
    return channel_.fifo(channel_.topology.at(rails_.order(own), position));
  }

  Walk whole(int rail) const { return run_of(rails_.order(rail).length); }
  /// The blocks of this node and of those behind it, `nodes` in all.
  int blocks_of(int nodes) const {
    const int own = rails_.own();
    const int length = rails_.order(own).length;
    if (nodes == nodes_) return length;
    const int node = rails_.node();
    return (rails_.position(own, node) - rails_.position(own, node - nodes) + length) % length;
  }

  /// How far away the peers are in the round in which a rank holds `holding` blocks.
  std::vector<int> distances(int holding) const {
    std::vector<int> all;
    for (int far = holding; far < std::min(holding * radix_, nodes_); far += holding)
      all.push_back(far);
    return all;
  }
  /// What goes between this rank and a peer: the first blocks that it holds, with the peer ahead,
  /// or those from the peer's on, with the one behind.
  Walk run_ahead(int distance, int holding) const {
    return run_of(blocks_of(std::min(holding, nodes_ - distance)));
  }
  Walk run_behind(int distance, int holding) const {
    return run_of(blocks_of(std::min(distance + holding, nodes_)) - blocks_of(distance));
  }

  void add_runs(std::vector<Move> runs, MoveOptions options = {}) {
    std::vector<Move> moves = widest_first(std::move(runs));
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
    const int own = rails_.own();
    const bool has_mates = !rails_.mates().empty();
    Ports own_blocks{channel_.input()};
    if (reducing_) {
      copy_rails({own}, /*packing=*/true);
      if (has_mates) add_runs({Move{Ports{held()} + mates(0), {held()}, whole(own)}});
      own_blocks = halve();
    } else if (blocks_of(1) > 1) {
      own_blocks = take_in_guests();
    }
    if (!gathering_) return hand_out(own_blocks);
    gather(own_blocks);
    if (has_mates) add_runs({Move{{held()}, mates(kGatheredCopy), whole(own)}});
    copy_rails({own}, /*packing=*/false);
  }

  Ports take_in_guests() {
    std::vector<Move> moves{{{channel_.input()}, {held()}}};
    for (int after = 1; after < blocks_of(1); ++after)
      moves.push_back({{guest(after)}, {held(after)}});
    builder_.add(moves);
    return {held()};
  }

  void hand_out(const Ports& last_fold) {
    if (blocks_of(1) == 1)
      return builder_.add({last_fold, {channel_.output()}}, {.finishes = true});
    add_runs({Move{last_fold, {held()}, run_of(blocks_of(1))}}, {.finishes = true});
    std::vector<Move> moves{{{held()}, {channel_.output()}}};
    for (int after = 1; after < blocks_of(1); ++after)
      moves.push_back({{held(after)}, {guest(after)}});
    builder_.add(moves);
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
        sends.push_back(
            {{held(blocks_of(distance))}, {along_rail(-distance)}, run_behind(distance, holding)});
        if (distance + holding <= nodes_) {
          sources.push_back(along_rail(distance));
        } else {
          short_fold.push_back(
              {{held(), along_rail(distance)}, {held()}, run_ahead(distance, holding)});
        }
      }
      add_runs(std::move(sends));
      if (holding == 1) return sources;
      if (sources.size() > 1) add_runs({Move{sources, {held()}, run_of(blocks_of(holding))}});
      add_runs(std::move(short_fold));
    }
  }

  void gather(const Ports& own_blocks) {
    for (int holding = 1; holding < nodes_; holding *= radix_) {
      Ports ahead;
      std::vector<Move> sends;
      std::vector<Move> receives;
      for (const int distance : distances(holding)) {
        ahead.push_back(along_rail(distance));
        sends.push_back({{held()}, {along_rail(distance)}, run_ahead(distance, holding)});
        receives.push_back(
            {{along_rail(-distance)}, {held(blocks_of(distance))}, run_behind(distance, holding)});
      }
      if (holding == 1) sends = {{own_blocks, Ports{held()} + ahead, run_of(blocks_of(1))}};
      add_runs(std::move(sends), {.finishes = reducing_ && holding == 1});
      add_runs(std::move(receives));
    }
  }

  void emit_helper(const std::vector<int>& rails) {
    std::vector<Move> sends;
    std::vector<Move> receives;
    for (const int rail : rails) {
      sends.push_back({{scratch(rail)}, {mate(rail)}, whole(rail)});
      receives.push_back({{mate(rail, kGatheredCopy)}, {scratch(rail)}, whole(rail)});
    }
    // An all-gather starts with a guest's own block, and a reduce-scatter ends with it.
    const bool for_guest = rails.back() == rails_.own();
    channel_.begin_thread_block(builder_);
    if (reducing_) {
      copy_rails(rails, /*packing=*/true);
      add_runs(std::move(sends));
    } else if (for_guest) {
      builder_.add({{channel_.input()}, {mate(rails_.own())}});
    }
    if (gathering_) {
      add_runs(std::move(receives));
      copy_rails(rails, /*packing=*/false);
    } else if (for_guest) {
      builder_.add({{mate(rails_.own())}, {channel_.output()}});
    }
  }

  /// Each rail is cut into equal stretches, which the moves of one instruction walk side by side.
  /// Further steps take the blocks that are left over.
  void copy_rails(const std::vector<int>& rails, bool packing) {
    const auto length_of = [&](int rail) { return rails_.order(rail).length; };
    const int shortest = length_of(std::ranges::min(rails, {}, length_of));
    const int stretches = std::clamp(kCopiesInAStep / static_cast<int>(rails.size()), 1, shortest);
    const int length = shortest / stretches;
    std::vector<Move> walking;
    std::vector<Move> left_over;
    for (const int rail : rails) {
      const int position = rails_.position(rail, rails_.node());
      for (int block = 0; block < length_of(rail);) {
        const Walk walk = blocks_back_from(rails_.order(rail), position - block);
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
  const Rails rails(task.topology, Rank{0}, kFewestRails);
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
