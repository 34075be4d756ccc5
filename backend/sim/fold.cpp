#include "backend/sim/fold.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/sim/merge.hpp"
#include "backend/sim/partition.hpp"

namespace lockstep::sim {
namespace {

std::uint64_t bits_of(double value) { return std::bit_cast<std::uint64_t>(value); }

/// The circuit as a graph whose vertices are its runners, then its wires, then its links.
class Symmetry {
 public:
  Symmetry(const Circuit& circuit, const ProgressFunction& progress)
      : circuit_(circuit),
        first_wire_(static_cast<int>(circuit.runners.size())),
        first_link_(first_wire_ + static_cast<int>(circuit.wires.size())),
        partition_(marks()) {
    list_crossings();
    constexpr std::uint64_t kReportEvery = 1U << 16U;
    std::uint64_t announced = 0;
    partition_.refine([&](int vertex) {
      if (++announced % kReportEvery == 0 && progress) {
        const auto done = static_cast<double>(announced);
        progress("folding", done / (done + 2.0 * first_link_));
      }
      announce(vertex);
    });
  }

  int classes() const { return partition_.classes(); }
  int size_of(int group) const { return partition_.size_of(group); }
  int of_runner(int runner) const { return partition_.class_of(runner); }
  int of_wire(int wire) const { return partition_.class_of(first_wire_ + wire); }
  int of_link(int link) const { return partition_.class_of(first_link_ + link); }

 private:
  static constexpr int kCrossing = -1;  ///< the label between a wire and a link; others are sockets

  std::vector<std::uint64_t> marks() const {
    std::vector<std::uint64_t> all;
    all.reserve(first_link_ + circuit_.capacities.size());
    for (const Runner& runner : circuit_.runners) {
      all.push_back(hash_of(0, runner.shape, runner.copies,
                            bits_of(circuit_.starts[index(runner.rank)].count())));
    }
    for (const Wire& wire : circuit_.wires) {
      all.push_back(hash_of(1, bits_of(wire.latency.count()), bits_of(wire.overhead)));
    }
    for (const Rate rate : circuit_.capacities)
      all.push_back(hash_of(2, bits_of(rate.bytes_per_s)));
    return all;
  }

  void list_crossings() {
    first_crossing_.resize(circuit_.capacities.size() + 1);
    for (const Wire& wire : circuit_.wires) {
      for (const Use use : circuit_.route_of(wire)) ++first_crossing_[use.link];
    }
    std::partial_sum(first_crossing_.begin(), first_crossing_.end(), first_crossing_.begin());
    crossings_.resize(first_crossing_.back());
    for (int wire = 0; wire < std::ssize(circuit_.wires); ++wire) {
      for (const Use use : circuit_.route_of(circuit_.wires[wire])) {
        crossings_[--first_crossing_[use.link]] = wire;
      }
    }
  }

  void announce(int vertex) {
    if (vertex < first_wire_) {
      for (int socket = 0; const int wire : circuit_.sockets_of(circuit_.runners[vertex])) {
        // A FIFO from a thread block to itself has both of its ends here, in different sockets.
        partition_.tell(first_wire_ + wire, socket++);
      }
    } else if (vertex < first_link_) {
      const Wire& wire = circuit_.wires[vertex - first_wire_];
      for (const WireEnd end : {wire.sender, wire.receiver}) {
        if (end.socket != kNoSocket) partition_.tell(end.runner, end.socket);
      }
      for (const Use use : circuit_.route_of(wire))
        partition_.tell(first_link_ + use.link, kCrossing);
    } else {
      const int link = vertex - first_link_;
      for (int i = first_crossing_[link]; i < first_crossing_[link + 1]; ++i) {
        partition_.tell(first_wire_ + crossings_[i], kCrossing);
      }
    }
  }

