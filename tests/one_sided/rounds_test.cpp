#include <gmock/gmock.h>

#include "model/algorithms/one_sided.hpp"
#include "model/algorithms/planner.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/planned_job.hpp"

namespace lockstep::one_sided {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

std::vector<Round> rounds_of_rank_1(const std::vector<Operation>& group, Bytes chunk = 8_MiB) {
  return plan_rounds({test::mesh_machine(4), 2, 4}, group, Rank{1}, chunk);
}

TEST(Rounds, TakeOneOperationForEachPeerStartingWithTheNextRank) {
  const std::vector<Round> rounds =
      rounds_of_rank_1({{Rank{1}, 8_B}, {Rank{0}, 8_B}, {Rank{0}, 16_B}, {Rank{2}, 8_B}});
  ASSERT_EQ(rounds.size(), 2);
  EXPECT_THAT(rounds[0].signals,
              ElementsAre(Tally{Rank{2}, 1}, Tally{Rank{0}, 1}, Tally{Rank{1}, 1}));
  EXPECT_THAT(rounds[1].copies, ElementsAre(Put{2, Rank{0}, 0_B, 0_B, 16_B}));
}

TEST(Rounds, HaveWavesOnlyIfTheyGiveEveryNeighbourUnevenSizes) {
  const std::vector<Operation> uneven{{Rank{0}, 3_MiB}, {Rank{2}, 9_MiB}, {Rank{3}, 12_MiB}};
  EXPECT_THAT(
      rounds_of_rank_1(uneven)[0].wave(1),
      ElementsAre(Put{1, Rank{2}, 8_MiB, 8_MiB, 1_MiB}, Put{2, Rank{3}, 8_MiB, 8_MiB, 4_MiB}));
  EXPECT_EQ(rounds_of_rank_1(uneven, 1_MiB)[0].waves(), 12);
  EXPECT_EQ(rounds_of_rank_1(uneven, 0_B)[0].waves(), 1);
  EXPECT_EQ(rounds_of_rank_1({uneven[0], uneven[2]})[0].waves(), 1);
  EXPECT_EQ(
      rounds_of_rank_1({{Rank{0}, 9_MiB}, {Rank{1}, 1_B}, {Rank{2}, 9_MiB}, {Rank{3}, 9_MiB}})[0]
          .waves(),
      1);
}

TEST(Rounds, CutALongPutAndSignalAfterItsLastPiece) {
  const std::vector<Round> rounds = rounds_of_rank_1({{Rank{0}, 1_GiB + 1_B}});
  ASSERT_EQ(rounds.size(), 2);
  EXPECT_THAT(rounds[0].signals, IsEmpty());
  EXPECT_THAT(rounds[1].copies, ElementsAre(Put{0, Rank{0}, 1_GiB, 1_GiB, 1_B}));
  EXPECT_THAT(rounds[1].signals, ElementsAre(Tally{Rank{0}, 1}));
}

TEST(Rounds, StartTheProxyFirstAndAwaitItLast) {
  const std::vector<Round> rounds = rounds_of_rank_1({{Rank{0}, 8_B},
                                                      {Rank{5}, 8_B, true},
                                                      {Rank{0}},
                                                      {.peer = Rank{5}, .awaited = 2},
                                                      {.peer = Rank{5}, .awaited = 1}});
  ASSERT_EQ(rounds.size(), 2);
  EXPECT_THAT(rounds[0].proxied, ElementsAre(Put{1, Rank{5}, 0_B, 0_B, 8_B, true}));
  EXPECT_FALSE(rounds[0].flushes);
  EXPECT_TRUE(rounds[1].flushes);
  EXPECT_THAT(rounds[1].signals, ElementsAre(Tally{Rank{0}, 2}));
  EXPECT_THAT(rounds[1].waits, ElementsAre(Tally{Rank{5}, 3}));
}

TEST(CopyEngineAlgorithm, IsProvedAndNeedsWindowsOnOneNode) {
  for (const Collective collective : {Collective::allgather, Collective::alltoall}) {
    for (const int ranks : {1, 2, 3, 8, 32}) {
      for (const Bytes block : {0_B, 1_B, 999_B, 2_GiB + 1_B}) {
        EXPECT_NO_THROW(test::PlannedJob({test::mesh_machine(8), 1, ranks}, collective,
                                         block * ranks, {Algorithm::ce, Protocol::simple, 4},
                                         DataType::uint8, Rank{0}, true)
                            .prove());
      }
    }
  }
  Call call{.collective = Collective::allgather, .count = 1};
  EXPECT_THAT(obstacle({test::mesh_machine(8), 1, 8}, call, {Algorithm::ce}),
              Optional(HasSubstr("windows")));
  call.registered = true;
  EXPECT_THAT(obstacle({test::mesh_machine(8), 2, 8}, call, {Algorithm::ce}),
              Optional(HasSubstr("one node")));
}

}  // namespace
}  // namespace lockstep::one_sided
