// Butterfly: the all-reduce by recursive doubling, which has half the rounds of halving and then
// doubling, but sends all of a rail's share in each.
//
// The buffer is cut into a block for each rail, and a node's ranks fold each block at the rank on
// its rail. The nodes are cut into a few *parts* of nearly equal size, each part likewise, and so
// on. Going up from single nodes, each rank holds the total of its part. In a round it takes the
// total of each other part from one member of it, and folds them all in the order of the parts. So
// all ranks get the same bits, and no number of nodes needs an extra round.
#include <algorithm>

#include "model/algorithms/rails.hpp"

namespace lockstep {
namespace {

struct ButterflyRound {
  Ports sends;
  Ports folds;  ///< in the order of the parts
};

/// From the first round to the last. A rank's own total waits for the others' in its FIFO to
/// itself.
std::vector<ButterflyRound> butterfly_rounds(const Channel& channel, const Rails& rails) {
  const auto fifo_with = [&](int node) { return channel.fifo(rails.at(rails.own(), node)); };
  std::vector<ButterflyRound> rounds;
  for (int first = 0, nodes = rails.nodes(); nodes > 1;) {
    const int parts = radix_for(nodes);
    const auto start_of = [&](int part) { return first + nodes * part / parts; };
    const auto size_of_part = [&](int part) { return start_of(part + 1) - start_of(part); };
    int own = 0;
    while (start_of(own + 1) <= rails.node()) ++own;
    const int place = rails.node() - start_of(own);
    const int own_size = size_of_part(own);

    ButterflyRound& round = rounds.emplace_back();
    for (int part = 0; part < parts; ++part) {
      round.folds.push_back(fifo_with(start_of(part) + place % size_of_part(part)));
      for (int member = place; member < size_of_part(part); member += own_size)
        round.sends.push_back(fifo_with(start_of(part) + member));
    }
    first = start_of(own);
    nodes = own_size;
  }
  std::ranges::reverse(rounds);
  return rounds;
}

void cross_rail(const Channel& channel, const Rails& rails, PlanBuilder& builder) {
  Ports mates;
  for (const Rank mate : rails.mates()) mates.push_back(channel.fifo(mate));
  const Walk own_block{.start = rails.own()};
  Ports total = Ports{channel.input()} + mates;
  for (const ButterflyRound& round : butterfly_rounds(channel, rails)) {
    builder.add({total, round.sends, own_block});
    total = round.folds;
  }
  builder.add({total, Ports{channel.output()} + mates, own_block}, {.finishes = true});
}

void emit_butterfly(const Channel& channel, PlanBuilder& builder) {
  const Rails rails(channel.topology, channel.rank);
  std::vector<Move> scatter;
  std::vector<Move> gather;
  for (const int rail : rails.others()) {
    const Port mate = channel.fifo(rails.at(rail, rails.node()));
    scatter.push_back({{channel.input()}, {mate}, {.start = rail}});
    gather.push_back({{mate}, {channel.output()}, {.start = rail}});
  }
  channel.begin_thread_block(builder);
  builder.add(scatter);
  if (!rails.is_guest()) cross_rail(channel, rails, builder);
  builder.add(gather);
}

Division divide_for_butterfly(const Task& task) {
  return {.blocks = Rails(task.topology, Rank{0}).count(),
          .useful_channels = std::max(task.topology.capabilities().channels / 4, 1)};
}

}  // namespace

const AlgorithmDefinition kButterfly{[](Collective c) { return c == Collective::allreduce; },
                                     nullptr,
                                     divide_for_butterfly,
                                     emit_butterfly,
                                     {.is_logarithmic = true}};

}  // namespace lockstep
