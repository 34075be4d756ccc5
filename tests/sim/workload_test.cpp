#include "model/workload/workload.hpp"

#include <gmock/gmock.h>

#include "backend/sim/replay.hpp"
#include "base/files.hpp"
#include "model/algorithms/planner.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/program.hpp"

namespace lockstep::sim {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string sample_text(const std::string& name) {
  return read_file(test::source_path("tests/sim/samples/" + name), 1_MiB);
}

Workload workload_of(const std::string& statements) {
  return parse_workload("lockstep-workload 1\n" + statements, "step");
}

TEST(WorkloadFile, VersionOneOpensAndIsWrittenBack) {
  const std::string expected = R"(lockstep-workload 1
ranks 8
group pairs size=2
group rails stride=2
group ends ranks=0,7
compute 1500us stream=main
allreduce 4194304 dtype=bfloat16 group=pairs stream=main
reducescatter 8388608 dtype=float group=rails after=main stream=side
compute 250us stream=main
allreduce 4194304 dtype=bfloat16 group=pairs stream=main
reducescatter 8388608 dtype=float group=rails after=main stream=side
compute 250us stream=main
compute 0us after=side stream=main
broadcast 1024 dtype=float root=1 group=ends stream=main
)";
  EXPECT_EQ(workload_text(parse_workload(sample_text("version-1.workload"), "step")), expected);
  EXPECT_EQ(workload_text(parse_workload(expected, "step")), expected);
}

TEST(WorkloadFile, IsReadHoweverItWasSaved) {
  const char* untidy =
      "\xEF\xBB\xBF# a title\r\n\r\nLockstep-Workload\t1\r\n  All_Reduce 1m DType=Half \r\nCOMPUTE "
      "2MS";
  EXPECT_EQ(workload_text(parse_workload(untidy, "step")),
            workload_text(workload_of("allreduce 1M dtype=half\ncompute 2000us\n")));
}

TEST(WorkloadFile, AnErrorNamesTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "step: the workload has no operations"},
      {"allredux 1M", "step:2: unknown statement 'allredux'"},
      {"allreduce", "step:2: 'allreduce' needs a size"},
      {"allreduce 1M colour=red", "step:2: 'allreduce' has no option 'colour'"},
      {"allreduce 1M group=tp", "step:2: no group 'tp'"},
      {"compute 5", "step:2: '5' is not a time"},
      {"compute -1ms", "step:2: a time must be"},
      {"compute 1ms\nwait nothing", "step:3: nothing runs on a stream 'nothing'"},
      {"repeat 2\ncompute 1ms", "step:2: this 'repeat' has no 'end'"},
      {"repeat 9999\nrepeat 9999\ncompute 1ms\nend\nend", "step:6: this makes 99980001 operations"},
      {"group a ranks=1,1", "step:2: group 'a' lists a rank twice"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { workload_of(bad.first); }, ThrowsMessage<BadInput>(HasSubstr(bad.second)));
  }
  EXPECT_THAT([] { parse_workload("lockstep-workload 2\n", "step"); },
              ThrowsMessage<BadInput>(HasSubstr("version 2")));
}

TEST(WorkloadFile, AGroupDividesTheRanks) {
  const auto pair = [](int a, int b) { return std::vector{Rank{a}, Rank{b}}; };
  const CommunicatorGroup group{.name = "g", .size = 2, .stride = 2};
  EXPECT_THAT(group.communicators(8), ElementsAre(pair(0, 2), pair(1, 3), pair(4, 6), pair(5, 7)));
  EXPECT_THAT([&] { group.communicators(6); }, ThrowsMessage<BadInput>(HasSubstr("multiple of 4")));
}

TEST(WorkloadLog, GivesOneGpusCallsAndItsCommunicators) {
  const std::string expected = R"(lockstep-workload 1
group comm1 size=4
group comm2 size=2 stride=2
allreduce 4194304 dtype=float group=comm1 stream=stream1
allgather 16384 dtype=bfloat16 group=comm2 stream=stream2
broadcast 100 dtype=uint8 root=3 group=comm1 stream=stream1
alltoall 16384 dtype=float group=comm1 stream=stream1
)";
  const std::string log = sample_text("calls.log");
  ASSERT_TRUE(is_nccl_log(log));
  EXPECT_EQ(workload_text(workload_from_log(log, "log", 4, 2)), expected);
  const std::string unfinished =
      "node0:100:100 [0] NCCL INFO Reduce: opCount 9 sendbuff 0x7f00 rec";
  const Workload killed = workload_from_log(log + unfinished, "log", 4, 2);
  EXPECT_EQ(workload_text(killed), expected);
  EXPECT_THAT(killed.notes, testing::Contains(HasSubstr("line 22: it is cut short")));
  EXPECT_THAT([] { workload_from_log("a:1:1 [0] NCCL INFO Bootstrap\n", "log", 4, 2); },
              ThrowsMessage<BadInput>(HasSubstr("NCCL_DEBUG_SUBSYS")));
}

/// On four nodes with one GPU and one NIC each, and every call by ring.
class Replaying : public testing::Test {
 protected:
  Replay run(const std::string& statements, const RunOptions& options = {}) {
    workload_ = workload_of(statements);
    const Planner by_ring = [](const Topology& where, const WorkloadOperation& what) {
      return Planned{
          {}, [&](Rank rank) {
            return plan(
                where, benchmark_call(*what.collective, what.bytes, what.type, where.ranks(), rank),
                {}, rank);
          }};
    };
    return replay(topology_, workload_, by_ring, options);
  }

  Topology topology_{test::mesh_machine(1), 4, 1};
  Workload workload_;
  double call_ =
      simulate(topology_, Collective::allreduce, 256_MiB, DataType::float32, {}).time.count();
};

TEST_F(Replaying, AStreamRunsInOrder) {
  const Replay step = run("compute 1ms\nrepeat 2\nallreduce 256M\nend");
  EXPECT_NEAR(step.step.count(), 1000 + 2 * call_, 0.01);
  EXPECT_NEAR(step.exposed.count(), 2 * call_, 0.01);
  EXPECT_THAT(step.bottleneck, HasSubstr("allreduce on line 4, bound by node 0 NIC 0"));
}

TEST_F(Replaying, ComputationHidesACallOnAnotherStream) {
  const Replay hidden = run("allreduce 256M stream=side\ncompute 20ms\nwait side");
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
  const Replay step = run(calls);
  ASSERT_EQ(step.lines.size(), 2U);
  EXPECT_EQ(step.lines[1].operation->line, 3);
  EXPECT_EQ(step.lines[1].calls, 100);
}

TEST_F(Replaying, AStreamWaitsForEachOfSeveralOthers) {
  const Replay step =
      run("compute 3ms stream=a\ncompute 1ms stream=b\ncompute 5ms stream=c after=b\n"
          "compute 9ms stream=b\ncompute 7ms after=a,c");
  EXPECT_NEAR(step.step.count(), 1000 + 5000 + 7000, 0.01);
}

TEST_F(Replaying, FaultsApply) {
  const auto with = [&](const char* fault) {
    return run("allreduce 256M", {.faults = {parse_fault(fault)}}).step.count();
  };
  EXPECT_NEAR(with("late-rank:2:700"), call_ + 700, 0.01);
  EXPECT_NEAR(with("slow-nic:2:0:0.5") / call_, 2, 0.04);
  EXPECT_THAT([&] { with("dead-rank:2"); }, ThrowsMessage<Failure>(HasSubstr("rank 2 ")));
}

}  // namespace
}  // namespace lockstep::sim
