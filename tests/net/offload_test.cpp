// Network offload in the plan: one capability decides steps and channels, for kernel and proxy.
#include <gmock/gmock.h>

#include "model/machine/machine_file.hpp"
#include "tests/support/planned_job.hpp"

namespace lockstep::test {
namespace {

/// One MI355X on each node, with `nics` NICs beside it.
Topology one_rank_a_node(int nodes, bool offload, int nics = 1) {
  Machine machine = preset("mi355x");
  machine.capabilities.net_offload = offload;
  for (int nic = 0; nic < nics; ++nic) machine.nics[nic].attachment = machine.gpus[0];
  return {machine, nodes, 1};
}

PlannedJob planned(Topology topology, Collective collective, Bytes size, bool registered,
                   int channels = 0) {
  return {std::move(topology), collective, size,      {.channels = channels},
          DataType::uint8,     Rank{0},    registered};
}

/// The steps on which the rank's kernel agrees with the proxies of all other ranks.
std::uint64_t steps_agreed_with_peers(const PlannedJob& job, int rank) {
  std::uint64_t steps = 0;
  for (const Plan& peer : job.plans) {
    if (peer.rank != Rank{rank}) steps += verify_proxy(job.topology, job.plans[rank], peer);
  }
  return steps;
}

TEST(Offload, IsOffOnAmdAndOnOnNvidia) {
  EXPECT_FALSE(preset("mi300x").capabilities.net_offload);
  EXPECT_FALSE(preset("mi355x").capabilities.net_offload);
  EXPECT_TRUE(preset("h100").capabilities.net_offload);
}

TEST(Offload, WhenOffARegisteredAllGatherIsTheUnregisteredOne) {
  const Topology topology = one_rank_a_node(2, false);
  const PlannedJob registered = planned(topology, Collective::allgather, 22_MiB, true);
  const PlannedJob plain = planned(topology, Collective::allgather, 22_MiB, false);
  EXPECT_EQ(hash(registered.plans[0]), hash(plain.plans[0]));
  EXPECT_GT(registered.plans[0].thread_blocks.size(), 8);
}

TEST(Offload, WhenOnAnAllGatherHasAChannelForEachNicAndAStepForEachBlock) {
  const PlannedJob job = planned(one_rank_a_node(4, true, 2), Collective::allgather, 44_MiB, true);
  EXPECT_EQ(job.plans[0].thread_blocks.size(), 2);
  EXPECT_EQ(steps_agreed_with_peers(job, 0), 2 * (3 + 3));
  EXPECT_NO_THROW(job.prove(Depth::every_step));
}

TEST(Offload, ARegisteredBroadcastKeepsItsCapEitherWay) {
  for (const bool offload : {false, true}) {
    const Topology topology = one_rank_a_node(3, offload, 2);
    const PlannedJob job = planned(topology, Collective::broadcast, 64_MiB, true);
    EXPECT_EQ(job.plans[0].thread_blocks.size(), 2);
    EXPECT_EQ(job.plans[0].loops[0].offloaded, offload);
    EXPECT_NO_THROW(job.prove());
    EXPECT_GT(planned(topology, Collective::broadcast, 64_MiB, false).plans[0].thread_blocks.size(),
              2);
  }
}

TEST(Offload, NeedsOneRankOnEachNode) {
  const PlannedJob job = planned({preset("h100"), 2, 2}, Collective::allgather, 64_MiB, true);
  EXPECT_FALSE(job.plans[0].loops[0].offloaded);
}

TEST(Offload, ThreeGibibytesARankAreProvedWithNoPayload) {
  for (const bool offload : {false, true}) {
    const PlannedJob job =
        planned(one_rank_a_node(8, offload), Collective::allgather, 3_GiB * 8, true, 2);
    const std::uint64_t slices = pieces_in(3_GiB / 2, job.plans[0].loops[0].slice);
    EXPECT_EQ(slices == 2, offload);
    EXPECT_EQ(steps_agreed_with_peers(job, 5), 2 * slices * (7 + 7));
    EXPECT_NO_THROW(job.prove());
  }
}

TEST(Offload, TheVerifierCatchesAProxyOrAPeerWithTheOtherSchedule) {
  PlannedJob ordinary = planned(one_rank_a_node(2, false), Collective::allgather, 22_MiB, true, 1);
  const PlannedJob offloaded =
      planned(one_rank_a_node(2, true), Collective::allgather, 22_MiB, true, 1);
  EXPECT_THAT([&] { verify_proxy(ordinary.topology, ordinary.plans[0], offloaded.plans[0]); },
              testing::ThrowsMessage<Failure>(testing::ContainsRegex(
                  "step 0 .*kernel has [0-9]+ bytes and the proxy 11534336 offloaded bytes")));

  EXPECT_GT(steps_agreed_with_peers(ordinary, 0), 2);
  ordinary.plans[1] = offloaded.plans[1];
  EXPECT_THROW(steps_agreed_with_peers(ordinary, 0), Failure);
  EXPECT_THAT([&] { ordinary.prove(); },
              testing::ThrowsMessage<Failure>(testing::HasSubstr("11534336")));
}

TEST(Offload, TheVerifierRefusesToOffloadAReduction) {
  PlannedJob job = planned(one_rank_a_node(2, true), Collective::allreduce, 1_KiB, true);
  for (Plan& plan : job.plans) plan.loops[0].offloaded = true;
  EXPECT_THAT([&] { job.prove(); },
              testing::ThrowsMessage<Failure>(testing::HasSubstr("a NIC cannot run")));
}

}  // namespace
}  // namespace lockstep::test
