#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "backend/cpu/cpu_device.hpp"
#include "backend/cpu/wide_thread_blocks.hpp"
#include "backend/hip/gpu_device.hpp"
#include "model/names.hpp"
#include "tests/rig/rig.hpp"

namespace lockstep::test {
namespace {

using testing::IsEmpty;

struct Job {
  std::vector<int> ranks_per_node;
  int stride = 1;
};

class CpuConformance : public testing::TestWithParam<Job> {};

TEST_P(CpuConformance, EveryCollectiveUnderEveryChoice) {
  Rig rig(job_of(small_fifo_machine(), GetParam().ranks_per_node));
  EXPECT_THAT(conformance_failures(rig, 40_KiB, GetParam().stride), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Jobs, CpuConformance,
                         testing::Values(Job{{1}}, Job{{2}}, Job{{3}}, Job{{5}, 3}, Job{{7}, 7},
                                         Job{{8}, 3}, Job{{2, 2}, 3}, Job{{2, 2, 2}, 7},
                                         Job{{1, 8}, 7}, Job{{7, 8}, 9}));

TEST(WideConformance, WavesOfOneLine) {
  Rig rig(job_of(small_fifo_machine(), {3}), wide_cpu({.threads = 8, .wave = 4}));
  rig.lowers = [](Rank rank) { return rank != Rank{1}; };
  EXPECT_THAT(conformance_failures(rig, 3_KiB, 3), IsEmpty());
}

// gfx1250's shape, and gfx942's.
TEST(WideConformance, WavesAsWideAsAGpus) {
  for (const auto& [wave, line] : {std::pair(32, 128_B), std::pair(64, 64_B)}) {
    Machine machine = small_fifo_machine(32);
    machine.capabilities.ll128_line = line;
    Rig rig(job_of(machine, {2}), wide_cpu({.threads = 2 * wave, .wave = wave}));
    for (const Protocol protocol : {Protocol::ll, Protocol::ll128, Protocol::simple}) {
      const check::Case one{.count = protocol == Protocol::ll ? 1203U : 10'003U};
      EXPECT_EQ(rig.run(one, {Algorithm::ring, protocol, 1}), "");
    }
  }
}

// ThreadSanitizer can find a missing barrier only here.
TEST(WideConformance, EachThreadOnAThreadOfItsOwn) {
  Rig rig(job_of(small_fifo_machine(), {2}), [](Rank) {
    return backend::open_cpu([](const auto& launch, backend::Workers& workers) {
      backend::run_wide_on_threads(launch, {.threads = 3, .wave = 1}, workers);
    });
  });
  rig.lowers = [](Rank) { return true; };
  for (Choice choice : choices_for(Collective::allreduce)) {
    if (obstacle(rig.topology(), {.count = 1}, choice)) continue;
    choice.channels = 1;
    EXPECT_EQ(rig.run({.count = 51}, choice), "");
    EXPECT_EQ(rig.run({.count = 1501}, choice), "");
    EXPECT_EQ(rig.run({.count = 1501, .registered = true, .placement = {true}}, choice), "");
  }
}

TEST(Arithmetic, EveryTypeAndOperatorInBothFp8Encodings) {
  for (const bool fnuz : {false, true}) {
    Machine machine = small_fifo_machine();
    machine.capabilities.fp8_fnuz = fnuz;
    Rig rig(job_of(machine, {3}));
    EXPECT_THAT(arithmetic_failures(rig, {Algorithm::ring, Protocol::simple}), IsEmpty());
    EXPECT_THAT(arithmetic_failures(rig, {Algorithm::direct, Protocol::ll, 0, Variant::oneshot}),
                IsEmpty());
  }
}

TEST(Arithmetic, EveryTypeInEveryCollectiveUnderEveryChoice) {
  Rig rig(job_of(small_fifo_machine(), {3}));
  EXPECT_THAT(type_failures(rig), IsEmpty());
}

// A thread block of one thread has loops of its own for Simple.
TEST(Arithmetic, EveryTypeAndOperatorAsAGpuStreamsThem) {
  Rig rig(job_of(small_fifo_machine(), {3}), wide_cpu({.threads = 2, .wave = 2}));
  EXPECT_THAT(arithmetic_failures(rig, {Algorithm::ring, Protocol::simple}), IsEmpty());
  EXPECT_THAT(arithmetic_failures(rig, {Algorithm::direct, Protocol::simple, 0, Variant::oneshot}),
              IsEmpty());
}

TEST(Scenario, MoreSourcesThanOneInstructionHolds) {
  Machine machine = small_fifo_machine();
  machine.capabilities.channels = 1;
  Rig rig(job_of(machine, {7, 7, 7, 7, 7}), wide_cpu({}));
  for (const Protocol protocol : {Protocol::ll, Protocol::simple}) {
    EXPECT_EQ(rig.run({.count = 301, .type = DataType::int32, .op = Operator::avg},
                      {Algorithm::direct, protocol, 1, Variant::twoshot}),
              "");
  }
}

TEST(Scenario, RanksShuffledOverTheGpus) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<Place> places{{0, 0}, {0, 1}, {0, 2}, {1, 0}, {1, 1}, {1, 2}};
  for (int order = 0; order < 20; ++order) {
    std::ranges::shuffle(places, random);
    Rig rig(Topology(small_fifo_machine(), places));
    for (const Choice choice : choices_for(Collective::allgather)) {
      const check::Case one{.collective = Collective::allgather, .count = 33};
      if (choice.protocol != Protocol::simple) continue;
      if (obstacle(rig.topology(), one.call(6, Rank{}), choice)) continue;
      EXPECT_EQ(rig.run(one, choice), "");
    }
  }
}

TEST(Scenario, AMillionByteFifoAndNearlyTenMillionElements) {
  Machine machine = small_fifo_machine();
  machine.capabilities.fifo_bytes = {1'000'000_B, 1'000'000_B, 1'000'000_B};
  Rig rig(job_of(machine, {3}));
  const check::Case large{.collective = Collective::broadcast,
                          .count = 9'999'999,
                          .type = DataType::int8,
                          .placement = {.in_place = true, .misalignment = 1}};
  EXPECT_EQ(rig.run(large, {Algorithm::ring, Protocol::simple}), "");
  EXPECT_EQ(Rig(job_of(machine, {5})).run(large, {Algorithm::direct, Protocol::simple}), "");
  EXPECT_EQ(Rig(job_of(machine, {7})).run(large, {Algorithm::ring, Protocol::simple}), "");

  Rig seven_threads(job_of(machine, {2}), wide_cpu({.threads = 7}));
  for (const Protocol protocol : {Protocol::ll, Protocol::ll128, Protocol::simple}) {
    EXPECT_EQ(seven_threads.run({.count = 70'001}, {Algorithm::ring, protocol, 1}), "");
  }
}

// Only the end of each block is moved, so that the buffers' other pages are never touched.
TEST(Scenario, OffsetsBeyondFourGibibytes) {
  constexpr std::uint64_t kBlock = (std::uint64_t{1} << 31U) + 1;
  constexpr std::uint64_t kEnd = 4097;
  for (const Protocol protocol : every<Protocol>()) {
    Rig rig(job_of(small_fifo_machine(), {3}), wide_cpu({}));
    const Call call{Collective::allgather, kBlock, DataType::int8};
    std::vector<backend::Memory> outputs;
    for (int rank = 0; rank < 3; ++rank) {
      outputs.push_back(rig.device(rank).allocate({3 * kBlock}, backend::MemoryKind::device));
      std::byte* own = outputs.back().device + rank * kBlock;
      std::fill_n(own + kBlock - kEnd, kEnd, static_cast<std::byte>(rank + 1));
      Plan ends = plan(rig.topology(), call, {Algorithm::ring, protocol, 1}, Rank{rank});
      for (Loop& loop : ends.loops) loop.begin = {kBlock - kEnd};
      rig.launch(rank, rig.load(ends, {own, outputs.back().device}));
    }
    rig.synchronize();
    for (const backend::Memory& output : outputs) {
      for (int block = 1; block <= 3; ++block) {
        const std::span end(output.device + block * kBlock - 2 * kEnd, 2 * kEnd);
        EXPECT_THAT(end.first(kEnd), testing::Each(std::byte{0}));
        EXPECT_THAT(end.last(kEnd), testing::Each(static_cast<std::byte>(block)));
      }
    }
  }
}

class GpuConformance : public testing::TestWithParam<int> {};

// The ranks share one GPU, each on a stream of its own.
TEST_P(GpuConformance, EveryCollectiveUnderEveryChoice) {
  backend::allow_ranks_to_share_gpus();
  if (backend::gpu_count() == 0) GTEST_SKIP() << "no GPU";
  Machine machine = small_fifo_machine(32);
  machine.capabilities.threads = GetParam() % 2 == 0 ? kernels::kMaxThreads : 64;
  const std::string arch = backend::open_gpu(0)->info().arch;
  machine.capabilities.ll128_line = arch.starts_with("gfx9") ? 64_B : 128_B;
  machine.capabilities.fp8_fnuz = arch == "gfx942";
  Rig rig(job_of(machine, {GetParam()}), [](Rank) { return backend::open_gpu(0); });
  EXPECT_THAT(conformance_failures(rig, 3_MiB, 3), IsEmpty());
  rig.lowers = [](Rank) { return true; };
  EXPECT_THAT(conformance_failures(rig, 3_MiB), IsEmpty());
  EXPECT_THAT(type_failures(rig), IsEmpty());
  for (const Protocol protocol : {Protocol::ll, Protocol::ll128, Protocol::simple}) {
    EXPECT_THAT(arithmetic_failures(rig, {Algorithm::ring, protocol}), IsEmpty());
  }
}

INSTANTIATE_TEST_SUITE_P(Ranks, GpuConformance, testing::Values(2, 3, 4, 8));

TEST(Schedules, RunOnThePlainCpu) {
  Rig rig(job_of(small_fifo_machine(), {3}));
  EXPECT_THAT(schedule_failures(rig), IsEmpty());
}

}  // namespace
}  // namespace lockstep::test
