// What the kernel does besides moving data: it announces itself, reports waits and mismatches,
// heeds an abort, and keeps counting where 32 bits end.
#include <gmock/gmock.h>

#include <thread>

#include "kernels/host_access.hpp"
#include "tests/rig/rig.hpp"

namespace lockstep::test {
namespace {

constexpr backend::Widths kTwoWaves{.threads = 4, .wave = 2};

backend::Interleaving interleave(const Rig::Staged& staged, std::uint64_t seed) {
  std::vector<std::vector<kernels::Launch>> ranks;
  ranks.reserve(staged.launches.size());
  for (const kernels::Launch& launch : staged.launches) ranks.push_back({launch});
  return backend::run_seeded(ranks, kTwoWaves, seed);
}

class EachProtocol : public testing::TestWithParam<Protocol> {
 protected:
  static Choice ring() { return {Algorithm::ring, GetParam(), 1}; }
};

TEST_P(EachProtocol, ASeedReplaysItsInterleaving) {
  const auto digest_of = [](std::uint64_t seed) {
    Rig rig(job_of(small_fifo_machine(), {3}));
    const Rig::Staged staged = rig.stage({{.count = 700}}, ring(), 1);
    const backend::Interleaving run = interleave(staged, seed);
    EXPECT_FALSE(run.stalled);
    EXPECT_EQ(rig.check(staged), "");
    return run.digest;
  };
  EXPECT_EQ(digest_of(1), digest_of(1));
  EXPECT_NE(digest_of(1), digest_of(2));
}

TEST_P(EachProtocol, ARankThatDisagreesIsReportedWithBothCalls) {
  const check::Case ours{.count = 64};
  for (const check::Case& theirs :
       {check::Case{.count = 32}, check::Case{.count = 64, .type = DataType::int32},
        check::Case{.count = 64, .op = Operator::max}}) {
    Rig rig(job_of(small_fifo_machine(), {2}));
    const Rig::Staged staged = rig.stage({ours, theirs}, ring(), 1);
    EXPECT_FALSE(interleave(staged, 1).stalled);
    for (const int rank : {0, 1}) {
      const kernels::Mismatch mismatch =
          kernels::read_mismatch(rig.thread_block_status(rank)[0]).value_or(kernels::Mismatch{});
      EXPECT_EQ(mismatch.peer, Rank{1 - rank});
      EXPECT_EQ(mismatch.ours.signature, staged.launches[rank].bindings[0].signature);
      EXPECT_EQ(mismatch.theirs.signature, staged.launches[1 - rank].bindings[0].signature);
      EXPECT_EQ(rig.status(rank).abort, 1U);
    }
  }
}

TEST_P(EachProtocol, AWaitNamesItsPeerAndEndsWithAnAbort) {
  Rig rig(job_of(small_fifo_machine(), {3}), wide_cpu(kTwoWaves));
  Rig::Staged staged =
      rig.stage({{.collective = Collective::broadcast, .count = 64, .root = Rank{2}}},
                {Algorithm::direct, GetParam(), 1}, 1);
  staged.launches[0].context.has_proxy = true;
  rig.device(0).launch(staged.launches[0], rig.stream(0));
  std::vector<kernels::Wait> waits;
  while ((waits = kernels::read_waits(rig.thread_block_status(0)[0])).empty())
    std::this_thread::yield();
  EXPECT_EQ(waits[0].peer, Rank{2});
  EXPECT_FALSE(waits[0].sends);
  EXPECT_EQ(kernels::load_acquire(rig.status(0).finished), 0U);

  kernels::store_release(rig.status(0).abort, 1);
  rig.synchronize();
  EXPECT_EQ(rig.status(0).finished, 1U);
}

TEST_P(EachProtocol, ASenderStopsEightStepsAheadOfAnAbsentReceiver) {
  Rig rig(job_of(small_fifo_machine(), {2}));
  const Rig::Staged staged =
      rig.stage({{.collective = Collective::broadcast, .count = 10'000}}, ring(), 1);
  const std::vector<std::vector<kernels::Launch>> only_the_root{{staged.launches[0]}};
  EXPECT_TRUE(backend::run_seeded(only_the_root, {}, 1).stalled);
  const kernels::SlotHeader* headers = rig.fifos().begin()->second.sender->headers;
  for (std::uint64_t step = 0; step < kFifoSlots; ++step) {
    EXPECT_TRUE(kernels::read_header(headers, step).has_value()) << step;
  }
  EXPECT_THAT(
      kernels::read_waits(rig.thread_block_status(0)[0]),
      testing::ElementsAre(testing::AllOf(testing::Field(&kernels::Wait::sends, true),
                                          testing::Field(&kernels::Wait::step, kFifoSlots))));
}

INSTANTIATE_TEST_SUITE_P(Kernel, EachProtocol,
                         testing::Values(Protocol::ll, Protocol::ll128, Protocol::simple));

// Step 2^32 - 1 has the flag 0, and words that small steps never wrote still hold zeros.
TEST(Kernel, LlStampsWholeSlotsBeforeItsFlagsComeRound) {
  constexpr std::uint64_t kPeriod = std::uint64_t{1} << 31U;
  Rig rig(job_of(small_fifo_machine(), {2}), wide_cpu(kTwoWaves), 2 * kPeriod - kFifoSlots);
  for (std::uint64_t step = 0; step < kFifoSlots; ++step) {
    ASSERT_EQ(rig.run({.collective = Collective::broadcast, .count = 1},
                      {Algorithm::ring, Protocol::ll, 1}),
              "");
    const kernels::Endpoint& end = *rig.fifos().begin()->second.sender;
    const auto* words = reinterpret_cast<std::uint64_t*>(end.slots + step * end.slot_bytes);
    EXPECT_TRUE(std::all_of(words, words + end.slot_bytes / 8, [&](std::uint64_t word) {
      return kernels::is_flagged(word, end.step - 1);
    })) << step;
  }
}

TEST(Kernel, EachReplayOfAGraphPostsItselfAndMovesNewData) {
  Rig rig(job_of(small_fifo_machine(), {2}));
  const check::Case one{.count = 1024};
  Rig::Staged staged = rig.stage({one}, {Algorithm::ring, Protocol::ll, 2}, 1);
  std::vector<backend::Graph> graphs;
  for (const int rank : {0, 1}) {
    staged.launches[rank].plan = 7;
    staged.launches[rank].context.has_proxy = rank == 1;
    rig.device(rank).begin_capture(rig.stream(rank));
    rig.device(rank).launch(staged.launches[rank], rig.stream(rank));
    graphs.push_back(rig.device(rank).end_capture(rig.stream(rank)));
  }
  for (std::uint64_t replay = 1; replay <= kernels::kPostSlots + 2; ++replay) {
    rig.refill(staged, one, replay);
    for (const int rank : {0, 1}) rig.device(rank).replay(graphs[rank], rig.stream(rank));
    rig.synchronize();
    ASSERT_EQ(rig.check(staged), "");
    const kernels::Post post = kernels::read_post(rig.status(0), replay).value_or(kernels::Post{});
    EXPECT_EQ(post.plan, 7U);
    EXPECT_EQ(kernels::read_post(rig.status(1), replay).value_or(kernels::Post{}).buffers[0].input,
              reinterpret_cast<std::uintptr_t>(staged.launches[1].bindings[0].input));
    EXPECT_EQ(rig.status(0).finished, replay - 1);
    EXPECT_EQ(rig.status(1).finished, replay) << "a proxy hears of the end at once";
    rig.status(1).taken = replay;
  }
  EXPECT_FALSE(kernels::read_post(rig.status(0), 1).has_value());
}

}  // namespace
}  // namespace lockstep::test
