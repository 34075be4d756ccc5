#include <gmock/gmock.h>

#include <thread>

#include "base/error.hpp"
#include "tests/one_sided/team.hpp"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::uint64_t word_at(const Player& player, const backend::Memory& memory, Bytes offset) {
  std::uint64_t word = 0;
  player.device.copy_now({reinterpret_cast<std::byte*>(&word), memory.device + offset.count, 8_B});
  return word;
}

void set_word(const Player& player, const backend::Memory& memory, Bytes offset,
              std::uint64_t word) {
  player.device.copy_now({memory.device + offset.count, reinterpret_cast<std::byte*>(&word), 8_B});
}

/// Each test runs on the CPU and on GPUs, by the copy engines and through the proxy.
class OneSidedCalls : public testing::TestWithParam<std::string> {
 protected:
  static bool on_gpus() { return GetParam().starts_with("Gpu"); }
  void SetUp() override {
    if (on_gpus() && !has_gpu()) GTEST_SKIP() << "needs a GPU";
  }
  static Team team_of(int ranks) {
    return Team({ranks, GetParam().ends_with("Proxied") ? 1 : 0, on_gpus()});
  }
};

INSTANTIATE_TEST_SUITE_P(, OneSidedCalls,
                         testing::Values("CpuMapped", "CpuProxied", "GpuMapped", "GpuProxied"),
                         [](const auto& test) { return test.param; });

TEST_P(OneSidedCalls, SignalsAddUpAcrossGroupsAndNeedNoWindow) {
  team_of(2).play([](const Player& player) {
    const backend::Event passed = player.device.create_event(false);
    if (player.rank == 0) {
      for (int group = 0; group < 10; ++group) {
        must(ncclGroupStart());
        for (int signal = 0; signal < group; ++signal) must(player.signal(1));
        must(ncclGroupEnd());
      }
      player.finish();
    }
    player.meet();
    if (player.rank == 1) {
      for (const int signals : {1, 40, 4}) must(player.wait(0, signals));
      player.finish();
      must(player.wait(0));
      player.device.record(passed, player.stream);
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
      EXPECT_FALSE(player.device.has_happened(passed)) << "there have been only 45 signals";
    }
    player.meet();
    if (player.rank == 0) must(player.signal(1));
    player.finish();
  });
}

TEST_P(OneSidedCalls, AGraphGoesOnCountingAtEachReplay) {
  const Team team = team_of(3);
  const std::vector<backend::Memory> memory = team.allocate(4_KiB);
  team.play([&](const Player& player) {
    const backend::Memory& own = memory[player.rank];
    ncclWindow_t window = player.share(own);
    const auto exchange = [&] {
      must(ncclGroupStart());
      for (int peer = 0; peer < 3; ++peer)
        must(player.put(own.device, 8_B, peer, window, 8_B * (1 + player.rank)));
      for (int peer = 0; peer < 3; ++peer) must(player.wait(peer));
      must(ncclGroupEnd());
    };
    player.device.begin_capture(player.stream);
    exchange();
    const backend::Graph graph = player.device.end_capture(player.stream);
    EXPECT_EQ(player.device.seen.batches, 0);
    for (int turn = 1; turn <= 6; ++turn) {
      set_word(player, own, 0_B, 10 * turn + player.rank);
      player.meet();
      turn == 3 ? exchange() : player.device.replay(graph, player.stream);
      player.finish();
      for (int peer = 0; peer < 3; ++peer)
        EXPECT_EQ(word_at(player, own, 8_B * (1 + peer)), 10 * turn + peer);
    }
  });
}

TEST_P(OneSidedCalls, PutsToOnePlaceLandInOrderAndAWaitHoldsLaterPutsBack) {
  const Team team = team_of(3);
  const std::vector<backend::Memory> memory = team.allocate(4_KiB);
  team.play([&](const Player& player) {
    const backend::Memory& own = memory[player.rank];
    for (int word = 1; word <= 50; ++word) set_word(player, own, 8_B * word, word);
    ncclWindow_t window = player.share(own);
    must(ncclGroupStart());
    for (int word = 1; word <= 50 && player.rank == 0; ++word) {
      must(player.put(own.on_device<std::byte>(8_B * word), 8_B, 1, window, 0_B));
    }
    if (player.rank > 0) must(player.wait(player.rank - 1, player.rank == 1 ? 50 : 1));
    if (player.rank == 1) must(player.put(own.device, 8_B, 2, window, 0_B));
    must(ncclGroupEnd());
    player.finish();
    EXPECT_EQ(word_at(player, own, 0_B), player.rank == 0 ? 0 : 50);
  });
}

