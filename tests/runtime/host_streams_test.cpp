// lockstep/streams.h and lockstep/control.h, as a C program uses them.
#include <gmock/gmock.h>
#include <lockstep/control.h>
#include <lockstep/streams.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/runtime/processes.hpp"

namespace lockstep::test {
namespace {

/// On the CPU, even where the environment asks for the HIP double.
ncclComm_t join_on_cpu(Process& self, const std::string& more_settings = "") {
  const ncclUniqueId id = self.shared_id();
  ncclComm_t comm = nullptr;
  EXPECT_OK(lockstepCommInitRank(&comm, self.ranks, &id, self.rank,
                                 ("LOCKSTEP_BACKEND=cpu\n" + more_settings).c_str()));
  return comm;
}

struct StreamWithEvent {
  StreamWithEvent() {
    EXPECT_OK(lockstepStreamCreate(&stream));
    EXPECT_OK(lockstepEventCreate(&event));
  }
  StreamWithEvent(const StreamWithEvent&) = delete;
  StreamWithEvent& operator=(const StreamWithEvent&) = delete;
  ~StreamWithEvent() {
    EXPECT_OK(lockstepEventDestroy(event));
    EXPECT_OK(lockstepStreamDestroy(stream));
  }

  ncclStream_t stream = nullptr;
  lockstepEvent_t event = nullptr;
};

ncclResult_t sum_in_place(int& value, ncclComm_t comm, ncclStream_t stream) {
  return ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, stream);
}

TEST(HostStreams, BothRanksMaySendMoreThanTheFifosHoldBeforeTheyReceive) {
  in_processes({}, [](Process& self) {
    const std::array from_rank{join_on_cpu(self), join_on_cpu(self)};
    const int peer = 1 - self.rank;
    const std::vector<int> sent(std::size_t{2} << 20, self.rank + 1);
    std::vector<int> received(sent.size());
    const StreamWithEvent sending;
    ASSERT_OK(
        ncclSend(sent.data(), sent.size(), ncclInt32, peer, from_rank[self.rank], sending.stream));
    ASSERT_OK(lockstepEventRecord(sending.event, sending.stream));
    EXPECT_EQ(lockstepEventSynchronize(sending.event, 20), ncclInProgress);
    self.barrier();
    ASSERT_OK(ncclRecv(received.data(), sent.size(), ncclInt32, peer, from_rank[peer], nullptr));
    EXPECT_OK(lockstepEventSynchronize(sending.event, LOCKSTEP_NO_TIMEOUT));
    EXPECT_EQ(std::ranges::count(received, peer + 1), std::ssize(sent));
    for (ncclComm_t comm : from_rank) EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(HostStreams, AnEventOrdersTheCallsOfTwoCommunicators) {
  in_processes({}, [](Process& self) {
    const std::array comms{join_on_cpu(self), join_on_cpu(self)};
    const std::array<StreamWithEvent, 2> queues;
    EXPECT_OK(lockstepEventSynchronize(queues[0].event, 0));
    int value = 1;
    int doubled = 0;
    const auto first = [&] {
      EXPECT_OK(sum_in_place(value, comms[0], queues[0].stream));
      EXPECT_OK(lockstepEventRecord(queues[0].event, queues[0].stream));
    };
    // Rank 1 makes the first call only after rank 0's second has had every chance to run early.
    if (self.rank == 0) {
      first();
      EXPECT_OK(lockstepStreamWaitEvent(queues[1].stream, queues[0].event));
      EXPECT_OK(ncclSend(&value, 1, ncclInt32, 1, comms[1], queues[1].stream));
      EXPECT_OK(lockstepEventRecord(queues[1].event, queues[1].stream));
      EXPECT_EQ(lockstepEventSynchronize(queues[1].event, 50), ncclInProgress);
      self.publish("enqueued");
    } else {
      EXPECT_OK(ncclRecv(&doubled, 1, ncclInt32, 0, comms[1], queues[1].stream));
      self.await("enqueued");
      first();
    }
    for (const StreamWithEvent& queue : queues) EXPECT_OK(lockstepStreamSynchronize(queue.stream));
    EXPECT_EQ(self.rank == 0 ? value : doubled, 2);
    for (ncclComm_t comm : comms) EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(HostStreams, ABlockingCallFollowsThoseOnStreams) {
  in_processes({.ranks = 3}, [](Process& self) {
    ncclComm_t comm = join_on_cpu(self);
    const StreamWithEvent queue;
    for (int round = 0; round < 100; ++round) {
      int value = round;
      ASSERT_OK(sum_in_place(value, comm, queue.stream));
      ASSERT_OK(sum_in_place(value, comm, nullptr));
      ASSERT_EQ(value, 9 * round);
    }
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(HostStreams, StaleHandlesAreRefused) {
  ncclStream_t stream = nullptr;
  lockstepEvent_t event = nullptr;
  {
    const StreamWithEvent queue;
    stream = queue.stream;
    event = queue.event;
    EXPECT_EQ(lockstepEventSynchronize(event, -2), ncclInvalidArgument);
  }
  EXPECT_EQ(lockstepStreamSynchronize(stream), ncclInvalidArgument);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("the stream is null, destroyed"));
  EXPECT_EQ(lockstepEventDestroy(event), ncclInvalidArgument);
  EXPECT_EQ(lockstepStreamCreate(nullptr), ncclInvalidArgument);
}

TEST(HostStreams, AForkedChildMayOnlyDestroyThem) {
  const StreamWithEvent queue;
  const pid_t child = fork();
  if (child == 0) {
    _exit(lockstepStreamDestroy(queue.stream) == ncclSuccess &&
                  lockstepStreamSynchronize(queue.stream) == ncclInvalidUsage
              ? 0
              : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Control, ALowerTimeoutEndsARunningCallAndNamesTheAbsentRank) {
  in_processes({.ranks = 3}, [](Process& self) {
    ncclComm_t comm = join_on_cpu(self, "LOCKSTEP_TIMEOUT_MS=86400000");
    if (self.rank != 2) {
      const StreamWithEvent queue;
      int value = 1;
      ASSERT_OK(sum_in_place(value, comm, queue.stream));
      EXPECT_EQ(lockstepCommSetTimeout(comm, 0), ncclInvalidArgument);
      self.publish("entered" + std::to_string(self.rank));
      self.await("entered" + std::to_string(1 - self.rank));
      ASSERT_OK(lockstepCommSetTimeout(comm, 200));
      ASSERT_OK(lockstepStreamSynchronize(queue.stream));
      EXPECT_EQ(when_settled(comm), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(comm), testing::ContainsRegex("rank 2 .* has not entered"));
    }
    self.barrier();
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Control, RanksThatDiedOrLeftHaveGone) {
  in_processes({.ranks = 4, .killed = 3}, [](Process& self) {
    ncclComm_t comm = join_on_cpu(self);
    const auto has_gone = [&](int rank) {
      int gone = -1;
      EXPECT_OK(lockstepCommRankHasGone(comm, rank, &gone));
      return gone;
    };
    for (int rank = 0; rank < self.ranks; ++rank) EXPECT_EQ(has_gone(rank), 0);
    self.barrier();
    if (self.rank == 3) std::ignore = std::raise(SIGKILL);
    if (self.rank == 0) {
      while (has_gone(2) == 0 || has_gone(3) == 0) std::this_thread::yield();
      EXPECT_EQ(has_gone(1), 0);
      self.publish("asked");
    }
    if (self.rank == 1) self.await("asked");
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Control, MalformedSettingsAreRefused) {
  const ncclUniqueId id{};
  ncclComm_t comm = nullptr;
  EXPECT_EQ(lockstepCommInitRank(&comm, 1, &id, 0, nullptr), ncclInvalidArgument);
  EXPECT_EQ(lockstepCommInitRank(&comm, 1, &id, 0, "LOCKSTEP_BACKEND=tpu"), ncclInvalidArgument);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("LOCKSTEP_BACKEND"));
}

}  // namespace
}  // namespace lockstep::test
