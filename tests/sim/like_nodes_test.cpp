// Jobs whose nodes are alike, simulated with and without the knowledge of that.
#include <gmock/gmock.h>

#include "backend/sim/simulator.hpp"
#include "model/algorithms/planner.hpp"
#include "tests/support/machines.hpp"

namespace lockstep::sim {
namespace {

/// A job that counts how many of its plans are made.
struct CountedJob {
  Topology topology;
  Collective collective;
  Bytes size;
  Choice choice;
  int planned = 0;

  RunResult run(bool with_origin, const RunOptions& options = {}) {
    const Call call = benchmark_call(collective, size, DataType::int8, topology.ranks(), Rank{0});
    const auto plan_of = [&](Rank rank) {
      ++planned;
      return plan(topology, call, choice, rank);
    };
    planned = 0;
    return simulate(topology, plan_of, options,
                    with_origin ? std::optional(PlannedFrom{call, choice}) : std::nullopt);
  }
};

void expect_like_links(const RunResult& found, const RunResult& whole, double share) {
  ASSERT_EQ(found.links.size(), whole.links.size());
  for (const LinkUse& expected : whole.links) {
    const LinkUse& use = *std::ranges::find(found.links, expected.kind, &LinkUse::kind);
    const auto bytes = static_cast<double>(expected.bytes.count);
    EXPECT_NEAR(static_cast<double>(use.bytes.count), bytes, share * bytes);
    EXPECT_NEAR(use.links, expected.links, share * expected.links);
    EXPECT_NEAR(use.peak_utilisation, expected.peak_utilisation, share * expected.peak_utilisation);
  }
}

/// Thirteen nodes, whose three GPUs share two NICs.
Topology odd_job(bool dealt_to_nodes = false) {
  Machine machine = test::mesh_machine(3);
  machine.nics.resize(2);
  machine.fabric.kind = FabricKind::rail_only;
  std::vector<Place> places(39);
  for (int rank = 0; rank < 39; ++rank)
    places[rank] = dealt_to_nodes ? Place{rank % 13, rank / 13} : Place{rank / 3, rank % 3};
  return {machine, places};
}

TEST(LikeNodes, OneStandsForAllInACirculantJob) {
  using enum Collective;
  for (const bool dealt : {false, true}) {
    for (const auto& [collective, algorithm] : {std::pair(allreduce, Algorithm::doubling),
                                                {reducescatter, Algorithm::hierarchical},
                                                {alltoall, Algorithm::rail},
                                                {alltoall, Algorithm::direct},
                                                {allgather, Algorithm::direct}}) {
      SCOPED_TRACE(fmt::format("{} by {}, dealt: {}", collective, algorithm, dealt));
      CountedJob job{odd_job(dealt), collective, 64_KiB * 39, {algorithm, Protocol::simple, 2}};
      const RunResult whole = job.run(false);
      const RunResult found = job.run(true);
      EXPECT_EQ(job.planned < 10, !dealt || algorithm != Algorithm::direct);
      EXPECT_NEAR(found.time / whole.time, 1, 1e-3);
      EXPECT_EQ(found.thread_blocks, whole.thread_blocks);
      EXPECT_EQ(found.loads.size(), whole.loads.size());
      expect_like_links(found, whole, 1e-3);
    }
  }
}

TEST(LikeNodes, AreToldApartByAFaultOrByTheFabric) {
  CountedJob job{odd_job(), Collective::allgather, 256_KiB * 39, {Algorithm::hierarchical}};
  const RunOptions slow{.faults = {parse_fault("slow-nic:7:0:0.1")}};
  EXPECT_GT(job.run(true, slow).time, 2 * job.run(true).time);

  Machine thin = job.topology.machine();
  thin.fabric = {.kind = FabricKind::fat_tree, .nodes_per_leaf = 4, .oversubscription = 16};
  const Time on_one_switch = job.run(true).time;
  job.topology = {thin, 13, 3};
  EXPECT_GT(job.run(true).time, 1.5 * on_one_switch);
}

TEST(LikeNodes, FewerOfThemGiveTheTimeOfALogarithmicJob) {
  Machine machine = test::mesh_machine(1);
  machine.performance.noise = Time{0.1};
  for (const auto& [collective, algorithm, size] :
       {std::tuple(Collective::allreduce, Algorithm::tree, 256_KiB),
        {Collective::broadcast, Algorithm::tree, 1_MiB},
        {Collective::allreduce, Algorithm::butterfly, 1_KiB}}) {
    SCOPED_TRACE(fmt::format("{} by {}", collective, algorithm));
    CountedJob job{{machine, 4096, 1}, collective, size, {algorithm, Protocol::simple, 2}};
    const RunResult whole = job.run(false, {.method = Method::priced});
    const RunResult found = job.run(true);
    EXPECT_EQ(job.planned, 1);
    EXPECT_NEAR(found.time / whole.time, 1, 0.01);
    expect_like_links(found, whole, 0.02);
  }
}

TEST(Simulator, RefusesAJobPastALimitBeforeItIsPlanned) {
  const auto refused_for = [](const char* cause) {
    return testing::ThrowsMessage<BadInput>(testing::HasSubstr(cause));
  };
  CountedJob job{
      {test::mesh_machine(8), 1024, 8}, Collective::reducescatter, 1_GiB, {Algorithm::direct}};
  EXPECT_THAT([&] { job.run(true); }, refused_for("million FIFOs"));
  EXPECT_LE(job.planned, 3);
  job.choice = {Algorithm::ring};
  EXPECT_THAT([&] { job.run(true, {.method = Method::exact}); }, refused_for("million steps"));
  EXPECT_LE(job.planned, 3);

  EXPECT_THAT([&] { require_simulable({test::mesh_machine(8), 2048, 8}, Collective::alltoallv); },
              refused_for("million FIFOs"));
}

}  // namespace
}  // namespace lockstep::sim