TEST_P(OneSidedCalls, AGroupMayAlsoSendAndReceive) {
  const Team team = team_of(2);
  const std::vector<backend::Memory> memory = team.allocate(4_KiB);
  team.play([&](const Player& player) {
    const backend::Memory& own = memory[player.rank];
    set_word(player, own, 0_B, player.rank + 7);
    if (player.rank == 0) {
      must(ncclGroupStart());
      must(ncclRecv(own.device, 8, ncclUint8, 1, player.comm, player.stream));
      must(player.signal(1));
      must(player.wait(1));
      must(ncclSend(own.device + 8, 8, ncclUint8, 1, player.comm, player.stream));
      must(ncclGroupEnd());
    } else {
      must(player.wait(0));
      must(ncclSend(own.device, 8, ncclUint8, 0, player.comm, player.stream));
      must(ncclRecv(own.device + 8, 8, ncclUint8, 0, player.comm, player.stream));
      must(player.signal(0));
    }
    player.finish();
    EXPECT_EQ(word_at(player, own, 0_B), 8);
  });
}

TEST_P(OneSidedCalls, AWaitThatNeverEndsNamesTheRankAtTheEndOfTheChain) {
  team_of(3).play(
      [](const Player& player) {
        if (player.rank < 2) {
          player.wait(player.rank + 1);
          EXPECT_THAT(
              [&] { player.finish(); },
              ThrowsMessage<Failure>(AllOf(HasSubstr("ncclWaitSignal"), HasSubstr("rank 2 "),
                                           Not(HasSubstr("rank 1 ")))));
        }
        player.meet();
      },
      {{"LOCKSTEP_TIMEOUT_MS", "2000"}});
}

TEST(OneSidedRefusals, NothingOfAGroupMovesIfOneCallIsBad) {
  const Team team({.ranks = 2});
  std::vector<backend::Memory> memory = team.allocate(8_KiB);
  memory[1].size = 4_KiB;
  team.play([&](const Player& player) {
    const backend::Memory& own = memory[player.rank];
    ncclWindow_t dead = player.share(own);
    must(ncclCommWindowDeregister(player.comm, dead));
    ncclWindow_t window = player.share(own);
    if (player.rank == 1) return player.meet();

    const std::byte* source = own.device;
    const std::byte outside{};
    const auto put = [&](std::size_t count, ncclDataType_t type, int signal, int context,
                         unsigned flags) {
      return ncclPutSignal(source, count, type, 1, window, 0, signal, context, flags, player.comm,
                           player.stream);
    };
    const auto wait = [&](int count, ncclWaitSignalDesc_t what) {
      return ncclWaitSignal(count, &what, player.comm, player.stream);
    };
    const std::vector<std::pair<const char*, std::function<ncclResult_t()>>> refusals{
        {"leaves the window of rank 1", [&] { return player.put(source, 4_KiB, 1, window, 1_B); }},
        {"leaves the window", [&] { return player.put(source, 16_B, 1, window, Bytes{~7ULL}); }},
        {"must lie in a window", [&] { return player.put(source + 8191, 2_B, 1, window, 0_B); }},
        {"must lie in a window", [&] { return player.put(&outside, 1_B, 1, window, 0_B); }},
        {"localbuff is null", [&] { return player.put(nullptr, 1_B, 1, window, 0_B); }},
        {"peerWin is null", [&] { return player.put(source, 1_B, 1, nullptr, 0_B); }},
        {"deregistered", [&] { return player.put(source, 1_B, 1, dead, 0_B); }},
        {"peer 2 is not", [&] { return player.put(source, 1_B, 2, window, 0_B); }},
        {"peer -1 is not", [&] { return player.signal(-1); }},
        {"are more than", [&] { return put(std::size_t{1} << 61U, ncclUint64, 0, 0, 0); }},
        {"not a data type", [&] { return put(1, ncclNumTypes, 0, 0, 0); }},
        {"sigIdx", [&] { return put(1, ncclUint8, 1, 0, 0); }},
        {"ctx", [&] { return put(1, ncclUint8, 0, 1, 0); }},
        {"flags", [&] { return put(1, ncclUint8, 0, 0, 1); }},
        {"nDesc", [&] { return wait(0, {1, 1}); }},
        {"opCnt", [&] { return wait(1, {0, 1}); }},
        {"peer 5 is not", [&] { return wait(1, {1, 5}); }},
        {"sigIdx", [&] { return wait(1, {1, 1, 1}); }},
        {"signalDescs is null", [&] { return ncclWaitSignal(1, nullptr, player.comm, nullptr); }}};
    for (const auto& [cause, call] : refusals) {
      must(ncclGroupStart());
      must(player.put(source, 8_B, 1, window, 0_B));
      EXPECT_EQ(call(), ncclInvalidArgument) << cause;
      EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr(cause));
      EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument) << cause;
    }
    EXPECT_EQ(player.device.seen.copies + player.device.seen.launches, 0);

    must(player.put(source, 4_KiB, 1, window, 0_B));
    must(player.put(source, 0_B, 1, window, 4_KiB));
    player.finish();
    must(ncclGroupStart());
    must(player.put(source, 8_B, 1, window, 0_B));
    must(ncclCommWindowDeregister(player.comm, window));
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_EQ(player.device.seen.copies, 1);
    player.meet();
  });
}

