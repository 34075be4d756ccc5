#include "model/workload/workload.hpp"

#include <gmock/gmock.h>

#include "base/files.hpp"
#include "model/machine/machine_file.hpp"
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

TEST(WorkloadFile, KernelsAreWrittenBackAndKeptApartBetweenJobs) {
  const std::string text = R"(lockstep-workload 2
ranks 1
kernel up matmul=8x16x32 batch=2 dtype=float
kernel scores attention=4x128x256x64 mask=causal pass=backward
kernel adam memory=4096 of=weights
compute kernels=2*up,scores,adam stream=main
)";
  const Workload first = parse_workload(text, "first");
  EXPECT_EQ(workload_text(first), text);

  const Workload second = workload_of("ranks 1\nkernel up memory=1G\ncompute kernels=up");
  const Machine machine = load_machine("mi300x");
  const Workload both =
      parse_workload(workload_text(side_by_side(std::vector{first, second})), "both");
  EXPECT_THAT(durations_on(machine, both),
              ElementsAre(durations_on(machine, first)[0], durations_on(machine, second)[0]));
}

TEST(WorkloadFile, KernelsTakeWhatTheMachinesPeaksAllow) {
  Machine machine = load_machine("mi300x");
  machine.performance.memory_rate = {1e12};
  machine.compute = {.matrix_tflops = 1000,
                     .fp8_tflops = 2000,
                     .fp32_tflops = 100,
                     .units = 0,
                     .matrix_efficiency = 1,
                     .fp8_efficiency = 1,
                     .half_depth = 0,
                     .attention_efficiency = 1,
                     .traffic_factor = 1,
                     .weight_traffic_factor = 2,
                     .kernel_us = 0,
                     .host_us = 0};
  const std::pair<const char*, double> cases[] = {
      {"matmul=10000x10000x10000", 2000},
      {"matmul=10000x10000x10000 batch=3 dtype=fp8", 3000},
      {"matmul=10000x10000x10000 dtype=float", 20'000},
      {"matmul=1x10000x10000", 200.04},  // it only reads the large matrix
      {"attention=10x10000x10000x128", 512},
      {"attention=10x10000x10000x128 mask=causal pass=backward", 640 * 1.0256},
      {"memory=1000000", 1},
      {"memory=1000000 of=weights", 2},
  };
  for (const auto& [kernel, us] : cases) {
    const Workload workload = workload_of(fmt::format("kernel k {}\ncompute kernels=4*k", kernel));
    EXPECT_NEAR(durations_on(machine, workload)[0].count(), 4 * us, 1e-6) << kernel;
  }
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
      {"group a ranks=1,1", "step:2: this lists rank 1 twice"},
      {"kernel k", "step:2: 'kernel' needs matmul=, attention= or memory="},
      {"kernel k matmul=8x8", "step:2: expected ROWSxCOLUMNSxDEPTH, not '8x8'"},
      {"kernel k matmul=8x-8x8", "step:2: expected ROWSxCOLUMNSxDEPTH"},
      {"kernel k matmul=8x0x8", "step:2: a kernel's size must be a number from 1"},
      {"kernel k matmul=8x8x8 memory=1M", "step:2: 'kernel' has no option 'memory'"},
      {"kernel k attention=1x8x8x8 mask=sliding", "step:2: mask must be 'none' or 'causal'"},
      {"kernel k memory=1M\nkernel K memory=2M", "step:3: there is already a kernel 'K'"},
      {"compute kernels=2*k", "step:2: no kernel 'k' is defined above"},
      {"kernel k memory=1M\ncompute 1ms kernels=k", "step:3: 'compute' has either a time or"},
      {"send 1M", "step:2: 'send' needs to="},
      {"on 3-1", "step:2: the end of a range must be a number from 3"},
      {"on 0-3\ncompute 1ms", "step:2: this 'on' has no 'end'"},
      {"on 0-3\ncompute 1ms on=4", "step:3: the 'on' around this has none of ranks 4"},
      {"compute 1ms needs=later", "step:2: no id 'later'"},
      {"alltoallv counts=1,2/3", "step:2: counts has 2 rows, so each must have 2 sizes"},
      {"compute 1ms\njob a ranks=0", "step:3: a job stands in no block"},
      {"job a ranks=0\nend\ncompute 1ms", "step:4: 'compute' must stand in a job"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { workload_of(bad.first); }, ThrowsMessage<BadInput>(HasSubstr(bad.second)));
  }
  EXPECT_THAT([] { parse_workload("lockstep-workload 3\n", "step"); },
              ThrowsMessage<BadInput>(HasSubstr("version 3")));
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

TEST(WorkloadFile, VersionTwoOpensAndIsWrittenBack) {
  const std::string expected = R"(lockstep-workload 2
job left ranks=0-6:2
group ends ranks=0,3
on 0-2
  compute 1000us stream=main label=forward id=0
  send 1024 dtype=float to=+1 stream=out needs=0
  compute 1000us stream=main label=forward id=2
  send 1024 dtype=float to=+1 stream=out needs=2
end
on 2
  idle 5us stream=main needs=2
end
on 1-3
  recv 1024 dtype=float from=-1 calls=2 stream=main
end
alltoallv counts=0,1024/2048,0 dtype=float group=ends stream=main
end
job right ranks=1,3
alltoallv 4096 dtype=bfloat16 slowdown=1.5 skew=1.5 hot=1 skewed=sends stream=main
compute 2us skew=2 hot=0 stream=main
end
)";
  EXPECT_EQ(workload_text(parse_workload(sample_text("version-2.workload"), "step")), expected);
  EXPECT_EQ(workload_text(parse_workload(expected, "step")), expected);
}

TEST(WorkloadFile, AnExchangeHasTheCountsOrTheSkewThatItStates) {
  const auto sizes = [](const std::vector<Message>& messages) {
    std::vector<std::pair<int, std::uint64_t>> all;
    all.reserve(messages.size());
    for (const Message& message : messages)
      all.emplace_back(index(message.peer), message.bytes.count);
    return all;
  };
  using testing::Pair;
  const Workload workload =
      workload_of("alltoallv counts=0,8,0/4,0,12/16,0,0\nalltoallv 1200 skew=2 hot=2");
  const Call counted = *workload.operations[0].stated_call(3, Rank{0});
  EXPECT_THAT(sizes(counted.sends), ElementsAre(Pair(1, 8)));
  EXPECT_THAT(sizes(counted.receives), ElementsAre(Pair(1, 4), Pair(2, 16)));
  const Call hot = *workload.operations[1].stated_call(3, Rank{2});
  EXPECT_THAT(sizes(hot.sends), ElementsAre(Pair(0, 200), Pair(1, 200), Pair(2, 800)));
  EXPECT_THAT(sizes(hot.receives), ElementsAre(Pair(0, 800), Pair(1, 800), Pair(2, 800)));
}

}  // namespace
}  // namespace lockstep::sim
