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

}  // namespace lockstep
