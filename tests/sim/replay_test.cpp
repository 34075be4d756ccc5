#include "backend/sim/replay.hpp"

#include <gmock/gmock.h>

#include "model/algorithms/planner.hpp"
#include "tests/support/machines.hpp"

namespace lockstep::sim {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// On four nodes with one GPU and one NIC each, and every call by ring.
class Replaying : public testing::Test {
 protected:
  JobReplay run(const std::string& statements, const RunOptions& options = {}) {
    workload_ = parse_workload("lockstep-workload 2\n" + statements, "step");
    const Planner by_ring = [this](const Topology& where, const WorkloadOperation& what) {
      ++planned_;
      return Planned{
          {}, [&](Rank rank) {
            const int ranks = where.ranks();
            const Call call =
                what.stated_call(ranks, rank)
                    .value_or(benchmark_call(*what.collective, what.bytes, what.type, ranks, rank));
            const bool direct = is_point_to_point(call.collective);
            return plan(where, call, {direct ? Algorithm::direct : Algorithm::ring}, rank);
          }};
    };
    whole_ = Replayer(by_ring, options).replay(topology_, workload_);
    return whole_.jobs[0];
  }

  static RunOptions with_fault(const char* fault) { return {.faults = {parse_fault(fault)}}; }

  /// Two nodes under each leaf, which has one uplink at a NIC's rate.
  void use_thin_fabric() {
    Machine machine = test::mesh_machine(1);
    machine.fabric = {.kind = FabricKind::fat_tree, .nodes_per_leaf = 2, .oversubscription = 2};
    topology_ = {machine, 4, 1};
  }

