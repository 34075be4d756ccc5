// Copy engines. The moves are those of a zero-copy direct plan, but the GPU's copy engines make
// them, so a thread block runs only to meet the peers before and after.
#include "model/algorithms/one_sided.hpp"
#include "model/algorithms/zero_copy.hpp"
#include "model/names.hpp"

namespace lockstep {
namespace {

constexpr int kMostEngineRanks = kMaxPorts / 2;

bool engines_support(Collective c) {
  return c == Collective::allgather || c == Collective::alltoall;
}

std::optional<std::string> engines_obstacle(const Task& task) {
  if (!task.call.registered) return "needs both buffers in symmetric windows";
  if (task.topology.nodes() > 1) return "needs all ranks on one node";
  if (task.topology.ranks() > kMostEngineRanks) {
    return fmt::format("takes at most {} ranks", kMostEngineRanks);
  }
  if (task.choice.protocol != Protocol::simple) return "has only the protocol simple";
  return std::nullopt;
}

void emit_engine_copies(const Channel& channel, PlanBuilder& builder) {
  const int ranks = channel.topology.ranks();
  std::vector<Move> copies;
  for (int distance = 1; distance <= ranks; ++distance) {
    const Rank peer{(index(channel.rank) + distance) % ranks};
    copies.push_back({{channel.input()}, {{peer, 0, PortKind::output}}, block_of(peer)});
  }
  Loop loop = channel.loop;
  loop.output = {.base = loop.output.stride * index(channel.rank)};
  loop.slice = one_sided::kLargestTransfer;
  loop.slices = 1;
  loop.on_engines = true;

  builder.begin_thread_block();
  meet_peers(channel, builder);
  builder.begin_loop(loop);
  builder.add(copies);
  meet_peers(channel, builder);
}

}  // namespace

const AlgorithmDefinition kCopyEngines{engines_support,
                                       engines_obstacle,
                                       [](const Task&) { return Division{.has_channels = false}; },
                                       emit_engine_copies,
                                       {.on_engines = true}};

}  // namespace lockstep
