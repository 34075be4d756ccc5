#include "backend/sim/pricing.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/hash.hpp"

namespace lockstep::sim {
namespace {

/// SimGrid slows with the square of the flows in progress, so a larger pattern goes in parts.
constexpr std::size_t kMaxPatternFlows = 512;
constexpr Rate kUnlimited{std::numeric_limits<double>::infinity()};

/// All that a thread block sends at one socket.
struct Sending {
  int turn = -1;
  Bytes bytes;
  Time work{};  ///< the least time in which its thread block can send them
};

/// Scales the largest step at a socket up to all of the socket's bytes.
Sending whole_of(Sending step, double total_bytes) {
  if (step.turn < 0) return step;
  const double steps = total_bytes / static_cast<double>(step.bytes.count);
  return {step.turn, {static_cast<std::uint64_t>(total_bytes)}, step.work * steps};
}

std::vector<Sending> sendings_of(const Script& script, std::span<const double> total_bytes) {
  std::vector<Sending> sendings(total_bytes.size());
  int turn = 0;
  for (const StepRun& run : script.runs) {
    bool any_new = false;
    for (const Touch& touch : script.touches_of(run)) {
      Sending& sending = sendings[touch.socket];
      if (touch.kind == Touch::Kind::take || touch.bytes == 0_B) continue;
      any_new |= sending.turn < 0;
      if (sending.turn < 0) sending.turn = turn;
      if (touch.bytes > sending.bytes ||
          (touch.bytes == sending.bytes && run.head < sending.work)) {
        sending = {sending.turn, touch.bytes, run.head};
      }
    }
    if (any_new) ++turn;
  }
  std::ranges::transform(sendings, total_bytes, sendings.begin(), whole_of);
  return sendings;
}

/// Each runner's depth.
std::vector<int> depths_of(const Circuit& circuit, std::span<const Script> scripts) {
  std::vector<int> depths(circuit.runners.size());
  std::vector<int> waits(circuit.runners.size());
  std::vector<bool> awaited(circuit.wires.size());
  std::vector<int> ready;
  for (int id = 0; id < std::ssize(circuit.runners); ++id) {
    const Runner& runner = circuit.runners[id];
    const Script& script = scripts[runner.shape];
    if (script.runs.empty()) continue;
    for (const Touch& touch : script.touches_of(script.runs.front())) {
      if (touch.kind != Touch::Kind::take) continue;
      awaited[circuit.sockets_of(runner)[touch.socket]] = true;
      ++waits[id];
    }
    if (waits[id] == 0) ready.push_back(id);
  }
  while (!ready.empty()) {
    const int id = ready.back();
    ready.pop_back();
    for (const int wire : circuit.sockets_of(circuit.runners[id])) {
      if (!awaited[wire] || circuit.wires[wire].sender.runner != id) continue;
      const int next = circuit.wires[wire].receiver.runner;
      depths[next] = std::max(depths[next], depths[id] + 1);
      if (--waits[next] == 0) ready.push_back(next);
    }
  }
  return depths;
}

class Pricer {
 public:
  Pricer(const Topology& topology, const Circuit& circuit, std::span<const Script> scripts)
      : topology_(topology),
        circuit_(circuit),
        depths_(depths_of(circuit, scripts)),
        prices_(circuit.wires.size(), {kUnlimited, kUnlimited}),
        load_(circuit.capacities.size()),
        local_link_(circuit.capacities.size(), -1) {
    for (std::size_t shape = 0; shape < scripts.size(); ++shape) {
      sendings_.push_back(
          sendings_of(scripts[shape], socket_bytes(topology, circuit.shapes[shape])));
    }
  }

  std::vector<Price> price(const ProgressFunction& progress) && {
    price_busy_sets(busy_sets(false), &Price::steady, progress);
    const auto is_deep = [&](const Wire& wire) { return depths_[wire.sender.runner] > 0; };
    if (std::ranges::any_of(circuit_.wires, is_deep)) {
      price_busy_sets(busy_sets(true), &Price::front, progress);
    } else {
      for (Price& price : prices_) price.front = price.steady;
    }
    return std::move(prices_);
  }

 private:
  /// The wires that are busy together, by turn and depth.
  using BusySets = std::map<std::pair<int, int>, std::vector<int>>;

  /// Some wires and the links that they cross, numbered afresh.
  struct Pattern {
    std::vector<Rate> capacities;
    std::vector<Use> uses;
    std::uint64_t hash = 0;
  };

  const Sending& sending(int wire) const {
    const WireEnd sender = circuit_.wires[wire].sender;
    return sendings_[circuit_.runners[sender.runner].shape][sender.socket];
  }