  Replay whole_;
  int planned_ = 0;
  Topology topology_{test::mesh_machine(1), 4, 1};
  Workload workload_;
  double call_ =
      simulate(topology_, Collective::allreduce, 256_MiB, DataType::float32, {}).time.count();
};

TEST_F(Replaying, AStreamRunsInOrder) {
  const JobReplay step = run("compute 1ms\nrepeat 2\nallreduce 256M\nend");
  EXPECT_NEAR(step.step.count(), 1000 + 2 * call_, 0.01);
  EXPECT_NEAR(step.exposed.count(), 2 * call_, 0.01);
  EXPECT_THAT(step.bottleneck, HasSubstr("allreduce on line 4, bound by node 0 NIC 0"));
}

TEST_F(Replaying, OneRunServesLikeRailsAndNotASlowerOne) {
  Machine machine = test::mesh_machine(3);
  machine.nics[2].rate = Rate::gb_per_s(40);
  topology_ = {machine, 4, 3};
  const std::string step = "group rail size=4 stride=3\nallreduce 256M group=rail";
  const auto summary = [&](const std::string& statements, Method method) {
    planned_ = 0;
    const JobReplay job = run(statements, {.method = method});
    return std::pair(std::round(job.step.count() / 100), job.bottleneck);
  };
  const auto exact = summary(step, Method::exact);
  EXPECT_EQ(planned_, 3);
  EXPECT_EQ(summary(step, Method::folded).first, exact.first);
  EXPECT_EQ(planned_, 2);
  EXPECT_THAT(summary(step + " on=1,4,7,10", Method::folded).second, HasSubstr("NIC 1"));
}

TEST_F(Replaying, ComputationHidesACallOnAnotherStream) {
  const JobReplay hidden = run("allreduce 256M stream=side\ncompute 20ms\nwait side");
  EXPECT_NEAR(hidden.step.count(), 20'000, 0.01);
  EXPECT_EQ(hidden.exposed, Time{});
  EXPECT_EQ(hidden.bottleneck, "computation");
  EXPECT_THAT(run("allreduce 256M\ncompute 20ms").bottleneck,
              HasSubstr("computation, and then allreduce on line 2"));
  EXPECT_NEAR(
      run("allreduce 256M stream=side\ncompute 3ms\ncompute 1ms after=side").exposed.count(),
      call_ - 3000, 0.01);
}

TEST_F(Replaying, CallsSlowEachOtherOnlyWhereTheyShareLinks) {
  EXPECT_NEAR(run("allreduce 256M stream=a\nallreduce 256M stream=b").step.count() / call_, 2,
              0.04);
  const Time alone = run("group a ranks=0,1\nallreduce 256M group=a").step;
  EXPECT_EQ(run("group a ranks=0,1\ngroup b ranks=2,3\nallreduce 256M group=a\nallreduce 256M "
                "group=b stream=b")
                .step,
            alone);
}

TEST_F(Replaying, CommunicatorsInsideDifferentNodesDoNotMeet) {
  topology_ = {test::mesh_machine(2), 2, 2};
  const Time alone = run("group one ranks=0,1\nallreduce 256M group=one").step;
  EXPECT_EQ(run("group each size=2\nallreduce 256M group=each").step, alone);
}

TEST_F(Replaying, ALongListOfCallsIsSummedUp) {
  std::string calls;
  for (int i = 0; i < 100; ++i) calls += "allreduce 1M\nallgather 1M\n";
  const JobReplay step = run(calls);
  ASSERT_EQ(step.lines.size(), 2U);
  EXPECT_EQ(step.lines[1].operation->line, 3);
  EXPECT_EQ(step.lines[1].calls, 100);
}

TEST_F(Replaying, AStreamWaitsForEachOfSeveralOthers) {
  const JobReplay step =
      run("compute 3ms stream=a\ncompute 1ms stream=b\ncompute 5ms stream=c after=b\n"
          "compute 9ms stream=b\ncompute 7ms after=a,c");
  EXPECT_NEAR(step.step.count(), 1000 + 5000 + 7000, 0.01);
}

TEST_F(Replaying, FaultsApply) {
  const auto with = [&](const char* fault) {
    return run("allreduce 256M", with_fault(fault)).step.count();
  };
  EXPECT_NEAR(with("late-rank:2:700"), call_ + 700, 0.01);
  EXPECT_NEAR(with("slow-nic:2:0:0.5") / call_, 2, 0.04);
  EXPECT_THAT([&] { with("dead-rank:2"); }, ThrowsMessage<Failure>(HasSubstr("rank 2 ")));
}

TEST_F(Replaying, CallsOfDifferentProgramsMeetInOrder) {
  const JobReplay step =
      run("on 0-2\ncompute 1ms\nallreduce 256M\nend\non 3\ncompute 5ms\nallreduce 256M\nend");
  EXPECT_NEAR(step.step.count(), 5000 + call_, 0.01);
  EXPECT_EQ(whole_.ranks_played, 2);
  EXPECT_EQ(step.breakdown.straggler, Rank{3});
  EXPECT_NEAR(step.breakdown.computation.count(), 2000, 0.01);
  EXPECT_NEAR(step.breakdown.straggling.count(), 3000, 0.01);
}

TEST_F(Replaying, AMessageWaitsForBothOfItsEnds) {
  const Time message = run("send 50M to=1 on=0\nrecv 50M from=0 on=1").step;
  EXPECT_NEAR(message / (50_MiB / Rate::gb_per_s(50)), 1, 0.03);
  const JobReplay chain = run("recv 50M from=-1 on=1-3\ncompute 2ms\nsend 50M to=+1 on=0-2");
  EXPECT_NEAR(chain.step.count(), 8000 + 3 * message.count(), 0.01);
  EXPECT_NEAR(chain.breakdown.bubble.count(), 6000, 0.01);
  EXPECT_NEAR(run("send 50M to=+1 stream=out\nrecv 50M from=-1").step / message, 1, 1e-6);
  EXPECT_EQ(whole_.ranks_played, 1);
}

TEST_F(Replaying, WhatCannotRunIsExplained) {
  EXPECT_THAT(
      [&] { run("on 0-1\nsend 1M to=+1 group=all\nend\nrecv 1M from=0 on=1"); },
      ThrowsMessage<Failure>(HasSubstr(
          "rank 0 is in send of 1 MiB on line 3, and waits for rank 1; rank 1 is in send of "
          "1 MiB on line 3, and waits for rank 2, which makes no more calls")));
  const std::pair<const char*, const char*> cases[] = {
      {"allreduce 1M on=0\nallreduce 2M on=1-3", "calls do not match"},
      {"send 1M to=0", "step:2: rank 0 is its own peer"},
      {"send 1M to=4 on=0", "step:2: the peer is 4"},
      {"compute 1ms on=4", "step:2: this runs on rank 4"},
      {"alltoallv counts=1,2", "step:2: the counts are for 2 ranks"},
      {"alltoallv 1M skew=5", "step:2: a skew of 5 is more than the 4 ranks"},
      {"job a ranks=0-2\ncompute 1ms\nend\njob b ranks=2\nend", "step:5: jobs 'a' and 'b' both"},
  };
  for (const auto& bad : cases)
    EXPECT_THAT([&] { run(bad.first); }, ThrowsMessage<BadInput>(HasSubstr(bad.second)));
}

TEST_F(Replaying, AHotExpertIsTheStragglerAndItsLinkTheLimit) {
  const Time even = run("alltoallv 64M skew=1").step;
  const JobReplay skewed = run("alltoallv 64M skew=2 hot=2\ncompute 1ms skew=2 hot=2");
  EXPECT_NEAR(skewed.breakdown.communication / even, 2, 0.1);
  EXPECT_EQ(skewed.breakdown.link, "node 2 NIC 0 in");
  EXPECT_EQ(skewed.breakdown.straggler, Rank{2});
  EXPECT_NEAR(skewed.breakdown.straggling.count(), 1000, 0.01);
}

TEST_F(Replaying, JobsThatShareAnUplinkAreEachToldSo) {
  use_thin_fabric();
  const std::string first = "job a ranks=0,2\nallreduce 256M\nend\n";
  const JobReplay alone = run(first);
  EXPECT_THAT(alone.breakdown.link, HasSubstr("NIC"));
  run(first + "job b ranks=1,3\nallreduce 256M\ncompute 1ms\nend");
  ASSERT_EQ(whole_.jobs.size(), 2U);
  EXPECT_NEAR(whole_.jobs[0].step / (512_MiB / Rate::gb_per_s(50)), 1, 0.01);
  EXPECT_NEAR((whole_.jobs[1].step - whole_.jobs[0].step).count(), 1000, 0.01);
  for (const JobReplay& job : whole_.jobs) {
    EXPECT_THAT(job.bottleneck, HasSubstr("uplink"));
    EXPECT_THAT(job.lines[0].limit, HasSubstr("uplink"));
  }
}

TEST_F(Replaying, LikeMessagesShareAnUplinkThoughOneIsPlayed) {
  const std::string across = "send 256M to=+2 on=0-1\nrecv 256M from=-2 on=2-3";
  const Time on_a_switch = run(across).step;
  use_thin_fabric();
  EXPECT_NEAR(run(across).step / on_a_switch, 2, 0.02);
  EXPECT_EQ(whole_.ranks_played, 2);
}

TEST_F(Replaying, TheCulpritMayBeALinkThatTheLastRankNeverUses) {
  const JobReplay step = run("group pairs size=2\nallreduce 256M group=pairs\nallreduce 4",
                             with_fault("slow-nic:3:0:0.25"));
  EXPECT_EQ(step.last_rank, Rank{0});
  EXPECT_THAT(step.bottleneck, HasSubstr("allreduce on line 3, bound by node 3 NIC 0"));
  EXPECT_EQ(step.breakdown.straggler, std::nullopt);
}

TEST(ReplayingOnLikeNodes, OneNodeIsPlannedAndTheStepIsTheSame) {
  const Topology topology(test::mesh_machine(2), 40, 2);
  const Workload workload = parse_workload(
      "lockstep-workload 2\ngroup rails stride=2\nallgather 40M group=rails\n"
      "reducescatter 80M stream=side",
      "step");
  const auto replay = [&](bool circulant, int& plans) {
    const Planner direct = [&](const Topology& where, const WorkloadOperation& what) {
      const auto plan_of = [&](Rank rank) {
        ++plans;
        return plan(where,
                    benchmark_call(*what.collective, what.bytes, what.type, where.ranks(), rank),
                    {Algorithm::direct}, rank);
      };
      return Planned{.plan_of = plan_of, .circulant = circulant};
    };
    return Replayer(direct, {}).replay(topology, workload);
  };
  int few = 0;
  int all = 0;
  const Replay by_one = replay(true, few);
  const Replay by_all = replay(false, all);
  EXPECT_LT(few, all / 5);
  EXPECT_NEAR(by_one.step() / by_all.step(), 1, 0.01);
  EXPECT_EQ(by_one.links[0].bytes, by_all.links[0].bytes);
}

TEST_F(Replaying, ASlowGpuIsNamed) {
  const JobReplay step = run("compute 10ms\nallreduce 256M", with_fault("slow-gpu:2:0:0.25"));
  EXPECT_EQ(step.bottleneck, "waiting for rank 2");
  EXPECT_NEAR(step.breakdown.computation.count(), 10'000, 0.01);
  EXPECT_NEAR(step.breakdown.straggling.count(), 30'000, 0.01);
}

}  // namespace
}  // namespace lockstep::sim
