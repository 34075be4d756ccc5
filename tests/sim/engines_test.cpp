#include "backend/sim/engines.hpp"

#include <gmock/gmock.h>

#include "model/algorithms/planner.hpp"
#include "model/cost/cost.hpp"
#include "tests/support/machines.hpp"

namespace lockstep::sim {
namespace {

Machine with_engines(int count, Interconnect interconnect = Interconnect::xgmi) {
  Machine machine = test::mesh_machine(8);
  machine.engines = {.count = count, .batch = Time{3}, .copy = Time{1}};
  machine.interconnect = interconnect;
  if (interconnect == Interconnect::nvswitch) machine.links.clear();
  return machine;
}

struct PutJob {
  Topology topology;
  Bytes size = 35'000'000_B;  ///< 100 us to each of seven peers
  bool uneven = false;
  std::uint64_t seed = 0;
  Bytes chunk = 0_B;
  bool batched = true;
  std::vector<Fault> faults;

  double microseconds() const {
    const Cluster cluster(topology.machine(), topology.nodes());
    const auto rounds_of = [&](Rank rank) {
      const Call call =
          one_sided::exchange_call(size, DataType::uint8, topology.ranks(), rank, uneven, seed);
      return one_sided::plan_rounds(topology, one_sided::exchange_operations(topology, call, rank),
                                    rank, chunk);
    };
    return simulate_rounds({cluster, topology, rounds_of, {}, batched}, {.faults = faults})
        .time.count();
  }
};

/// The launch, a batch, a launch of signals and their latency.
constexpr double kAroundCopies = 5 + 3 + 3 + 1;

TEST(CopyEngines, EachMakesOneCopyAtATime) {
  for (const auto& [engines, turns] : {std::pair{14, 1}, {7, 1}, {4, 2}, {2, 4}, {1, 7}}) {
    EXPECT_NEAR((PutJob{{with_engines(engines), 1, 8}}.microseconds()), kAroundCopies + turns * 101,
                0.01);
  }
}

TEST(CopyEngines, HaveARateOfTheirOwn) {
  Machine machine = with_engines(7);
  machine.engines.rate = Rate::gb_per_s(25);
  EXPECT_NEAR((PutJob{{machine, 1, 8}}.microseconds()), kAroundCopies + 201, 0.01);
}

TEST(CopyEngines, RunSingleCopiesOneAfterAnother) {
  const PutJob job{.topology = {with_engines(14), 1, 8}, .batched = false};
  EXPECT_NEAR(job.microseconds(), kAroundCopies + 6 * 3 + 7 * 101, 0.01);
}

/// On a switch they change who meets whom at a port, for better or worse.
TEST(CopyEngines, WavesCanHelpOnASwitchAndNotWhereEachPeerHasALinkAndAnEngine) {
  const auto speedups = [](const Machine& machine) {
    std::vector<double> all;
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      PutJob job{.topology = {machine, 1, 8}, .size = 112_MiB, .uneven = true, .seed = seed};
      const double without = job.microseconds();
      job.chunk = 8_MiB;
      all.push_back(without / job.microseconds());
    }
    return all;
  };
  EXPECT_THAT(speedups(with_engines(1, Interconnect::nvswitch)),
              testing::Contains(testing::Gt(1.1)));
  EXPECT_THAT(speedups(with_engines(14)),
              testing::Each(testing::AllOf(testing::Gt(0.95), testing::Lt(1))));
}

TEST(CopyEngines, PutsToAnotherNodeTakeItsNicAndAReceipt) {
  PutJob job{.topology = {with_engines(1), 2, 1}, .size = 5'000'000_B};
  EXPECT_NEAR(job.microseconds(), 5 + 3 + 100 + 2 * 5, 0.01);
  job.faults = {parse_fault("slow-nic:0:0:0.5")};
  EXPECT_NEAR(job.microseconds(), 5 + 3 + 200 + 2 * 5, 0.01);
  job.faults = {parse_fault("dead-nic:0:0")};
  EXPECT_THAT([&] { job.microseconds(); },
              testing::ThrowsMessage<Failure>(testing::HasSubstr("is down")));
}

TEST(CopyEngines, AWaitForTooManySignalsIsAStall) {
  const Topology topology(with_engines(1), 1, 2);
  const Cluster cluster(topology.machine(), 1);
  const auto rounds_of = [&](Rank rank) {
    using one_sided::Operation;
    const Operation operation =
        rank == Rank{0} ? Operation{.peer = Rank{1}, .awaited = 2} : Operation{Rank{0}};
    return one_sided::plan_rounds(topology, {&operation, 1}, rank, 0_B);
  };
  EXPECT_THAT([&] { simulate_rounds({cluster, topology, rounds_of}); },
              testing::ThrowsMessage<Failure>(testing::HasSubstr("rank 1 never sends")));
}

TEST(CopyEngines, TheCostModelAgreesWithTheSimulator) {
  for (const Machine& machine :
       {with_engines(14), with_engines(3), with_engines(1, Interconnect::nvswitch)}) {
    const Topology topology(machine, 1, 8);
    for (const Bytes size : {1_KiB, 8_MiB, 16_GiB}) {
      Call call = benchmark_call(Collective::alltoall, size, DataType::uint8, 8, Rank{0});
      call.registered = true;
      const auto plan_of = [&](Rank rank) { return plan(topology, call, {Algorithm::ce}, rank); };
      EXPECT_NEAR(predict(topology, call, {Algorithm::ce}).time / simulate(topology, plan_of).time,
                  1, 0.02);
    }
  }
}

}  // namespace
}  // namespace lockstep::sim