TEST(OneSidedRefusals, TheProxyRefusesAWindowThatItsOwnerHasDeregistered) {
  const Team team({.ranks = 2, .ranks_per_host = 1});
  const std::vector<backend::Memory> memory = team.allocate(4_KiB);
  team.play([&](const Player& player) {
    ncclWindow_t window = player.share(memory[player.rank]);
    if (player.rank == 1) must(ncclCommWindowDeregister(player.comm, window));
    player.meet();
    if (player.rank == 0) {
      EXPECT_EQ(player.put(memory[0].device, 8_B, 1, window, 0_B), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(nullptr),
                  AllOf(HasSubstr("rank 1 "), HasSubstr("has deregistered")));
    }
    player.meet();
  });
}

void expect_engines_to_move_the_blocks(bool gpu) {
  const Team team(
      {.ranks = 3, .gpu = gpu, .variables = {{"NCCL_ALGO", "allgather:ce;alltoall:ce"}}});
  const std::vector<backend::Memory> memory = team.allocate(4_KiB);
  team.play([&](const Player& player) {
    const backend::Memory& own = memory[player.rank];
    set_word(player, own, 8_B * player.rank, 100 + player.rank);
    for (int peer = 0; peer < 3; ++peer)
      set_word(player, own, 64_B + 8_B * peer, 10 * player.rank + peer);
    player.share(own);
    auto* words = own.on_device<std::uint64_t>();
    must(ncclGroupStart());
    must(ncclAllGather(words + player.rank, words, 1, ncclUint64, player.comm, player.stream));
    must(ncclAllReduce(words, words + 32, 1, ncclUint64, ncclSum, player.comm, player.stream));
    must(ncclAlltoAll(words + 8, words + 16, 1, ncclUint64, player.comm, player.stream));
    must(ncclGroupEnd());
    player.finish();
    for (int peer = 0; peer < 3; ++peer) {
      EXPECT_EQ(word_at(player, own, 8_B * peer), 100 + peer);
      EXPECT_EQ(word_at(player, own, 128_B + 8_B * peer), 10 * peer + player.rank);
    }
    EXPECT_EQ(word_at(player, own, 256_B), 300);
    EXPECT_EQ(player.device.seen.copies, 2 + 3) << "in place, a rank's own block stays";
  });
}

TEST(CopyEngineCollectives, OnTheCpu) { expect_engines_to_move_the_blocks(false); }

TEST(CopyEngineCollectives, OnGpus) {
  if (!has_gpu()) GTEST_SKIP() << "needs a GPU";
  expect_engines_to_move_the_blocks(true);
}

}  // namespace
}  // namespace lockstep::test
