// Sends and receives beside collectives, and with more peers than have staging of their own.
#include <sys/resource.h>

#include <numeric>
#include <thread>

#include "runtime/proxy/staging_layout.hpp"
#include "tests/runtime/checked_call.hpp"
#include "tests/support/guest.hpp"

namespace lockstep::test {
namespace {

/// Integers that both the host and the communicator's kernels reach.
class Ints {
 public:
  Ints(ncclComm_t comm, std::size_t count, int first = 0)
      : memory_(runtime::communicator_of(comm)->device().allocate(4_B * count,
                                                                  backend::MemoryKind::pinned)),
        values_(memory_.on_host<int>(), count) {
    std::iota(values_.begin(), values_.end(), first);
  }

  void* data() const { return memory_.device; }
  std::size_t size() const { return values_.size(); }
  bool counts_from(int first, int stride = 1) const {
    return std::ranges::all_of(
        values_, [&](int value) { return value == std::exchange(first, first + stride); });
  }

 private:
  backend::Memory memory_;
  std::span<int> values_;
};

ncclResult_t send_ints(const Ints& ints, int peer, ncclComm_t comm) {
  return ncclSend(ints.data(), ints.size(), ncclInt, peer, comm, nullptr);
}
ncclResult_t receive_ints(const Ints& ints, int peer, ncclComm_t comm) {
  return ncclRecv(ints.data(), ints.size(), ncclInt, peer, comm, nullptr);
}

/// The FIFOs are small, so that messages wrap them.
JobShape with_small_fifos(int ranks, int ranks_per_host) {
  return {ranks,
          {{"NCCL_BUFFSIZE", "65536"},
           {"NCCL_MAX_NCHANNELS", "2"},
           {"NCCL_IB_DISABLE", in_guest() ? "0" : "1"}},
          ranks_per_host};
}

TEST(Messages, AGroupsLargeSendMayBeTakenBeforeOrAfterItsCollective) {
  const auto body = [](Process& self) {
    ncclComm_t comm = self.join();
    for (const bool receives_first : {true, false}) {
      const Ints message(comm, 200'000, self.rank == 0 ? 5 : 0);
      CheckedCall sum(comm, {.count = 50'000});
      if (self.rank == 0) {
        EXPECT_OK(ncclGroupStart());
        EXPECT_OK(send_ints(message, 1, comm));
        EXPECT_OK(sum.issue());
        EXPECT_OK(ncclGroupEnd());
      } else {
        EXPECT_OK(receives_first ? receive_ints(message, 0, comm) : sum.issue());
        EXPECT_OK(receives_first ? sum.issue() : receive_ints(message, 0, comm));
      }
      EXPECT_EQ(sum.wrong(), "");
      EXPECT_TRUE(message.counts_from(5));
    }
    EXPECT_OK(ncclCommDestroy(comm));
  };
  in_processes(with_small_fifos(2, 0), body);
  in_processes(with_small_fifos(2, 1), body);
}

TEST(Messages, ASendOfWhatTheGroupsCollectiveWritesWaitsForIt) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    const Ints sum(comm, 1000, 1);
    const Ints received(comm, 1000);
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(ncclAllReduce(sum.data(), sum.data(), sum.size(), ncclInt, ncclSum, comm, nullptr));
    EXPECT_OK(send_ints(sum, 1 - self.rank, comm));
    EXPECT_OK(receive_ints(received, 1 - self.rank, comm));
    EXPECT_OK(ncclGroupEnd());
    EXPECT_TRUE(received.counts_from(2, 2));
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// Two peers each way go through shared staging, and with one rank that does not share.
constexpr int kRanksThatShare = runtime::StagingLayout::kUnsharedPeers + 3;

void exchange_with_every_host(Process& self) {
  if (self.rank == 1) setenv("NCCL_NET_SHARED_BUFFERS", "0", 1);
  ncclComm_t comm = self.join();
  for (const std::size_t count : {40'003, 7, 2050}) {
    std::vector<Ints> sent;
    std::vector<Ints> received;
    EXPECT_OK(ncclGroupStart());
    for (int peer = 0; peer < self.ranks; ++peer) {
      EXPECT_OK(
          send_ints(sent.emplace_back(comm, count + peer, 100 * self.rank + peer), peer, comm));
      EXPECT_OK(receive_ints(received.emplace_back(comm, count + self.rank, -1), peer, comm));
    }
    EXPECT_OK(ncclGroupEnd());
    for (int peer = 0; peer < self.ranks; ++peer) {
      EXPECT_TRUE(received[peer].counts_from(100 * peer + self.rank)) << count << " from " << peer;
    }
  }
  // Short messages still need no receive in order to leave the kernel.
  const Ints note(comm, 3, self.rank);
  for (int i = 0; i < 6 * self.ranks; ++i) {
    if (i % self.ranks == self.rank) continue;
    EXPECT_OK(send_ints(note, i % self.ranks, comm));
  }
  for (int i = 6 * self.ranks - 1; i >= 0; --i) {
    if (i % self.ranks == self.rank) continue;
    EXPECT_OK(receive_ints(note, i % self.ranks, comm));
    EXPECT_TRUE(note.counts_from(i % self.ranks));
  }
  EXPECT_OK(ncclCommDestroy(comm));
}

TEST(Messages, GoThroughSharedStaging) {
  in_processes(with_small_fifos(kRanksThatShare, 1), exchange_with_every_host);
}

TEST(MessagesOverVerbs, GoThroughSharedStaging) {
  SKIP_OUTSIDE_GUEST();
  in_processes(with_small_fifos(kRanksThatShare, 1), exchange_with_every_host);
}

TEST(Messages, ASizeThatDiffersIsNamedThroughSharedStagingToo) {
  in_processes(with_small_fifos(kRanksThatShare, 1), [](Process& self) {
    ncclComm_t comm = self.join();
    const int last = self.ranks - 1;
    const Ints message(comm, self.rank == last ? 1999 : 2000);
    for (int peer = 1; peer < self.ranks; ++peer) {
      if (self.rank == peer) send_ints(message, 0, comm);
      if (self.rank == 0) {
        EXPECT_EQ(receive_ints(message, peer, comm), peer == last ? ncclInvalidUsage : ncclSuccess);
      }
      self.barrier();
    }
    if (self.rank == 0) {
      EXPECT_THAT(ncclGetLastError(comm),
                  testing::ContainsRegex("has (2000|8000).* has (1999|7996)"));
    }
    self.barrier();
    EXPECT_OK(ncclCommAbort(comm));
  });
}

TEST(Messages, AnIdleProxyStopsPollingAndStillServesTheNextCall) {
  in_processes(with_small_fifos(2, 1), [](Process& self) {
    ncclComm_t comm = self.join();
    const auto wake_ups = [] {
      rusage usage{};
      getrusage(RUSAGE_SELF, &usage);
      return usage.ru_nvcsw;
    };
    expect_right(comm, {.count = 30'000});
    self.barrier();
    // Polling would take 500 in every spell. A loaded machine may need a few spells to settle.
    bool quiet = false;
    for (int spell = 0; spell < 10 && !quiet; ++spell) {
      const long before = wake_ups();
      std::this_thread::sleep_for(std::chrono::milliseconds(500));
      quiet = wake_ups() - before < 100;
    }
    EXPECT_TRUE(quiet);
    expect_right(comm, {.count = 30'000});
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

}  // namespace
}  // namespace lockstep::test
