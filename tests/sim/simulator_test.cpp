#include "backend/sim/simulator.hpp"

#include <gmock/gmock.h>

#include <future>

#include "backend/sim/network.hpp"
#include "base/stop_flag.hpp"
#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/planned_job.hpp"
#include "tests/support/rewrites.hpp"

namespace lockstep::sim {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

Topology mesh_job(int nodes, int gpus) { return {test::mesh_machine(gpus), nodes, gpus}; }

RunOptions with_fault(std::string_view fault, Method method = Method::folded) {
  return {.method = method, .faults = {parse_fault(fault)}};
}

RunResult ring_allreduce(const Topology& topology, Bytes size, const RunOptions& options = {},
                         int channels = 0) {
  return simulate(topology, Collective::allreduce, size, DataType::float32, {.channels = channels},
                  options);
}

double bus_gb_per_s(const Topology& topology, Bytes size, const RunOptions& options = {}) {
  return (size / ring_allreduce(topology, size, options).time).gb_per_s() *
         bus_factor(Collective::allreduce, topology.ranks());
}

TEST(Simulator, OneStepTakesLaunchWorkAndLatency) {
  // 5 to launch; 0.5 + 10,000 B at 25 GB/s to send; 1 on the link; as long again to receive.
  const RunResult result = simulate(mesh_job(1, 2), Collective::broadcast, Bytes{10'000},
                                    DataType::int8, {.channels = 1});
  EXPECT_NEAR(result.time.count(), 5 + 0.9 + 1 + 0.9, 0.25);
}

TEST(Simulator, LlCutsThroughInsideANodeAndNotThroughAProxy) {
  const auto exchange = [](int nodes) {
    Machine machine = test::mesh_machine(2);
    machine.performance.protocols.ll.network = machine.performance.protocols.ll.gpu_link;
    return simulate({machine, nodes, 2 / nodes}, Collective::allgather, Bytes{32'000},
                    DataType::int8, {.protocol = Protocol::ll, .channels = 1})
        .time.count();
  };
  // The receiver needs 1.28 us for all 32,000 B on the wire, and waits only 1 us for them.
  EXPECT_NEAR(exchange(2) - exchange(1), 1, 0.1);
}

double folded_over_exact_allgather(const Topology& topology, Bytes size, Choice choice) {
  const auto time = [&](Method method) {
    return simulate(topology, Collective::allgather, size, DataType::float32, choice,
                    {.method = method})
        .time;
  };
  return time(Method::folded) / time(Method::exact);
}

TEST(Simulator, FoldingTellsAReceiveFromANodeFromOneInsideIt) {
  const Choice ring{.protocol = Protocol::ll, .channels = 1};
  EXPECT_NEAR(folded_over_exact_allgather(mesh_job(4, 4), 256_KiB, ring), 1, 1e-3);
}

TEST(Simulator, EqualTransfersOfAStepTakeAsLongInOneFlow) {
  // One node stands for all 40, so a step's transfers have one route, whose NIC sets their time.
  const Choice direct{.algorithm = Algorithm::direct, .channels = 1};
  EXPECT_NEAR(folded_over_exact_allgather(mesh_job(40, 1), 1_MiB, direct), 1, 1e-3);
}

TEST(Simulator, ARingGetsTheBandwidthOfTheLinksThatItCanUse) {
  // A link is idle only in the last step of each pass, which receives and does not send.
  const auto nearly_all_of = [](double rate) {
    return AllOf(testing::Gt(0.95 * rate), testing::Lt(rate));
  };
  EXPECT_THAT(bus_gb_per_s(mesh_job(1, 2), 1_GiB), nearly_all_of(50));
  EXPECT_THAT(bus_gb_per_s({test::mesh_machine(8), 1, 2}, 1_GiB), nearly_all_of(50));
  EXPECT_THAT(bus_gb_per_s(mesh_job(1, 8), 4_GiB), nearly_all_of(7 * 50));
}

TEST(Simulator, AFullFifoHoldsItsSenderBack) {
  Machine machine = test::mesh_machine(1);
  machine.performance.protocols[Protocol::simple].network.latency = Time{500};
  const RunResult result = simulate(Topology(machine, 2, 1), Collective::broadcast, 1_GiB,
                                    DataType::int8, {.channels = 1});
  // One FIFO of 1 MiB for each round trip.
  EXPECT_NEAR(result.time.count(), 1024 * 1000, 1024 * 20);
}

TEST(Simulator, RunsEveryCollectiveAlgorithmAndProtocol) {
  const Topology topology = mesh_job(2, 3);
  for (const Collective collective : every<Collective>()) {
    for (Choice choice : choices_for(collective)) {
      choice.channels = 2;
      if (obstacle(topology, {collective}, choice)) continue;
      SCOPED_TRACE(fmt::format("{} {} {}", collective, choice.algorithm, choice.protocol));
      const auto time = [&](Bytes size, Method method) {
        return simulate(topology, collective, size, DataType::int8, choice, {.method = method})
            .time.count();
      };
      EXPECT_GT(time(96_B, Method::folded), 10);
      EXPECT_NEAR(time(3_MiB, Method::folded) / time(3_MiB, Method::exact), 1, 0.02);
    }
  }
}

TEST(Simulator, PlaysNoMoreForALargerMessageOrMoreNodes) {
  const RunResult small = ring_allreduce(mesh_job(8, 4), 64_GiB);
  const RunResult large = ring_allreduce(mesh_job(8, 4), 4096_GiB);
  EXPECT_LE(large.steps_played, small.steps_played);
  EXPECT_NEAR(large.time / small.time, 64, 0.5);
  const RunResult wide = ring_allreduce(mesh_job(64, 4), 4096_GiB);
  EXPECT_EQ(wide.thread_blocks, 8 * large.thread_blocks);
  EXPECT_EQ(wide.thread_blocks_played, large.thread_blocks_played);
}

TEST(Simulator, SkippingALongLapAgreesWithPlayingIt) {
  const Topology topology = mesh_job(64, 2);
  for (const char* fault : {"late-rank:0:0", "slow-nic:5:1:0.25", "late-rank:7:900"}) {
    const RunResult exact = ring_allreduce(topology, 32_MiB, with_fault(fault, Method::exact), 1);
    for (const Method method : {Method::folded, Method::priced}) {
      EXPECT_NEAR(ring_allreduce(topology, 32_MiB, with_fault(fault, method), 1).time / exact.time,
                  1, 0.02)
          << fault;
    }
  }
}

TEST(Simulator, FixedRatesFollowUnevenMessagesAndFillingPipelines) {
  const Topology topology = mesh_job(4, 4);
  const std::pair<Collective, Choice> calls[] = {
      {Collective::alltoallv, {.algorithm = Algorithm::direct, .channels = 4}},
      {Collective::allreduce, {.algorithm = Algorithm::tree, .channels = 24}}};
  for (const auto& call : calls) {
    const auto time = [&](Method method) {
      return simulate(topology, call.first, 48_MiB, DataType::float32, call.second,
                      {.method = method})
          .time;
    };
    EXPECT_NEAR(time(Method::priced) / time(Method::exact), 1, 0.05) << name_of(call.first);
  }
}

TEST(Simulator, PhasesThatArePricedApartStillShareASlowLink) {
  const auto time = [](Method method) {
    return simulate(mesh_job(3, 4), Collective::allreduce, 64_MiB, DataType::float32,
                    {.algorithm = Algorithm::hierarchical, .channels = 4},
                    with_fault("slow-link:1:0:1:0.01", method))
        .time;
  };
  EXPECT_NEAR(time(Method::priced) / time(Method::exact), 1, 0.05);
}

TEST(Simulator, CountsTheBytesOnEachKindOfLink) {
  const RunResult result = ring_allreduce(mesh_job(2, 2), 64_MiB);
  const auto bytes_on = [&](ResourceKind kind) {
    return std::ranges::find(result.links, kind, &LinkUse::kind)->bytes;
  };
  // Each of the ring's four hops carries 2 x 3/4 of the message, and two of them leave a node.
  EXPECT_EQ(bytes_on(ResourceKind::nic), 192_MiB);
  EXPECT_EQ(bytes_on(ResourceKind::gpu_link), 192_MiB);
}

TEST(Simulator, ManyThreadsCanUseIt) {
  const auto run = [] { return ring_allreduce(mesh_job(2, 2), 8_MiB).time; };
  std::future<Time> other = std::async(std::launch::async, run);
  EXPECT_EQ(run(), other.get());
}

TEST(Simulator, GoesOnAfterItIsStopped) {
  const Topology topology = mesh_job(2, 2);
  const Time before = ring_allreduce(topology, 64_MiB).time;
  const auto stop = [](std::string_view stage, double) {
    if (stage == "playing") throw std::range_error("stop");
  };
  EXPECT_THROW(ring_allreduce(topology, 1_GiB, {.method = Method::exact, .progress = stop}),
               std::range_error);
  EXPECT_EQ(ring_allreduce(topology, 64_MiB).time, before);
}

TEST(Faults, ASlowLinkOrNicSetsThePaceAndIsNamed) {
  EXPECT_NEAR(bus_gb_per_s(mesh_job(1, 2), 1_GiB, with_fault("slow-link:0:1:0:0.5")), 25, 0.5);
  EXPECT_NEAR(bus_gb_per_s(mesh_job(4, 1), 1_GiB, with_fault("slow-nic:2:0:0.1")), 5, 0.1);
  EXPECT_NEAR(bus_gb_per_s(mesh_job(4, 1), 1_GiB, with_fault("slow-node:3:0.2")), 10, 0.2);
  const RunResult result = ring_allreduce(mesh_job(4, 2), 1_GiB, with_fault("slow-nic:2:1:0.1"));
  EXPECT_THAT(result.links.front().busiest, HasSubstr("node 2 NIC 1"));
  EXPECT_GT(result.links.front().peak_utilisation, 0.95);
}

/// Two leaves of one node each, with four NICs and two uplinks.
Topology two_leaves(int queue_pairs = 1, std::uint64_t seed = 1) {
  Machine machine = test::mesh_machine(4);
  machine.fabric = {.kind = FabricKind::fat_tree,
                    .nodes_per_leaf = 1,
                    .oversubscription = 2,
                    .seed = seed,
                    .queue_pairs = queue_pairs};
  return {machine, 2, 4};
}

TEST(Faults, EcmpAvoidsADeadUplinkAndNotASlowOne) {
  const RunResult slow = ring_allreduce(two_leaves(8), 256_MiB, with_fault("slow-uplink:1:0:0.1"));
  EXPECT_THAT(slow.links[0].busiest, HasSubstr("leaf 1 uplink 0"));
  EXPECT_NEAR(bus_gb_per_s(two_leaves(), 256_MiB, with_fault("dead-uplink:1:0")), 50, 2);
  const RunOptions both{.faults = {parse_fault("dead-uplink:1:0"), parse_fault("dead-uplink:0:1")}};
  EXPECT_THAT([&] { ring_allreduce(two_leaves(), 1_MiB, both); },
              ThrowsMessage<Failure>(HasSubstr("is down")));
  EXPECT_THAT([] { ring_allreduce(mesh_job(2, 2), 1_MiB, with_fault("dead-uplink:0:0")); },
              ThrowsMessage<BadInput>(HasSubstr("has no uplinks")));
}

TEST(Simulator, QueuePairsEvenOutEcmpCollisions) {
  const auto worst = [](int queue_pairs) {
    double least = 1e9;
    for (std::uint64_t seed = 1; seed <= 4; ++seed)
      least = std::min(least, bus_gb_per_s(two_leaves(queue_pairs, seed), 64_MiB));
    return least;
  };
  EXPECT_LT(worst(1), 68);
  EXPECT_THAT(worst(32), AllOf(testing::Gt(78), testing::Lt(100)));
}

TEST(Faults, ALateRankDelaysEveryone) {
  const Topology topology = mesh_job(2, 2);
  const Time late = ring_allreduce(topology, 1_KiB, with_fault("late-rank:3:5000")).time;
  EXPECT_NEAR((late - ring_allreduce(topology, 1_KiB).time).count(), 5000, 10);
}

TEST(Faults, AStallNamesItsCause) {
  const auto stall = [](const char* fault) {
    return [fault] { ring_allreduce(mesh_job(2, 2), 1_MiB, with_fault(fault)); };
  };
  EXPECT_THAT(stall("dead-rank:3"),
              ThrowsMessage<Failure>(
                  AllOf(HasSubstr("rank 3 (node 1) has gone"), Not(HasSubstr("rank 2")))));
  EXPECT_THAT(stall("dead-link:1:0:1"),
              ThrowsMessage<Failure>(AllOf(HasSubstr("rank 2 (node 1) waits for rank 3"),
                                           HasSubstr("node 1 xGMI 0>1 is down"))));
  EXPECT_THAT(stall("dead-nic:0:1"), ThrowsMessage<Failure>(HasSubstr("node 0 NIC 1")));
}

TEST(Faults, PlansThatDeadlockAreDiagnosed) {
  const Topology topology = mesh_job(1, 2);
  const auto receive_first = [&](Rank rank) {
    Plan ring =
        plan(topology, benchmark_call(Collective::allgather, 1_KiB, DataType::int8, 2, rank),
             {.channels = 1}, rank);
    ring.instructions[0] = {.first_port = 0, .repeat = 1, .moves = 1, .sources = 1, .sinks = 1};
    ring.instructions[1] = {.first_port = 2, .repeat = 1, .moves = 1, .sources = 1, .sinks = 1};
    const Port fifo{Rank{1 - index(rank)}, 0, PortKind::fifo};
    ring.ports = {fifo, {rank, 0, PortKind::output}, {rank, 0, PortKind::input}, fifo};
    return ring;
  };
  EXPECT_THAT([&] { simulate(topology, receive_first, {.method = Method::exact}); },
              ThrowsMessage<Failure>(
                  HasSubstr("rank 0 (node 0) waits for rank 1; rank 1 (node 0) waits for rank 0")));
}

TEST(Shortening, SaysWhenAnExtrapolationHasNotSettled) {
  // A tree fills and drains for longer than the cuts that can be afforded at this size.
  const auto run = [](Algorithm algorithm) {
    return simulate({preset("mi300x"), 16, 8}, Collective::allreduce, 1_GiB, DataType::float32,
                    {algorithm});
  };
  EXPECT_FALSE(run(Algorithm::tree).settled);
  EXPECT_TRUE(run(Algorithm::ring).settled);
}

TEST(Shortening, ARingWhoseOddRanksSplitARepeatTakesAsLongAsAnyOther) {
  const test::PlannedJob usual(mesh_job(32, 8), Collective::allreduce, 4_MiB, {.channels = 1});
  const auto run = [](const test::PlannedJob& job, Method method) {
    return simulate(job.topology, [&](Rank rank) { return job.plans[index(rank)]; },
                    {.method = method});
  };
  for (const Method method : {Method::folded, Method::priced}) {
    const Time expected = run(usual, method).time;
    for (const bool reorder : {false, true}) {
      test::PlannedJob job = usual;
      for (int rank = 1; rank < 256; rank += 2) test::split_repeats(job.plans[rank], 50, reorder);
      job.prove();
      const RunResult result = run(job, method);
      EXPECT_NEAR(result.time / expected, 1, 0.01);
      if (method == Method::priced) continue;
      // The halves are cut as one where they can be told to be alike. Otherwise all 511 are played.
      EXPECT_EQ(result.steps_played < 511 * result.thread_blocks_played, !reorder);
    }
  }
}

TEST(FlowNetwork, DropsItsFlowsWhenStoppedAndServesTheNextSimulation) {
  const std::array link{Rate::gb_per_s(1)};
  const std::array<Use, 1> route{{{0, 1}}};
  {
    StopFlag flag;
    const StopFlag::Scope scope(&flag);
    FlowNetwork network(link);
    for (int flow = 1; flow <= 100; ++flow) network.send(route, 1e6 * flow, {}, [] { FAIL(); });
    network.at(Time{5}, [&] { flag.raise(); });
    network.at(Time{7}, [] { FAIL(); });
    EXPECT_THROW(network.run(), Interrupted);
    EXPECT_NEAR(network.now().count(), 7, 0.01);
  }
  FlowNetwork network(link);
  Time arrival{};
  network.send(route, 1e6, {}, [&] { arrival = network.now(); });
  network.run();
  EXPECT_NEAR(arrival.count(), 1000, 0.01);
}

}  // namespace
}  // namespace lockstep::sim
