#include "model/algorithms/planner.hpp"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "model/names.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/planned_job.hpp"

namespace lockstep {
namespace {

constexpr Choice kRingSimple{Algorithm::ring, Protocol::simple};

Topology laid_out(const std::vector<int>& layout, const Machine& machine = test::mesh_machine(8)) {
  return {machine, place_in_order(machine, layout)};
}

/// Returns how many choices could run.
int prove_every_choice(const Topology& topology, Collective collective, Bytes size,
                       DataType type = DataType::float32) {
  int proved = 0;
  const Rank root{topology.ranks() - 1};
  for (const Choice& choice : choices_for(collective)) {
    const Call call = benchmark_call(collective, size, type, topology.ranks(), Rank{0});
    if (obstacle(topology, call, choice)) continue;
    EXPECT_NO_THROW(test::PlannedJob(topology, collective, size, choice, type, root).prove())
        << fmt::format("{} of {} by {} {} {} on {} ranks", collective, size, choice.algorithm,
                       choice.variant, choice.protocol, topology.ranks());
    ++proved;
  }
  return proved;
}

TEST(Planner, ProvesEveryCollectiveOnUnevenNodes) {
  for (const std::vector<int>& layout : {std::vector{7, 8}, {1, 8}}) {
    for (const Collective collective : every<Collective>()) {
      EXPECT_GE(prove_every_choice(laid_out(layout), collective, 1_MiB), 3);
    }
  }
}

TEST(Planner, ProvesOddRankAndElementCounts) {
  for (const int ranks : {1, 3, 5, 7}) {
    for (const int count : {0, 1, ranks - 1, 9'999'999}) {
      EXPECT_EQ(prove_every_choice(laid_out({ranks}), Collective::allreduce, 4_B * count), 18);
      EXPECT_EQ(prove_every_choice(laid_out({ranks}), Collective::allgather, 4_B * count * ranks),
                9);
    }
  }
}

TEST(Planner, ProvesSizesPastThirtyTwoBits) {
  const Topology topology = laid_out({4, 4});
  EXPECT_EQ(prove_every_choice(topology, Collective::allgather, 4_GiB), 12);
  EXPECT_EQ(prove_every_choice(topology, Collective::allreduce, 2_GiB + 1_B, DataType::int8), 21);
}

TEST(Planner, ProvesAllGatherWhereverRanksArePlaced) {
  const Machine machine = test::mesh_machine(4);
  std::vector<Place> places = place_in_order(machine, std::array{4, 4, 4});
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat
  for (int shuffle = 0; shuffle < 20; ++shuffle) {
    std::ranges::shuffle(places, random);
    EXPECT_EQ(prove_every_choice({machine, places}, Collective::allgather, 48_KiB), 12);
  }
}

TEST(Planner, ProvesDirectWithMorePeersThanAnInstructionHasPorts) {
  const Topology topology(test::mesh_machine(8), 9, 8);
  for (const Collective collective : every<Collective>()) {
    EXPECT_GE(prove_every_choice(topology, collective, 9_KiB), 3);
  }
}

TEST(Planner, ProvesAFifoThatIsNoPowerOfTwo) {
  Machine machine = test::mesh_machine(8);
  machine.capabilities.fifo_bytes = {1'000'000_B, 1'000'000_B, 1'000'000_B};
  EXPECT_EQ(prove_every_choice(laid_out({3, 3}, machine), Collective::allreduce, 1_GiB), 21);
}

TEST(Planner, RingPlanGrowsWithNeitherMessageNorRanks) {
  const auto records = [](int nodes, Bytes size) {
    const Topology topology(test::mesh_machine(8), nodes, 8);
    const Plan p = plan(topology, {.count = size / 4_B}, kRingSimple, Rank{5});
    return std::array{p.thread_blocks.size(), p.loops.size(), p.instructions.size(),
                      p.ports.size()};
  };
  EXPECT_EQ(records(2, 64_MiB), records(2048, 64_GiB));
}

TEST(Planner, EqualRequestsGiveEqualHashes) {
  const Topology topology = laid_out({8});
  const auto hash_for = [&](std::uint64_t count, int rank) {
    return hash(plan(topology, {.count = count}, kRingSimple, Rank{rank}));
  };
  EXPECT_EQ(hash_for(1000, 1), hash_for(1000, 1));
  EXPECT_NE(hash_for(1000, 1), hash_for(1001, 1));
  EXPECT_NE(hash_for(1000, 1), hash_for(1000, 2));
}

TEST(Planner, UsesTheChosenChannelsOrWholeSetsOfRings) {
  const Topology topology = laid_out({8});
  const Call call{.count = 1U << 26U};
  EXPECT_EQ(plan(topology, call, {.channels = 13}, Rank{0}).thread_blocks.size(), 13U);
  EXPECT_EQ(channels_used(topology, call, {}), 28);
  EXPECT_EQ(channels_used(topology, {.count = 16}, {}), 1);
}

TEST(Planner, OffersAnAlgorithmOnlyWhereItsPreconditionsHold) {
  const auto because = [](const char* why) { return testing::Optional(testing::HasSubstr(why)); };
  const Call call{.count = 100};
  EXPECT_THAT(obstacle(laid_out({8}), call, {Algorithm::hierarchical}), because("two nodes"));
  EXPECT_THAT(obstacle(laid_out({7, 8}), call, {Algorithm::hierarchical}), because("same number"));
  EXPECT_THAT(obstacle(laid_out({32, 32}), call, {Algorithm::hierarchical}), because("at most 31"));
  EXPECT_THAT(obstacle(laid_out({8}), {Collective::gather}, {Algorithm::tree}), because("has no"));
  EXPECT_THAT(obstacle(laid_out({8}), call, {Algorithm::tree, Protocol::ll, 65}),
              because("130 thread"));
  EXPECT_THAT(obstacle(laid_out({8}), {.collective = Collective::reduce, .root = Rank{8}}, {}),
              because("root 8"));
  Machine no_lines = test::mesh_machine(8);
  no_lines.capabilities.ll128_line = 0_B;
  EXPECT_THAT(obstacle(laid_out({8}, no_lines), call, {.protocol = Protocol::ll128}),
              because("ll128"));
  EXPECT_THROW(plan(laid_out({8}), call, {Algorithm::hierarchical}, Rank{0}), BadInput);
}

TEST(Planner, NoNodeButOneForwardsInBothTrees) {
  for (int nodes = 2; nodes <= 33; ++nodes) {
    const Topology topology(test::mesh_machine(1), nodes, 1);
    int forward_in_both = 0;
    for (int rank = 0; rank < nodes; ++rank) {
      std::array<std::set<Rank>, 2> neighbours;
      const Plan p = plan(topology, {.count = 64}, {Algorithm::tree, Protocol::ll, 2}, Rank{rank});
      for (const FifoUse& use : fifo_uses(p)) {
        if (use.sends) neighbours.at(use.fifo.channel).insert(use.fifo.receiver);
      }
      EXPECT_LE(std::max(neighbours[0].size(), neighbours[1].size()), 3U);
      forward_in_both += neighbours[0].size() > 1 && neighbours[1].size() > 1 ? 1 : 0;
    }
    EXPECT_LE(forward_in_both, nodes % 2) << nodes;
  }
}

TEST(Planner, RegisteredDirectMovesNoPayloadThroughFifos) {
  for (const Collective collective : {Collective::allreduce, Collective::allgather,
                                      Collective::reducescatter, Collective::alltoall}) {
    const test::PlannedJob job(laid_out({8}), collective, 1_GiB, {Algorithm::direct},
                               DataType::float32, Rank{0}, true);
    EXPECT_EQ(job.prove().deepest_fifo, 2) << name_of(collective);
    const Plan& first = job.plans[0];
    EXPECT_EQ(fifo_uses(first).size(), first.thread_blocks.size() * 4 * 7);
  }
}

TEST(Groups, CollectivesShareALaunchUnlessAFifoWouldChangeThreadBlocks) {
  const Topology topology = laid_out({2});
  const std::vector<Call> calls(3, {.count = 1U << 20U});
  const Choice tree{Algorithm::tree};
  EXPECT_EQ(plan_group(topology, calls, std::vector(3, kRingSimple), Rank{1}).size(), 1U);
  const auto launches = plan_group(topology, calls, std::vector{kRingSimple, tree, tree}, Rank{1});
  ASSERT_EQ(launches.size(), 2U);
  EXPECT_THAT(launches[1].calls, testing::ElementsAre(1, 2));
}

TEST(Groups, ALongListOfMessagesIsCutOnlyBetweenTurns) {
  const Topology topology(test::mesh_machine(8), 8, 8);
  std::vector<Call> calls{{Collective::sendrecv, 0, {}, {}, {}, false, {{Rank{0}, 0_B, 1_KiB}}}};
  for (int peer = 1; peer < 64; ++peer) {
    calls.push_back({.collective = Collective::sendrecv, .sends = {{Rank{peer}, 0_B, 1_KiB}}});
    calls.push_back({.collective = Collective::sendrecv, .receives = {{Rank{peer}, 0_B, 1_KiB}}});
  }
  const std::vector choices(calls.size(), Choice{Algorithm::direct});
  std::size_t planned = 0;
  for (const Plan& launch : plan_group(topology, calls, choices, Rank{0})) {
    EXPECT_LE(std::ssize(launch.calls), kMaxCallsPerPlan);
    planned += launch.calls.size();
    std::set<int> ahead;
    std::set<int> behind;
    for (const FifoUse& use : fifo_uses(launch)) {
      if (use.fifo.receiver != Rank{0}) ahead.insert(index(use.fifo.receiver));
      if (use.fifo.sender != Rank{0}) behind.insert(64 - index(use.fifo.sender));
    }
    EXPECT_EQ(ahead, behind);
  }
  EXPECT_EQ(planned, calls.size());
}

TEST(Messages, AnAllToAllTakesNoMoreChannelsThanEachPeerHasThreadBlocks) {
  const Choice simple{Algorithm::direct, Protocol::simple};
  const auto channels = [&](Collective collective, const std::vector<int>& layout) {
    const Topology topology = laid_out(layout);
    const Call call = benchmark_call(collective, 1_GiB, DataType::int8, topology.ranks(), Rank{0});
    return channels_used(topology, call, simple);
  };
  const std::vector<int> eight_nodes(8, 8);
  EXPECT_GT(channels(Collective::alltoallv, {8}), 1);
  EXPECT_GT(channels(Collective::sendrecv, eight_nodes), 1);
  EXPECT_EQ(channels(Collective::alltoallv, eight_nodes), 1);
}

}  // namespace
}  // namespace lockstep