  int node_of(int wire) const {
    return topology_.place(circuit_.runners[circuit_.wires[wire].sender.runner].rank).node;
  }

  /// Whole bytes, so that sums are exact and equal patterns get equal hashes.
  double bytes_of(int wire) const {
    return std::ceil(static_cast<double>(sending(wire).bytes.count) *
                     circuit_.wires[wire].overhead);
  }

  BusySets busy_sets(bool by_depth) const {
    BusySets all;
    for (int wire = 0; wire < std::ssize(circuit_.wires); ++wire) {
      const int depth = by_depth ? depths_[circuit_.wires[wire].sender.runner] : 0;
      if (const int turn = sending(wire).turn; turn >= 0) all[{turn, depth}].push_back(wire);
    }
    for (auto& [when, wires] : all) {
      std::ranges::sort(wires, {}, [&](int wire) { return std::pair(node_of(wire), wire); });
    }
    return all;
  }

  void price_busy_sets(const BusySets& all, Rate Price::* rate, const ProgressFunction& progress) {
    double done = 0;
    for (const auto& [when, wires] : all) {
      add_loads(wires, 1);
      for (std::span<const int> rest = wires; !rest.empty();) {
        const auto head = rest.first(std::min(rest.size(), kMaxPatternFlows));
        const auto end =
            std::ranges::find_if(head, [&](int w) { return node_of(w) != node_of(head[0]); });
        price_together({head.begin(), end}, rate);
        rest = rest.subspan(end - head.begin());
        done += static_cast<double>(end - head.begin());
        if (progress) progress("pricing", done / static_cast<double>(prices_.size()));
      }
      add_loads(wires, 0);
    }
  }

  void add_loads(std::span<const int> wires, double keep) {
    for (const int wire : wires) {
      for (const Use use : circuit_.route_of(circuit_.wires[wire])) {
        load_[use.link] = (load_[use.link] + use.weight * bytes_of(wire)) * keep;
      }
    }
  }

  Pattern pattern_of(std::span<const int> wires) {
    Pattern pattern;
    std::vector<int> links;
    std::vector<double> own_load;
    for (const int wire : wires) {
      pattern.hash = hash_of(pattern.hash, bytes_of(wire),
                             std::bit_cast<std::uint64_t>(sending(wire).work.count()));
      for (const Use use : circuit_.route_of(circuit_.wires[wire])) {
        int& local = local_link_[use.link];
        if (local < 0) {
          local = static_cast<int>(links.size());
          links.push_back(use.link);
          own_load.push_back(0);
        }
        own_load[local] += use.weight * bytes_of(wire);
        pattern.uses.push_back({local, use.weight});
        pattern.hash = hash_of(pattern.hash, local, use.weight);
      }
    }
    for (const int link : links) {
      const Rate share = circuit_.capacities[link] * (own_load[local_link_[link]] / load_[link]);
      pattern.capacities.push_back(share);
      pattern.hash = hash_of(pattern.hash, share.bytes_per_s);
      local_link_[link] = -1;
    }
    return pattern;
  }

  void price_together(std::span<const int> wires, Rate Price::* rate) {
    const Pattern pattern = pattern_of(wires);
    std::vector<Time>& ends = priced_[pattern.hash];
    if (ends.empty()) {
      ends.resize(wires.size());
      FlowNetwork network(pattern.capacities);
      std::span<const Use> uses = pattern.uses;
      for (auto end = ends.begin(); const int wire : wires) {
        const std::size_t length = circuit_.wires[wire].uses;
        network.send(uses.first(length), bytes_of(wire), sending(wire).work,
                     [&network, end] { *end = network.now(); });
        uses = uses.subspan(length);
        ++end;
      }
      network.run();
    }
    for (auto end = ends.begin(); const int wire : wires)
      prices_[wire].*rate = sending(wire).bytes / *end++;
  }

  const Topology& topology_;
  const Circuit& circuit_;
  std::vector<std::vector<Sending>> sendings_;  ///< [shape][socket]
  std::vector<int> depths_;
  std::vector<Price> prices_;
  std::vector<double> load_;     ///< [link], in this turn
  std::vector<int> local_link_;  ///< [link], while a pattern is drawn up
  std::unordered_map<std::uint64_t, std::vector<Time>> priced_;
};

}  // namespace

std::vector<Price> price_wires(const Topology& topology, const Circuit& circuit,
                               std::span<const Script> scripts, const ProgressFunction& progress) {
  return Pricer(topology, circuit, scripts).price(progress);
}

}  // namespace lockstep::sim