  const Circuit& circuit_;
  int first_wire_;
  int first_link_;
  Partition partition_;
  std::vector<int> first_crossing_;  ///< [link]
  std::vector<int> crossings_;       ///< the wires that cross each link
};

/// Of links that the same wires cross, such as a NIC and its GPU's PCIe link, only the slowest can
/// ever be full.
void drop_shadowed_links(Circuit& circuit) {
  std::vector<std::uint64_t> crossers(circuit.capacities.size());
  for (const Wire& wire : circuit.wires) {
    for (const Use use : circuit.route_of(wire)) crossers[use.link] += scramble(wire.first_use);
  }
  std::vector<Use> kept;
  Wire before{.first_use = -1};
  Wire after{};
  for (Wire& wire : circuit.wires) {
    if (wire.first_use != before.first_use || wire.uses != before.uses) {
      before = wire;
      after.first_use = static_cast<int>(kept.size());
      const std::span<const Use> route = circuit.route_of(wire);
      std::ranges::copy_if(route, std::back_inserter(kept), [&](Use use) {
        return std::ranges::none_of(route, [&](Use other) {
          return crossers[other.link] == crossers[use.link] &&
                 std::pair(circuit.capacities[other.link], other.link) <
                     std::pair(circuit.capacities[use.link], use.link);
        });
      });
      after.uses = static_cast<int>(kept.size()) - after.first_use;
    }
    wire.first_use = after.first_use;
    wire.uses = after.uses;
  }
  circuit.uses = std::move(kept);
}

/// One link stands for a class, and carries as many copies of a wire as each of its members did.
void fold_route(const Circuit& whole, const Symmetry& symmetry, int wire, Circuit& folded) {
  Wire& copy = folded.wires.emplace_back(whole.wires[wire]);
  const std::span<const Use> route = whole.route_of(copy);
  copy.first_use = static_cast<int>(folded.uses.size());
  for (const Use& use : route) {
    const int group = symmetry.of_link(use.link);
    const auto in_group = [&](Use other) { return symmetry.of_link(other.link) == group; };
    if (std::any_of(route.data(), &use, in_group)) continue;
    const auto crossings = std::ranges::count_if(route, in_group) *
                           symmetry.size_of(symmetry.of_wire(wire)) *
                           whole.runners[copy.sender.runner].copies;
    folded.uses.push_back({group, static_cast<int>(crossings / symmetry.size_of(group))});
    folded.capacities[group] = whole.capacities[use.link];
  }
  copy.uses = static_cast<int>(folded.uses.size()) - copy.first_use;
}

/// SimGrid's work grows with the weights, so a factor common to a link's goes into its capacity.
void reduce_weights(Circuit& circuit) {
  std::vector<int> common(circuit.capacities.size());
  for (const Use use : circuit.uses) common[use.link] = std::gcd(common[use.link], use.weight);
  for (Use& use : circuit.uses) use.weight /= common[use.link];
  for (std::size_t link = 0; link < common.size(); ++link) {
    circuit.capacities[link] = circuit.capacities[link] / common[link];
  }
}

}  // namespace

Circuit fold(Circuit whole, const ProgressFunction& progress) {
  merge_components(whole);
  drop_shadowed_links(whole);
  whole = drop_idle_links(std::move(whole));
  const Symmetry symmetry(whole, progress);
  constexpr int kUnseen = -1;
  std::vector<int> place_of(symmetry.classes(), kUnseen);
  Circuit folded;
  folded.capacities.resize(symmetry.classes());
  for (int i = 0; i < std::ssize(whole.runners); ++i) {
    if (place_of[symmetry.of_runner(i)] != kUnseen) continue;
    place_of[symmetry.of_runner(i)] = static_cast<int>(folded.runners.size());
    Runner& runner = folded.runners.emplace_back(whole.runners[i]);
    runner.copies *= symmetry.size_of(symmetry.of_runner(i));
    runner.first_socket = static_cast<int>(folded.sockets.size());
    for (const int wire : whole.sockets_of(whole.runners[i])) {
      int& place = place_of[symmetry.of_wire(wire)];
      if (place == kUnseen) {
        place = static_cast<int>(folded.wires.size());
        fold_route(whole, symmetry, wire, folded);
      }
      folded.sockets.push_back(place);
    }
  }
  for (Wire& wire : folded.wires) {
    for (WireEnd* end : {&wire.sender, &wire.receiver}) {
      if (end->socket != kNoSocket) end->runner = place_of[symmetry.of_runner(end->runner)];
    }
  }
  folded.shapes = std::move(whole.shapes);
  folded.starts = std::move(whole.starts);
  folded = drop_idle_links(std::move(folded));
  reduce_weights(folded);
  return folded;
}

Circuit drop_idle_links(Circuit circuit) {
  std::vector<Rate> kept;
  std::vector<int> renumbered(circuit.capacities.size(), -1);
  for (Use& use : circuit.uses) {
    if (renumbered[use.link] < 0) {
      renumbered[use.link] = static_cast<int>(kept.size());
      kept.push_back(circuit.capacities[use.link]);
    }
    use.link = renumbered[use.link];
  }
  circuit.capacities = std::move(kept);
  return circuit;
}

}  // namespace lockstep::sim
