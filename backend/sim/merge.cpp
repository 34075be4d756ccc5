#include "backend/sim/merge.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/hash.hpp"

namespace lockstep::sim {
namespace {

/// [runner]: the first runner of its component.
std::vector<int> components_of(const Circuit& circuit) {
  std::vector<int> first(circuit.runners.size());
  std::iota(first.begin(), first.end(), 0);
  const auto find = [&](int runner) {
    while (first[runner] != runner) runner = first[runner] = first[first[runner]];
    return runner;
  };
  for (const Wire& wire : circuit.wires) {
    if (wire.receiver.socket == kNoSocket) continue;
    const int one = find(wire.sender.runner);
    const int other = find(wire.receiver.runner);
    first[std::max(one, other)] = std::min(one, other);
  }
  for (int& runner : first) runner = first[runner];
  return first;
}

/// [runner]: how many components its own stands for, or 0 if an earlier one stands for it.
std::vector<int> copies_of(const Circuit& circuit) {
  const std::vector<int> component = components_of(circuit);
  const auto mark_of = [&](WireEnd end) -> std::uint64_t {
    if (end.runner < 0) return 0;
    return hash_of(circuit.runners[end.runner].rank, circuit.runners[end.runner].shape, end.socket);
  };
  std::vector<std::uint64_t> marks(component.size());
  for (int runner = 0; runner < std::ssize(component); ++runner)
    marks[component[runner]] += mark_of({runner});
  for (const Wire& wire : circuit.wires) {
    std::uint64_t route = 0;
    for (const Use use : circuit.route_of(wire)) route += scramble(use.link);
    marks[component[wire.sender.runner]] +=
        hash_of(mark_of(wire.sender), mark_of(wire.receiver), route);
  }

  std::unordered_map<std::uint64_t, int> first_marked;
  std::vector<int> copies(component.size());
  for (int runner = 0; runner < std::ssize(component); ++runner) {
    if (component[runner] == runner)
      ++copies[first_marked.try_emplace(marks[runner], runner).first->second];
  }
  for (std::size_t runner = 0; runner < component.size(); ++runner)
    copies[runner] = copies[component[runner]];
  return copies;
}

}  // namespace

void merge_components(Circuit& circuit) {
  const std::vector<int> copies = copies_of(circuit);
  std::vector<Runner> runners;
  std::vector<int> place_of(copies.size());
  int sockets = 0;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (copies[i] == 0) continue;
    place_of[i] = static_cast<int>(runners.size());
    Runner& runner = runners.emplace_back(circuit.runners[i]);
    runner.copies = copies[i];
    runner.first_socket = sockets;
    sockets += circuit.shapes[runner.shape].sockets;
  }
  circuit.runners = std::move(runners);
  circuit.sockets.resize(sockets);

  std::erase_if(circuit.wires, [&](const Wire& wire) { return copies[wire.sender.runner] == 0; });
  for (int number = 0; Wire& wire : circuit.wires) {
    for (WireEnd* end : {&wire.sender, &wire.receiver}) {
      if (end->socket == kNoSocket) continue;
      end->runner = place_of[end->runner];
      circuit.sockets[circuit.runners[end->runner].first_socket + end->socket] = number;
    }
    ++number;
  }
}

}  // namespace lockstep::sim
