#include "model/cost/cost.hpp"

#include <gmock/gmock.h>

#include "model/algorithms/planner.hpp"
#include "model/cost/step_timing.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/machines.hpp"

namespace lockstep {
namespace {

Cost cost_of(const Topology& topology, Collective collective, Bytes size, Choice choice) {
  return predict(topology,
                 benchmark_call(collective, size, DataType::float32, topology.ranks(), Rank{0}),
                 choice);
}

/// A ring's links idle during the last step of each pass, which only receives.
auto nearly_fills(double rate) {
  return testing::AllOf(testing::Gt(0.9 * rate), testing::Lt(rate));
}

// In the mesh a launch takes 5 us, a step 0.5, a GPU link 1 and the network 5.
TEST(CostModel, SmallCallsPayForEachHopOfTheirPath) {
  const Topology job(test::mesh_machine(4), 8, 4);
  const Cost ring = cost_of(job, Collective::allreduce, 4_B, {Algorithm::ring});
  EXPECT_NEAR(ring.time.count(), 5 + 63 * 0.5 + 46 * 1 + 16 * 5, 0.2);
  EXPECT_EQ(ring.limit, "latency");
  const Cost tree = cost_of(job, Collective::allreduce, 4_B, {Algorithm::tree});
  EXPECT_NEAR(tree.time.count(), 5 + 13 * 0.5 + 6 * 1 + 6 * 5, 0.2);
}

TEST(CostModel, ALoneSliceMeetsNoOtherAtATreesProxies) {
  Machine machine = test::mesh_machine(2);
  const auto time_of = [&](Bytes size) {
    return cost_of({machine, 8, 2}, Collective::allreduce, size,
                   {.algorithm = Algorithm::tree, .channels = 1})
        .time.count();
  };
  const double without_proxy = time_of(4_B);
  machine.performance.protocols.simple.proxy.message = Time{100};
  EXPECT_NEAR(time_of(4_B) - without_proxy, 6 * 100, 1);
  // A forwarding node sends each of these 512 slices three times.
  EXPECT_GT(time_of(64_MiB), 512 * 3 * 100);
}

// The step has 4 KiB on the wire, and the last access of a wave has 1 KiB.
TEST(CostModel, StockLlCutsThroughGpusButNotTheNetwork) {
  Machine machine = test::mesh_machine(4);
  machine.capabilities.stock.emplace();
  machine.performance.protocols.ll.thread_block_rate = Rate::gb_per_s(1);
  const auto added_by_two_hops = [&](int nodes, int each, int more_nodes, int more_each) {
    const Choice choice{Algorithm::ring, Protocol::ll, 1};
    const Call call = benchmark_call(Collective::broadcast, 2_KiB, DataType::uint8, 2, Rank{0});
    return (predict({machine, more_nodes, more_each}, call, choice).time -
            predict({machine, nodes, each}, call, choice).time)
        .count();
  };
  EXPECT_NEAR(added_by_two_hops(1, 2, 1, 4), 2 * (1 + 0.5 + 1.024), 0.1);
  EXPECT_NEAR(added_by_two_hops(2, 1, 4, 1), 2 * (5 + 0.5 + 4.096), 0.1);
}

TEST(CostModel, LargeCallsNameTheLinkThatLimitsThem) {
  const Cost pair = cost_of({test::mesh_machine(8), 1, 2}, Collective::allreduce, 1_GiB, {});
  EXPECT_THAT((1_GiB / pair.time).gb_per_s(), nearly_fills(50));
  EXPECT_THAT(pair.limit, testing::HasSubstr("xGMI"));
  const Cost mesh = cost_of({test::mesh_machine(8), 1, 8}, Collective::allgather, 1_GiB, {});
  EXPECT_THAT((1_GiB / mesh.time).gb_per_s() * 7 / 8, nearly_fills(7 * 50));
  const Cost incast =
      cost_of({test::mesh_machine(1), 100, 1}, Collective::gather, 1_GiB, {Algorithm::direct});
  EXPECT_NEAR((1_GiB / incast.time).gb_per_s(), 50, 1);
  EXPECT_EQ(incast.limit, "node 0 NIC 0 in");
  const Choice narrow{.channels = 1};
  EXPECT_EQ(cost_of({test::mesh_machine(8), 1, 8}, Collective::allreduce, 1_GiB, narrow).limit,
            "lanes");
}

TEST(CostModel, ADemandIsPricedUnderOtherParameters) {
  Machine machine = test::mesh_machine(4);
  const Call call = benchmark_call(Collective::allreduce, 64_MiB, DataType::float32, 8, Rank{0});
  const Demand demand({machine, 2, 4}, call, {});
  const Time before = demand.time(machine.performance);
  machine.performance.gpu_link_rate = Rate::gb_per_s(20);
  machine.performance.protocols.simple.proxy.message = Time{1};
  EXPECT_GT(demand.time(machine.performance), 2 * before);
  EXPECT_NEAR(demand.time(machine.performance) / predict({machine, 2, 4}, call, {}).time, 1, 0.01);
}

TEST(CostModel, PricesEveryChoiceOfAnyJob) {
  const Machine machine = preset("mi300x");
  const Time launch = launch_time(machine.performance, KernelKind::interpreter);
  for (const std::vector<int>& layout :
       {std::vector{1}, {3}, {16}, {7, 8}, {1, 8}, {2, 2, 2, 2, 2, 2}}) {
    const Topology job(machine, place_in_order(machine, layout));
    for (const Collective collective : every<Collective>()) {
      for (const Choice choice : choices_for(collective)) {
        if (choice.protocol == Protocol::ll128 || obstacle(job, {.collective = collective}, choice))
          continue;
        EXPECT_EQ(cost_of(job, collective, 0_B, choice).time, launch);
        const Time small = cost_of(job, collective, 1_KiB, choice).time;
        EXPECT_GT(small, launch);
        EXPECT_GT(cost_of(job, collective, 64_MiB, choice).time, small);
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
