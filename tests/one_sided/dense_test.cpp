#include "tests/one_sided/dense.hpp"

#include <gmock/gmock.h>

#include "model/names.hpp"
#include "tests/support/guest.hpp"

namespace lockstep::test {
namespace {

constexpr Bytes kSmallUnit = 16_KiB;
/// A sanitizer multiplies the memory, of which eight ranks take 2.6 GiB.
constexpr Bytes kFullUnit = SANITIZED ? kSmallUnit : 1_MiB;

struct DenseCase {
  bool uneven;
  bool batched;
  Bytes chunk;
};

/// Worked out from the sizes alone, and not by the planner.
TappedDevice::Seen work_expected(const Team& team, const DenseExchange& dense, int rank,
                                 DenseCase how) {
  const int per_host = team.shape().ranks_per_host > 0 ? team.shape().ranks_per_host : team.ranks();
  std::vector<int> peers;
  for (int peer = 0; peer < team.ranks(); ++peer) {
    if (peer != rank && peer / per_host == rank / per_host) peers.push_back(peer);
  }
  const Bytes piece = how.uneven && peers.size() > 1 && how.chunk > 0_B ? how.chunk : 1_GiB;
  TappedDevice::Seen work;
  for (int put = 0; put < DenseExchange::kPuts; ++put) {
    std::map<std::uint64_t, int> copies;  // by wave
    for (const int peer : peers) {
      const Bytes size = dense.size(rank, peer, put, how.uneven);
      for (std::uint64_t wave = 0; wave < pieces_in(size, piece); ++wave) ++copies[wave];
      work.longest_copy = std::max(work.longest_copy, least(size, piece));
    }
    for (const auto& [wave, count] : copies) {
      work.copies += count;
      work.batches += how.batched && count > 1 && team.device(rank).info().batched_copies ? 1 : 0;
    }
  }
  return work;
}

void expect_dense_case(const Team& team, const DenseExchange& dense, DenseCase how) {
  const std::string name = fmt::format("{} ranks, uneven {}, batched {}, chunk {}", team.ranks(),
                                       how.uneven, how.batched, readable(how.chunk));
  Variables variables{{"RCCL_CE_BATCH_ASYNC_ENABLE", how.batched ? "1" : "0"}};
  if (how.chunk != 8_MiB) variables["NCCL_CE_CHUNK_SIZE"] = std::to_string(how.chunk.count);
  team.play(
      [&](const Player& player) {
        EXPECT_EQ(dense.run(player, how.uneven), "") << name;
        const TappedDevice::Seen expected = work_expected(team, dense, player.rank, how);
        EXPECT_EQ(player.device.seen.copies, expected.copies) << name;
        EXPECT_EQ(player.device.seen.batches, expected.batches) << name;
        EXPECT_EQ(player.device.seen.longest_copy, expected.longest_copy) << name;
      },
      variables);
}

void expect_dense_matrix(const TeamShape& shape, Bytes unit) {
  const Team team(shape);
  const DenseExchange dense(team, unit);
  for (const bool uneven : {false, true}) {
    for (const bool batched : {true, false}) {
      for (const Bytes chunk : {unit * 8, 0_B, unit}) {
        expect_dense_case(team, dense, {uneven, batched, chunk});
      }
    }
  }
}

/// The settings reach only the copies inside a host, so between hosts two cases are enough.
void expect_dense_profiles(const TeamShape& shape, Bytes unit) {
  const Team team(shape);
  const DenseExchange dense(team, unit);
  expect_dense_case(team, dense, {false, false, 0_B});
  expect_dense_case(team, dense, {true, true, unit});
}

TEST(Dense, OnTheCpu) {
  for (const int ranks : {2, 3, 8}) expect_dense_matrix({.ranks = ranks}, kFullUnit);
}

TEST(Dense, OverTcp) {
  expect_dense_profiles({.ranks = 2, .ranks_per_host = 1}, kFullUnit);
  expect_dense_profiles({.ranks = 3, .ranks_per_host = 2}, kFullUnit);
  expect_dense_matrix({.ranks = 8, .ranks_per_host = 4}, kSmallUnit);
}

TEST(Dense, OverVerbs) {
  SKIP_OUTSIDE_GUEST();
  const Variables rdma{{"NCCL_IB_DISABLE", "0"}, {"NCCL_IB_HCA", "rxe"}};
  const auto packets = [] {
    return run_shell(
               "cat /sys/class/infiniband/rxe*/ports/1/hw_counters/sent_pkts | awk '{n += $1} END "
               "{print n}'")
        .out;
  };
  const long before = std::stol(packets());
  expect_dense_profiles({.ranks = 2, .ranks_per_host = 1, .variables = rdma}, 256_KiB);
  EXPECT_GT(std::stol(packets()) - before, 1000) << "the puts went another way";
  expect_dense_profiles({.ranks = 3, .ranks_per_host = 2, .variables = rdma}, kSmallUnit);
  expect_dense_profiles({.ranks = 8, .ranks_per_host = 4, .variables = rdma}, 4_KiB);
}

TEST(Dense, OnGpus) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  for (const int ranks : {2, 3, 8}) expect_dense_matrix({.ranks = ranks, .gpu = true}, kSmallUnit);
  expect_dense_profiles({.ranks = 3, .gpu = true}, kFullUnit);
}

/// TCP cannot reach a GPU's memory, so each put goes round the staging slots several times.
TEST(Dense, BetweenGpusOverTcp) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  expect_dense_profiles({.ranks = 3, .ranks_per_host = 2, .gpu = true}, 256_KiB);
}

TEST(Dense, NoticesAChunkThatIsDroppedCutShortOrMisplaced) {
  const Team team({.ranks = 3});
  const DenseExchange dense(team, kSmallUnit);
  const std::vector<void (*)(backend::Copy&)> spoilers{
      [](backend::Copy& copy) { copy.bytes = 0_B; }, [](backend::Copy& copy) { copy.bytes -= 8_B; },
      [](backend::Copy& copy) { copy.bytes += 8_B, copy.from -= 8; },
      [](backend::Copy& copy) { copy.to += kSmallUnit.count; },
      [](backend::Copy& copy) { copy.from += 8; }};
  for (const auto spoil : spoilers) {
    team.device(0).tamper = [spoil](backend::Copy& copy, int number) {
      if (number == 5) spoil(copy);
    };
    std::atomic<int> faults = 0;
    team.play([&](const Player& player) { faults += dense.run(player, true).empty() ? 0 : 1; },
              {{"NCCL_CE_CHUNK_SIZE", "16K"}});
    EXPECT_EQ(faults, 1);
  }
}

}  // namespace
}  // namespace lockstep::test
