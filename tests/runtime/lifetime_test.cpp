// Making and ending communicators, and calls that must be refused.
#include <thread>

#include "tests/runtime/checked_call.hpp"

extern "C" ncclResult_t ncclCommGrow(ncclComm_t comm);

namespace lockstep::test {
namespace {

std::pair<int, int> rank_and_count(ncclComm_t comm) {
  std::pair<int, int> found;
  EXPECT_OK(ncclCommUserRank(comm, &found.first));
  EXPECT_OK(ncclCommCount(comm, &found.second));
  return found;
}

TEST(Lifetime, ASplitOrdersRanksByKeyAndOutlivesItsParent) {
  in_processes({.ranks = 5}, [](Process& self) {
    ncclComm_t parent = self.join();
    ncclComm_t child = parent;
    const int colour = self.rank == 4 ? NCCL_SPLIT_NOCOLOR : self.rank % 2;
    ASSERT_OK(ncclCommSplit(parent, colour, -self.rank, &child, nullptr));
    expect_right(parent);
    EXPECT_OK(ncclCommDestroy(parent));
    ASSERT_EQ(child == nullptr, self.rank == 4);
    if (child == nullptr) return;
    EXPECT_EQ(rank_and_count(child), std::pair(1 - self.rank / 2, 2));
    expect_all_right(child);
    EXPECT_OK(ncclCommDestroy(child));
  });
}

TEST(Lifetime, ScalableAndNonBlockingCreation) {
  in_processes({.ranks = 3}, [](Process& self) {
    std::array ids{self.shared_id(0), self.shared_id(2)};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    config.maxCTAs = 1;
    ncclComm_t comm = nullptr;
    if (self.rank != 0) self.await("returned");
    EXPECT_EQ(ncclCommInitRankScalable(&comm, 3, self.rank, 2, ids.data(), &config),
              ncclInProgress);
    if (self.rank == 0) self.publish("returned");
    ASSERT_OK(when_settled(comm));
    EXPECT_EQ(rank_and_count(comm), std::pair(self.rank, 3));
    EXPECT_EQ(runtime::communicator_of(comm)->settings().max_channels(), 1);
    expect_right(comm);
    EXPECT_OK(ncclCommFinalize(comm));
    EXPECT_EQ(CheckedCall(comm, {.count = 1}).issue(), ncclInvalidUsage);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// Rank 1 makes its calls only when all of rank 0's have returned.
TEST(Lifetime, ANonBlockingSplitRegistrationAndShrinkWaitForNoPeer) {
  in_processes({.ranks = 3, .variables = {{"NCCL_COMM_BLOCKING", "0"}}}, [](Process& self) {
    ncclComm_t comm = self.join();
    ASSERT_OK(when_settled(comm));
    void* memory = nullptr;
    ASSERT_OK(ncclMemAlloc(&memory, 1 << 16));
    if (self.rank == 1) self.await("returned");

    ncclComm_t half = nullptr;
    ncclComm_t pair = nullptr;
    ncclWindow_t window = nullptr;
    int excluded = 2;
    ASSERT_OK(ncclCommSplit(comm, self.rank / 2, 0, &half, nullptr));
    ASSERT_OK(ncclCommWindowRegister(comm, memory, 1 << 16, &window, NCCL_WIN_COLL_SYMMETRIC));
    if (self.rank != excluded) {
      ASSERT_OK(ncclCommShrink(comm, &excluded, 1, &pair, nullptr, NCCL_SHRINK_DEFAULT));
    }
    if (self.rank == 0) {
      for (ncclComm_t waiting : {comm, half, pair}) {
        ncclResult_t state = ncclSuccess;
        EXPECT_OK(ncclCommGetAsyncError(waiting, &state));
        EXPECT_EQ(state, ncclInProgress);
      }
      self.publish("returned");
    }
    ASSERT_OK(when_settled(comm));
    expect_right(comm, {.count = 100}, static_cast<std::byte*>(memory));
    expect_right(half);
    if (pair != nullptr) expect_right(pair);
    EXPECT_OK(ncclCommWindowDeregister(comm, window));
    for (ncclComm_t done : {pair, half, comm}) EXPECT_OK(ncclCommDestroy(done));
    EXPECT_OK(ncclMemFree(memory));
  });
}

TEST(Lifetime, AbortEndsASplitThatWaits) {
  const JobShape shape{2, {{"NCCL_COMM_BLOCKING", "0"}, {"LOCKSTEP_TIMEOUT_MS", "2000000000"}}};
  in_processes(shape, [](Process& self) {
    ncclComm_t comm = self.join();
    ASSERT_OK(when_settled(comm));
    if (ncclComm_t child = nullptr; self.rank == 0) {
      ASSERT_OK(ncclCommSplit(comm, 0, 0, &child, nullptr));
      EXPECT_OK(ncclCommAbort(comm));
      EXPECT_NE(when_settled(child), ncclSuccess);
      EXPECT_OK(ncclCommAbort(child));
    }
    self.barrier();
    if (self.rank == 1) {
      EXPECT_OK(ncclCommAbort(comm));
    }
  });
}

TEST(Lifetime, AbortEndsACreationThatWaits) {
  in_processes({.ranks = 1}, [](Process& self) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    setenv("LOCKSTEP_TIMEOUT_MS", "2000000000", 1);
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, self.shared_id(), 0, &config), ncclInProgress);
    EXPECT_OK(ncclCommAbort(comm));
  });
}

TEST(Lifetime, ARevokedCommunicatorSettlesAndCanBeSplit) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    ASSERT_OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    EXPECT_OK(when_settled(comm));
    EXPECT_NE(CheckedCall(comm, {.count = 1}).issue(), ncclSuccess);
    ncclComm_t child = nullptr;
    ASSERT_OK(ncclCommSplit(comm, 0, 0, &child, nullptr));
    expect_right(child);
    EXPECT_OK(ncclCommDestroy(child));
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// The proxy still holds the end of the message when the send returns.
TEST(Lifetime, AFinishedSendToAnotherHostOutlivesAnAbortOrAnExit) {
  for (const bool aborts : {true, false}) {
    in_processes({.ranks_per_host = 1}, [aborts](Process& self) {
      ncclComm_t comm = self.join();
      std::vector<int> values(1 << 21, self.rank == 0 ? 42 : 0);
      EXPECT_OK(self.rank == 0 ? ncclSend(values.data(), values.size(), ncclInt, 1, comm, nullptr)
                               : ncclRecv(values.data(), values.size(), ncclInt, 0, comm, nullptr));
      EXPECT_EQ(values.back(), 42);
      if (self.rank == 0 && !aborts) {
        self.publish("finished-0");
        std::exit(testing::Test::HasFailure() ? 1 : 0);
      }
      EXPECT_OK(ncclCommAbort(comm));
    });
  }
}

TEST(Lifetime, BadArgumentsAreRefusedAndDoNoHarm) {
  in_processes({.ranks = 1}, [](Process& self) {
    const auto expect_refusal = [](ncclResult_t result, const char* cause,
                                   ncclResult_t code = ncclInvalidArgument) {
      EXPECT_EQ(result, code) << cause;
      EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr(cause));
    };
    ncclComm_t comm = self.join();
    ncclComm_t other = nullptr;
    float x = 1;
    ncclConfig_t blank{};
    expect_refusal(ncclAllReduce(nullptr, &x, 1, ncclFloat, ncclSum, comm, nullptr), "send buffer");
    expect_refusal(ncclAllReduce(&x, &x, 1, ncclNumTypes, ncclSum, comm, nullptr), "data type");
    expect_refusal(ncclAllReduce(&x, &x, 1, ncclFloat, ncclNumOps, comm, nullptr), "operator");
    expect_refusal(ncclAllReduce(&x, &x, SIZE_MAX, ncclFloat, ncclSum, comm, nullptr), "more than");
    expect_refusal(ncclAllReduce(&x, &x, 1, ncclFloat, ncclSum, nullptr, nullptr), "communicator");
    expect_refusal(ncclBcast(&x, 1, ncclFloat, 1, comm, nullptr), "root 1");
    expect_refusal(ncclSend(&x, 1, ncclFloat, -1, comm, nullptr), "peer -1");
    expect_refusal(ncclCommInitRank(&other, 2, {}, 2), "rank 2");
    expect_refusal(ncclCommInitRank(&other, 1, {}, 0), "unique id");
    expect_refusal(ncclCommInitRankConfig(&other, 1, {}, 0, &blank), "NCCL_CONFIG_INITIALIZER");
    expect_refusal(ncclGroupEnd(), "no group", ncclInvalidUsage);
    expect_refusal(ncclCommGrow(comm), "Lockstep has no", ncclInvalidUsage);
    expect_refusal(ncclSend(&x, 1, ncclFloat, 0, comm, nullptr), "to itself", ncclInvalidUsage);

    float y = 0;
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(ncclAllReduce(&x, &y, 1, ncclFloat, ncclSum, comm, nullptr));
    expect_refusal(ncclBcast(&x, 1, ncclFloat, 9, comm, nullptr), "root 9");
    expect_refusal(ncclGroupEnd(), "root 9");
    EXPECT_EQ(y, 0) << "a group with a bad call runs nothing";

    expect_all_right(comm);
    EXPECT_OK(ncclCommDestroy(comm));
    expect_refusal(ncclCommDestroy(comm), "destroyed");
  });
}

TEST(Lifetime, ASimulatedGroupGivesATimeAndRunsNothing) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    if (self.rank == 0) {
      ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
      const CheckedCall call(comm, {.count = 1000});
      EXPECT_OK(ncclGroupStart());
      EXPECT_OK(call.issue());
      EXPECT_OK(ncclGroupSimulateEnd(&estimate));
      EXPECT_GT(estimate.estimatedTime, 0);
    }
    expect_right(comm, {.count = 5});
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

}  // namespace
}  // namespace lockstep::test
