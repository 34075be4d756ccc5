// The algorithms that need wide loops or a logarithmic number of hops, and the proof of such loops.
#include <gmock/gmock.h>

#include "model/cost/bound.hpp"
#include "model/cost/cost.hpp"
#include "model/names.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/planned_job.hpp"

namespace lockstep {
namespace {

constexpr std::array kLogarithmic{std::pair(Collective::allgather, Algorithm::doubling),
                                  std::pair(Collective::reducescatter, Algorithm::doubling),
                                  std::pair(Collective::allreduce, Algorithm::doubling),
                                  std::pair(Collective::allreduce, Algorithm::butterfly),
                                  std::pair(Collective::broadcast, Algorithm::tree),
                                  std::pair(Collective::reduce, Algorithm::tree)};

test::PlannedJob averaging_job(const Topology& topology, Collective collective, Bytes size,
                               Choice choice) {
  test::PlannedJob job(topology, collective, size, choice, DataType::float32,
                       Rank{topology.ranks() / 2});
  for (std::vector<Call>& group : job.groups)
    group[0].op = reduces(collective) ? Operator::avg : Operator::sum;
  return job;
}

TEST(LogarithmicAlgorithms, AreProvedForAnyNumberOfNodes) {
  for (const int nodes : {2, 3, 4, 5, 7, 10, 13, 16, 17, 32, 47, 65}) {
    const Topology topology(test::mesh_machine(2), nodes, 2);
    for (const auto& [collective, algorithm] : kLogarithmic) {
      for (const auto& [size, channels] : {std::pair(4_B * 2 * nodes, 1), {64_MiB + 4_B, 2}}) {
        EXPECT_NO_THROW(
            averaging_job(topology, collective, size, {algorithm, Protocol::ll, channels}).prove())
            << fmt::format("{} by {} on {} nodes", collective, algorithm, nodes);
      }
    }
  }
}

Topology unequal_nodes(const Machine& machine, const std::vector<int>& layout) {
  return {machine, place_in_order(machine, layout)};
}

/// The messages that the rank sends to other nodes in one pass.
std::ptrdiff_t network_sends(const test::PlannedJob& job, int rank) {
  return std::ranges::count_if(fifo_uses(job.plans[rank]), [&](const FifoUse& use) {
    return use.sends && !job.topology.same_node(use.fifo.sender, use.fifo.receiver);
  });
}

TEST(AlgorithmsOnRails, AreProvedOnUnequalNodes) {
  Machine narrow = test::mesh_machine(8);
  narrow.capabilities.fifo_bytes.ll = 2_KiB;
  std::vector<int> lopsided(18, 2);
  std::fill_n(lopsided.begin(), 8, 8);
  std::vector on_rails(kLogarithmic.begin(), kLogarithmic.begin() + 4);
  on_rails.emplace_back(Collective::alltoall, Algorithm::rail);
  for (const Machine& machine : {test::mesh_machine(8), narrow}) {
    for (const auto& layout :
         {std::vector{8, 7}, {1, 8}, {3, 8, 5}, {2, 7, 7, 2, 3, 8, 4}, lopsided}) {
      const Topology topology = unequal_nodes(machine, layout);
      for (const auto& [collective, algorithm] : on_rails) {
        for (const auto& [size, channels] :
             {std::pair(4_B * topology.ranks(), 1), {8_MiB + 4_B, 2}}) {
          EXPECT_NO_THROW(
              averaging_job(topology, collective, size, {algorithm, Protocol::ll, channels})
                  .prove())
              << fmt::format("{} by {} on {}", collective, algorithm, fmt::join(layout, ","));
        }
      }
    }
  }
}

TEST(AlgorithmsOnRails, CrossTheNetworkOnlyAlongRailsIfOneNodeIsShort) {
  const Topology topology = unequal_nodes(test::mesh_machine(8), {8, 8, 8, 7});
  for (const auto& [collective, algorithm] : std::span(kLogarithmic).first(4)) {
    const test::PlannedJob job(topology, collective, 124_KiB, {algorithm, Protocol::ll, 1});
    const bool both_ways = collective == Collective::allreduce && algorithm == Algorithm::doubling;
    EXPECT_EQ(network_sends(job, 0), both_ways ? 6 : 3) << name_of(collective);
    EXPECT_EQ(network_sends(job, 7), 0) << name_of(collective);
  }
  const test::PlannedJob job(topology, Collective::alltoall, 124_KiB,
                             {Algorithm::rail, Protocol::ll, 1});
  EXPECT_EQ(network_sends(job, 0), 3);
  EXPECT_EQ(network_sends(job, 7), 2);
  EXPECT_EQ(network_sends(job, 24), 6);
}

TEST(AlgorithmsOnRails, DoublingDoesNotPutAWholeNodeOnOneRail) {
  const test::PlannedJob job(unequal_nodes(test::mesh_machine(8), {8, 8, 1}), Collective::allgather,
                             68_KiB, {Algorithm::doubling, Protocol::ll, 1});
  EXPECT_GT(network_sends(job, 7), 0);
}

TEST(LogarithmicAlgorithms, AreProvedWhereASlotCannotHoldARail) {
  Machine machine = test::mesh_machine(2);
  machine.capabilities.fifo_bytes.ll = 2_KiB;  // eight packs in a slot
  for (const int nodes : {9, 32, 37, 128}) {
    for (const auto& [collective, algorithm] : std::span(kLogarithmic).first(3)) {
      EXPECT_NO_THROW(averaging_job({machine, nodes, 2}, collective, 400_B * nodes + 4_B,
                                    {algorithm, Protocol::ll, 1})
                          .prove())
          << fmt::format("{} on {} nodes", collective, nodes);
    }
  }
}

TEST(LogarithmicAlgorithms, CrossTheNetworkOnceForEachFourfoldOfNodes) {
  Machine machine = test::mesh_machine(8);
  machine.performance.protocols.simple.network.latency = Time{1e6};
  for (const auto& [nodes, rounds] : {std::pair(4, 1), {13, 2}, {48, 3}, {64, 3}, {1024, 5}}) {
    const Topology topology(machine, nodes, 8);
    for (const auto& [collective, algorithm] : kLogarithmic) {
      const Call call =
          benchmark_call(collective, 32_B * nodes, DataType::float32, 8 * nodes, Rank{0});
      const bool both_ways =
          collective == Collective::allreduce && algorithm == Algorithm::doubling;
      EXPECT_NEAR(predict(topology, call, {algorithm, Protocol::simple, 1}).time / Time{1e6},
                  both_ways ? 2 * rounds : rounds, 0.01)
          << fmt::format("{} by {} on {} nodes", collective, algorithm, nodes);
    }
  }
}

TEST(RailAllToAll, HasOnePeerOnEachOtherNode) {
  for (const int nodes : {2, 7, 140}) {
    const test::PlannedJob job({test::mesh_machine(3), nodes, 3}, Collective::alltoall,
                               24_B * nodes, {Algorithm::rail, Protocol::ll, 1});
    EXPECT_NO_THROW(job.prove());
    EXPECT_EQ(network_sends(job, 4), nodes - 1);
  }
}

void expect_refusal(const std::function<void(Plan&)>& spoil, const char* cause) {
  test::PlannedJob job = averaging_job({test::mesh_machine(2), 16, 2}, Collective::allreduce,
                                       8_MiB + 4_B, {Algorithm::doubling, Protocol::simple, 2});
  job.prove();
  spoil(job.plans[5]);
  for (const Depth depth : {Depth::shapes, Depth::every_step})
    EXPECT_THAT([&] { job.prove(depth); },
                testing::ThrowsMessage<Failure>(testing::HasSubstr(cause)));
}

Port& first_port(Plan& plan, int instruction) {
  return plan.ports[plan.instructions[instruction].first_port];
}

// Instruction 0 packs, 1 folds the mate's blocks, and 2 sends the first halving round.
TEST(WideLoops, AreRefusedForEachKindOfFault) {
  expect_refusal([](Plan& plan) { ++first_port(plan, 2).block; }, "folds input block");
  expect_refusal([](Plan& plan) { first_port(plan, 2).block = 40; }, "two windows share scratch");
  expect_refusal([](Plan& plan) { plan.ports[1].block = 1; }, "a race: it writes scratch block 1");
  expect_refusal([](Plan& plan) { --plan.instructions[0].moves; },
                 "no step is sure to have written");
  expect_refusal([](Plan& plan) { --plan.walks[plan.instructions[1].first_walk].width; },
                 "which sent");
  expect_refusal([](Plan& plan) { plan.instructions[1].finishes = true; }, "already finished");
  expect_refusal([](Plan& plan) { plan.loops[0].wide = false; },
                 "a plain loop has a wide one's port");
  // The helper now packs into the rail's own scratch, and nothing orders the two thread blocks.
  expect_refusal(
      [](Plan& plan) {
        (&first_port(plan, static_cast<int>(plan.loops[1].first_instruction)))[1].block = 0;
      },
      "a race");
}

TEST(Verifier, CatchesOneFifoEndTwiceInAnInstruction) {
  test::PlannedJob job({test::mesh_machine(3), 1, 3}, Collective::alltoall, 48_B,
                       {Algorithm::direct});
  job.plans[0].ports[5].peer = job.plans[0].ports[3].peer;
  EXPECT_THAT([&] { job.prove(); },
              testing::ThrowsMessage<Failure>(testing::HasSubstr("one end of a FIFO twice")));
}

TEST(Groups, GiveScratchToOneCallOfALaunch) {
  const Topology topology(test::mesh_machine(2), 3, 2);
  const std::vector<Call> calls(3, {.collective = Collective::allgather, .count = 8});
  const Choice wide{Algorithm::doubling};
  EXPECT_EQ(plan_group(topology, calls, std::vector(3, wide), Rank{0}).size(), 3);
}

// In the mesh, links and NICs carry 50 GB/s.
TEST(BandwidthBound, IsSetByTheTightestCut) {
  const auto bound = [](const Topology& topology, Collective collective) {
    return bandwidth_bound(topology, benchmark_call(collective, 1_B * 800'000'000, DataType::int8,
                                                    topology.ranks(), Rank{0}));
  };
  const Topology node(test::mesh_machine(8), 1, 8);
  EXPECT_NEAR(bound(node, Collective::allgather).time.count(), 2000, 0.01);
  EXPECT_NEAR(bound(node, Collective::allreduce).time.count(), 4000, 0.01);
  const BandwidthBound across = bound({test::mesh_machine(8), 2, 8}, Collective::alltoall);
  EXPECT_NEAR(across.time.count(), 8000, 0.01);
  EXPECT_EQ(across.cut, "the NICs of node 0");

  // Two pairs of GPUs with two narrow links between them, which half of the data must cross.
  Machine dumbbell = test::mesh_machine(4);
  dumbbell.links = {{0, 1, 4}, {1, 0, 4}, {2, 3, 4}, {3, 2, 4}, {1, 2}, {2, 1}, {0, 3}, {3, 0}};
  const BandwidthBound waist = bound({dumbbell, 1, 4}, Collective::allgather);
  EXPECT_NEAR(waist.time.count(), 4000, 0.01);
  EXPECT_THAT(waist.cut, testing::HasSubstr("GPUs 0 1"));
}

}  // namespace
}  // namespace lockstep
