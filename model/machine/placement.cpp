#include "model/machine/placement.hpp"

#include <map>

#include "base/hash.hpp"

namespace lockstep {

Topology placed(Topology in_order, Placement placement, std::optional<std::uint64_t> seed) {
  if (placement == Placement::block && !seed) return in_order;
  Machine machine = in_order.machine();
  machine.fabric.seed = seed.value_or(machine.fabric.seed);
  machine.fabric.scattered |= placement == Placement::scattered;

  std::multimap<std::uint64_t, Place> sorted;
  for (int rank = 0; rank < in_order.ranks(); ++rank) {
    const std::uint64_t key = placement == Placement::random   ? hash_of(machine.fabric.seed, rank)
                              : placement == Placement::cyclic ? in_order.local_index(Rank{rank})
                                                               : 0;
    sorted.emplace(key, in_order.place(Rank{rank}));
  }
  std::vector<Place> places;
  places.reserve(sorted.size());
  for (const auto& [key, place] : sorted) places.push_back(place);
  return {std::move(machine), std::move(places)};
}

Topology filled_with(const Machine& machine, int ranks, std::optional<int> ranks_per_node) {
  if (ranks > kMaxRanks) throw BadInput("{} ranks are over the limit of {}", ranks, kMaxRanks);
  const int each = ranks_per_node.value_or(static_cast<int>(machine.gpus.size()));
  std::vector<int> counts(ranks / each, each);
  if (ranks % each != 0) counts.push_back(ranks % each);
  return {machine, place_in_order(machine, counts)};
}

}  // namespace lockstep
