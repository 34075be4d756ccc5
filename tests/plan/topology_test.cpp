#include "model/machine/topology.hpp"

#include <gmock/gmock.h>

#include <map>

#include "model/names.hpp"
#include "tests/support/machines.hpp"

namespace lockstep {
namespace {

/// How many rings take each hop, as (node, GPU) to (node, GPU).
std::map<std::array<int, 4>, int> hops_of(const Topology& topology) {
  std::map<std::array<int, 4>, int> hops;
  for (int ring = 0; ring < topology.rings(); ++ring) {
    for (int position = 0; position < topology.ranks(); ++position) {
      const Place from = topology.place(topology.at(topology.ring(ring), position));
      const Place to = topology.place(topology.at(topology.ring(ring), position + 1));
      ++hops[{from.node, from.gpu, to.node, to.gpu}];
    }
  }
  return hops;
}

TEST(Rings, LoadEveryLinkOfAMeshAlike) {
  for (int gpus = 2; gpus <= 16; ++gpus) {
    const auto hops = hops_of(Topology(test::mesh_machine(gpus), 1, gpus));
    EXPECT_EQ(std::ssize(hops), gpus * (gpus - 1)) << gpus;
    EXPECT_THAT(hops, testing::Each(testing::Pair(testing::_, gpus == 4 || gpus == 6 ? 2 : 1)))
        << gpus;
  }
}

TEST(Rings, AcrossNodesUseEveryLinkAndEveryRailOnce) {
  const auto hops = hops_of(Topology(test::mesh_machine(8), 4, 8));
  EXPECT_EQ(hops.size(), 4U * (56 + 8));
  for (const auto& [hop, rings] : hops) {
    EXPECT_EQ(rings, 1);
    EXPECT_TRUE(hop[0] == hop[2] || hop[1] == hop[3]) << "a ring changes rail between nodes";
  }
}

TEST(Rings, DoNotShareANicOfANodeThatIsOneGpuShort) {
  Machine machine = test::mesh_machine(8);
  const auto rings_on = [&](const std::vector<int>& layout) {
    return Topology(machine, place_in_order(machine, layout)).balanced_rings();
  };
  EXPECT_EQ(rings_on({8, 7, 8}), 7);
  EXPECT_EQ(rings_on({8, 4}), 8);
  machine.nics.resize(4);
  EXPECT_EQ(rings_on({8, 7, 8}), 8);
}

TEST(Rings, KeepToTheLinksOfASparseGraph) {
  Machine cube = test::mesh_machine(8);
  std::erase_if(cube.links, [](const GpuLink& link) {
    return !std::has_single_bit<unsigned>(link.from ^ link.to);
  });
  const auto hops = hops_of(Topology(cube, 1, 8));
  EXPECT_EQ(hops.size(), cube.links.size());
  for (const auto& [hop, rings] : hops) EXPECT_TRUE(std::has_single_bit<unsigned>(hop[1] ^ hop[3]));
}

TEST(Rings, VisitAGpusPartitionsTogether) {
  const Topology topology(test::mesh_machine(8), 1, 16);
  EXPECT_EQ(topology.thread_block_budget(), topology.capabilities().max_thread_blocks / 2);
  for (const auto& [hop, rings] : hops_of(topology)) EXPECT_EQ(rings, hop[1] == hop[3] ? 7 : 1);
}

TEST(Topology, RefusesJobsThatCannotRun) {
  const auto refused = [](const char* cause) {
    return testing::ThrowsMessage<BadInput>(testing::HasSubstr(cause));
  };
  Machine machine = test::mesh_machine(2);
  EXPECT_THAT([&] { Topology(machine, 0, 2); }, refused("at least one node"));
  EXPECT_THAT([&] { Topology(machine, 1 << 30, 8); }, refused("the limits are 1 and 131072"));
  EXPECT_THAT([&] { Topology(machine, 1, 200); }, refused("100 ranks share a GPU"));
  EXPECT_THAT([&] { Topology(machine, {{0, 0}, {0, 2}}); }, refused("GPU 2 of node 0"));
  machine.capabilities.fifo_bytes.ll = 2047_B;
  EXPECT_THAT([&] { Topology(machine, 1, 2); }, refused("the ll FIFO has 2047 B"));
}

}  // namespace
}  // namespace lockstep
