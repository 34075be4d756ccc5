// Calls that must give the right result.
#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "base/hash.hpp"
#include "tests/runtime/checked_call.hpp"
#include "tests/runtime/on_double.hpp"

namespace lockstep::test {
namespace {

void run_shape_cases(Process& self) {
  ncclComm_t comm = self.join();
  for (const Collective collective : every<Collective>()) {
    for (check::Case which : check::shape_cases(collective, self.ranks, 700_KiB, 0)) {
      which.registered = false;
      expect_right(comm, which);
    }
  }
  EXPECT_OK(ncclCommDestroy(comm));
}

TEST(Calls, EveryCollectiveIsRightInEveryShape) {
  in_processes({.ranks = 1}, run_shape_cases);
  in_processes({.ranks = 3}, run_shape_cases);
}

TEST(Calls, EveryCollectiveIsRightAcrossUnevenHosts) {
  in_processes({.ranks = 3, .ranks_per_host = 2}, [](Process& self) {
    ncclComm_t comm = self.join();
    EXPECT_EQ(runtime::communicator_of(comm)->topology().nodes(), 2);
    expect_all_right(comm);
    expect_right(comm, {.count = 300'001});
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Calls, TwentyFourProcessesShareTheCores) {
  in_processes({.ranks = 24}, [](Process& self) {
    ncclComm_t comm = self.join();
    expect_right(comm);
    expect_right(comm, {Collective::alltoall, 10});
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Calls, EveryTypeAndOperatorReachesTheKernel) {
  in_processes({.ranks = 2}, [](Process& self) {
    ncclComm_t comm = self.join();
    for (const check::Case& which : check::arithmetic_cases()) expect_right(comm, which);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// Message `nth` from one rank to another. Some are larger than a FIFO.
std::vector<int> message_between(int from, int to, int nth) {
  const std::uint64_t noise = hash_of(from, to, nth);
  std::vector<int> values(nth == 3 ? 200'000 : noise % 300);
  std::iota(values.begin(), values.end(), static_cast<int>(noise % 1'000'000));
  return values;
}

TEST(Groups, SendsAndReceivesFinishInAnyOrder) {
  in_processes({.ranks = 3}, [](Process& self) {
    constexpr int kMessages = 20;  // in all, more than one launch can bind
    ncclComm_t comm = self.join();
    std::vector<std::pair<int, bool>> turns;
    turns.reserve(std::size_t{2} * kMessages * self.ranks);
    for (int i = 0; i < 2 * kMessages * self.ranks; ++i)
      turns.emplace_back(i / 2 % self.ranks, i % 2);
    std::ranges::shuffle(turns, std::mt19937(self.rank));

    std::map<std::pair<int, bool>, std::deque<std::vector<int>>> buffers;
    CheckedCall collective(comm, {.count = 5000});
    EXPECT_OK(ncclGroupStart());
    for (const auto& [peer, sends] : turns) {
      auto& earlier = buffers[{peer, sends}];
      const int nth = static_cast<int>(earlier.size());
      if (sends) {
        const std::vector<int>& out = earlier.emplace_back(message_between(self.rank, peer, nth));
        EXPECT_OK(ncclSend(out.data(), out.size(), ncclInt, peer, comm, nullptr));
      } else {
        std::vector<int>& in = earlier.emplace_back(message_between(peer, self.rank, nth).size());
        EXPECT_OK(ncclRecv(in.data(), in.size(), ncclInt, peer, comm, nullptr));
      }
      if (peer == 0 && sends && nth == 7) {
        EXPECT_OK(collective.issue());
      }
    }
    ASSERT_OK(ncclGroupEnd());

    EXPECT_EQ(collective.wrong(), "");
    for (int i = 0; i < kMessages * self.ranks; ++i) {
      const int peer = i / kMessages;
      const std::vector<int>& received = buffers[{peer, false}][i % kMessages];
      EXPECT_TRUE(received == message_between(peer, self.rank, i % kMessages)) << i;
    }
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Groups, AMessageMayBeReceivedAfterLaterCollectives) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    int value = self.rank == 0 ? 42 : 0;
    if (self.rank == 0) {
      EXPECT_OK(ncclSend(&value, 1, ncclInt, 1, comm, nullptr));
    }
    expect_right(comm, {.count = 3});
    expect_right(comm, {Collective::alltoall, 3});
    if (self.rank == 1) {
      EXPECT_OK(ncclRecv(&value, 1, ncclInt, 0, comm, nullptr));
    }
    EXPECT_EQ(value, 42);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Calls, AMessageOutlivesItsSender) {
  const auto send_and_leave = [](Process& self) {
    ncclComm_t comm = self.join();
    int value = self.rank == 0 ? 42 : 0;
    if (self.rank == 1) self.await("gone");
    EXPECT_OK(self.rank == 0 ? ncclSend(&value, 1, ncclInt, 1, comm, nullptr)
                             : ncclRecv(&value, 1, ncclInt, 0, comm, nullptr));
    EXPECT_EQ(value, 42);
    if (self.rank == 1) {
      EXPECT_EQ(ncclRecv(&value, 1, ncclInt, 0, comm, nullptr), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(comm), testing::HasSubstr("rank 0 (host node0)"));
    }
    EXPECT_OK(ncclCommDestroy(comm));
    self.publish("gone");
  };
  in_processes({}, send_and_leave);
  in_processes({.ranks_per_host = 1}, send_and_leave);
}

TEST(Groups, OneThreadDrivesSeveralRanks) {
  in_processes(seeing_all_gpus(1), [](Process&) {
    std::array<ncclComm_t, 4> comms{};
    ASSERT_OK(ncclCommInitAll(comms.data(), comms.size(), nullptr));
    std::deque<CheckedCall> calls;
    EXPECT_OK(ncclGroupStart());
    for (const Collective collective : every<Collective>()) {
      EXPECT_OK(ncclGroupStart());
      for (ncclComm_t comm : comms)
        EXPECT_OK(calls.emplace_back(comm, check::Case{collective, 777}).issue());
      EXPECT_OK(ncclGroupEnd());
    }
    ASSERT_OK(ncclGroupEnd());
    for (CheckedCall& call : calls) EXPECT_EQ(call.wrong(), "");
    calls.clear();
    for (ncclComm_t comm : comms) EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Groups, RanksMayNameTheirCommunicatorsInDifferentOrders) {
  in_processes(seeing_all_gpus(2), [](Process& self) {
    const std::array comms{join_on_nth_gpu(self, 0), join_on_nth_gpu(self, 1)};
    {
      CheckedCall first(comms[self.rank], {.count = 200'000});
      CheckedCall second(comms[1 - self.rank], {.count = 200'000});
      EXPECT_OK(ncclGroupStart());
      EXPECT_OK(first.issue());
      EXPECT_OK(second.issue());
      EXPECT_OK(ncclGroupEnd());
      EXPECT_EQ(first.wrong() + second.wrong(), "");
    }
    for (ncclComm_t comm : comms) EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Calls, CommunicatorsWorkSideBySideOnThreads) {
  in_processes(seeing_all_gpus(2), [](Process& self) {
    std::vector<std::jthread> threads;
    for (const int nth : {0, 1, 2}) {
      threads.emplace_back([comm = join_on_nth_gpu(self, nth)] {
        expect_all_right(comm);
        EXPECT_OK(ncclCommDestroy(comm));
      });
    }
  });
}

TEST(Windows, CollectivesUseThemInPlace) {
  in_processes({.ranks = 3}, [](Process& self) {
    constexpr std::size_t kSize = 2 << 20;
    ncclComm_t comm = self.join();
    void* memory = nullptr;
    ncclWindow_t window = nullptr;
    ASSERT_OK(ncclMemAlloc(&memory, kSize));
    ASSERT_OK(ncclCommWindowRegister(comm, memory, kSize, &window, NCCL_WIN_COLL_SYMMETRIC));
    auto* start = static_cast<std::byte*>(memory);
    Call call{.count = 16};
    kernels::Binding binding{.input = start, .output = start};
    runtime::communicator_of(comm)->windows().bind(call, binding);
    EXPECT_TRUE(call.registered);

    for (const Collective collective : every<Collective>()) {
      for (const std::uint64_t count : {5, 40'001}) expect_right(comm, {collective, count}, start);
    }
    expect_right(comm, {.count = 40'001, .placement = {.in_place = true}}, start);
    EXPECT_OK(ncclCommWindowDeregister(comm, window));
    EXPECT_EQ(ncclCommWindowDeregister(comm, window), ncclInvalidArgument);
    expect_right(comm, {.count = 40'001}, start);

    EXPECT_EQ(ncclCommWindowRegister(comm, start + (self.rank == 2 ? 8 : 0), 4096, &window, 0),
              ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(comm), testing::HasSubstr("rank 2 has a window"));
    EXPECT_OK(ncclMemFree(memory));
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// Sums the same bfloat16 values at the start, and at the end, of messages of several sizes.
std::set<std::vector<std::uint16_t>> distinct_sums(Process& self) {
  constexpr std::size_t kShared = 256;
  ncclComm_t comm = self.join();
  std::set<std::vector<std::uint16_t>> sums;
  for (const std::size_t count : {kShared, std::size_t{5003}, std::size_t{400'000}}) {
    std::vector<std::uint16_t> values(count);
    for (std::size_t i = 0; i < kShared; ++i) {
      values[i] = values[count - kShared + i] = 0x3c00 + hash_of(self.rank, i) % 0x600;
    }
    EXPECT_OK(
        ncclAllReduce(values.data(), values.data(), count, ncclBfloat16, ncclSum, comm, nullptr));
    sums.emplace(values.begin(), values.begin() + kShared);
    sums.emplace(values.end() - kShared, values.end());
  }
  EXPECT_OK(ncclCommDestroy(comm));
  return sums;
}

TEST(Reproducible, TheBitsDependOnNeitherSizeNorChannelsNorTable) {
  in_processes({.ranks = 4}, [](Process& self) {
    const std::string table = self.path(fmt::format("table-{}.csv", self.rank));
    self.publish(fmt::format("table-{}.csv", self.rank),
                 "allreduce,0,4294967295,ring,simple,2,-1,-1\n");
    setenv("LOCKSTEP_TABLE", table.c_str(), 1);
    EXPECT_GT(distinct_sums(self).size(), 1U) << "the values must be sensitive to order";

    setenv("LOCKSTEP_REPRODUCIBLE", "1", 1);
    auto sums = distinct_sums(self);
    unsetenv("LOCKSTEP_TABLE");
    for (const char* channels : {"1", "3"}) {
      setenv("NCCL_MIN_NCHANNELS", channels, 1);
      setenv("NCCL_MAX_NCHANNELS", channels, 1);
      sums.merge(distinct_sums(self));
    }
    EXPECT_EQ(sums.size(), 1U);
  });
}

}  // namespace
}  // namespace lockstep::test
