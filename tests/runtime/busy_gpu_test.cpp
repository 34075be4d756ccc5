// Calls on a GPU that is held up by a kernel which waits for a peer. Each job runs on the HIP
// double, where streams share hardware queues and freeing memory waits for all of them. A rank
// holds back its call until the other's calls have returned, so a call that waited for the GPU
// would hang the job.
#include <deque>

#include "backend/hip/gpu_device.hpp"
#include "base/files.hpp"
#include "tests/runtime/checked_call.hpp"
#include "tests/support/guest.hpp"

namespace lockstep::test {
namespace {

/// Two ranks that each see one GPU.
void on_strict_gpus(int queues, int ranks_per_host, const std::function<void(Process&)>& body,
                    std::map<std::string, std::string> variables = {}) {
  variables.insert({{"LOCKSTEP_BACKEND", "gpu"},
                    {"LD_LIBRARY_PATH", HIP_DOUBLE_FOLDER},
                    {"GPU_MAX_HW_QUEUES", std::to_string(queues)},
                    {"LOCKSTEP_TIMEOUT_MS", "2000000000"},
                    {"NCCL_NET_GDR_LEVEL", "SYS"},
                    {"NCCL_MAX_NCHANNELS", "4"}});
  in_processes({2, std::move(variables), ranks_per_host}, [&](Process& self) {
    setenv("ROCR_VISIBLE_DEVICES", self.rank == 0 ? "3" : "5", 1);
    body(self);
  });
}

backend::Device& device_of(ncclComm_t comm) { return runtime::communicator_of(comm)->device(); }

/// Runs `calls` on rank 0 before any of it runs on rank 1.
void rank_zero_first(Process& self, const std::function<void()>& calls) {
  if (self.rank != 0) self.await("returned");
  calls();
  if (self.rank == 0) self.publish("returned");
}

void grow_pools_behind_a_waiting_kernel(Process& self) {
  ncclComm_t comm = self.join();
  {
    const backend::OwnedStream stream = device_of(comm).create_stream();
    std::deque<CheckedCall> calls;
    rank_zero_first(self, [&] {
      for (const std::uint64_t count : {2, 1 << 12, 1 << 18}) {
        EXPECT_OK(calls.emplace_back(comm, check::Case{.count = count}, stream.get()).issue());
      }
    });
    for (CheckedCall& call : calls) EXPECT_EQ(call.wrong(), "");
  }
  EXPECT_OK(ncclCommDestroy(comm));
}

TEST(BusyGpu, NewPlansAndFifosDoNotWaitForAnEarlierCall) {
  on_strict_gpus(1, 0, grow_pools_behind_a_waiting_kernel);
  on_strict_gpus(1, 1, grow_pools_behind_a_waiting_kernel);
}

TEST(BusyGpuOverVerbs, StagingPoolsGrowBehindAnEarlierCall) {
  SKIP_OUTSIDE_GUEST();
  on_strict_gpus(1, 1, grow_pools_behind_a_waiting_kernel, {{"NCCL_BUFFSIZE", "262144"}});
}

TEST(BusyGpu, AnEarlyReceiveDoesNotHoldUpASendOfANewSize) {
  on_strict_gpus(2, 0, [](Process& self) {
    const std::array comms{self.join(), self.join()};
    backend::Device& device = device_of(comms[0]);
    const std::array streams{device.create_stream(), device.create_stream()};
    const backend::Memory in = device.allocate(4_KiB, backend::MemoryKind::pinned);
    const backend::Memory out = device.allocate(4_KiB, backend::MemoryKind::pinned);
    const int peer = 1 - self.rank;
    for (const int count : {1000, 1001, 1002}) {
      out.on_host<int>()[count - 1] = count + self.rank;
      EXPECT_OK(ncclRecv(in.device, count, ncclInt, peer, comms[peer], streams[count % 2].get()));
      EXPECT_OK(ncclSend(out.device, count, ncclInt, peer, comms[self.rank],
                         streams[1 - count % 2].get()));
      for (const backend::OwnedStream& stream : streams) device.synchronize(stream.get());
      EXPECT_EQ(in.on_host<int>()[count - 1], count + peer);
    }
    for (ncclComm_t comm : comms) EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// Rank 0's GPU is held up from start to end by a call of another communicator.
void live_and_die_beside_a_stalled_call(Process& self) {
  ncclComm_t stalled = self.join();
  ncclComm_t aborted = self.join();
  const backend::OwnedStream stream = device_of(stalled).create_stream();
  CheckedCall late(stalled, {.count = 2}, stream.get());
  const backend::Memory values = device_of(stalled).allocate(4_KiB, backend::MemoryKind::device);
  if (self.rank == 0) {
    EXPECT_OK(late.issue());
    EXPECT_OK(
        ncclAllReduce(values.device, values.device, 2, ncclInt, ncclSum, aborted, stream.get()));
  }
  self.barrier();
  EXPECT_OK(ncclCommAbort(aborted));

  ncclComm_t brief = self.join();
  void* memory = nullptr;
  ncclWindow_t window = nullptr;
  EXPECT_OK(ncclMemAlloc(&memory, 4096));
  EXPECT_OK(ncclCommWindowRegister(brief, memory, 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
  EXPECT_OK(ncclCommWindowDeregister(brief, window));
  EXPECT_OK(ncclCommDestroy(brief));
  EXPECT_OK(ncclMemFree(memory));
  self.barrier();

  if (self.rank == 1) {
    EXPECT_OK(late.issue());
  }
  EXPECT_EQ(late.wrong(), "");
  EXPECT_OK(ncclCommDestroy(stalled));
}

TEST(BusyGpu, CommunicatorsComeAndGoBesideAStalledOne) {
  on_strict_gpus(1, 0, live_and_die_beside_a_stalled_call);
  on_strict_gpus(1, 1, live_and_die_beside_a_stalled_call);
}

TEST(BusyGpu, TheTimeOutEndsCallsThatAreInLine) {
  const auto body = [](Process& self) {
    self.barrier();
    ncclComm_t comm = self.join();
    if (self.rank == 0) {
      std::deque<CheckedCall> calls;
      // The second may find that the communicator has already failed.
      for (const std::uint64_t count : {2, 1 << 18}) {
        calls.emplace_back(comm, check::Case{.count = count}).issue();
      }
      device_of(comm).synchronize(nullptr);
      EXPECT_THAT(ncclGetLastError(comm),
                  testing::HasSubstr("rank 1 (host node1) has not entered"));
    }
    self.barrier();
    EXPECT_OK(ncclCommAbort(comm));
  };
  on_strict_gpus(1, 1, body, {{"LOCKSTEP_TIMEOUT_MS", "2500"}});
}

TEST(BusyGpu, ACaptureSurvivesCallsOnTheEarlierWorkOfItsStream) {
  on_strict_gpus(4, 0, [](Process& self) {
    const std::array comms{self.join(), self.join()};
    backend::Device& device = device_of(comms[0]);
    const std::array streams{device.create_stream(), device.create_stream()};
    CheckedCall captured(comms[0], {.count = 10}, streams[0].get());
    CheckedCall eager(comms[0], {.count = 20}, streams[1].get());
    EXPECT_OK(CheckedCall(comms[1], {.count = 30}, streams[0].get()).issue());
    EXPECT_OK(captured.issue());

    device.begin_capture(streams[0].get());
    EXPECT_OK(captured.issue());
    EXPECT_OK(eager.issue());
    EXPECT_OK(ncclCommDestroy(comms[1]));
    const backend::Graph graph = device.end_capture(streams[0].get());

    EXPECT_EQ(eager.wrong(), "");
    captured.refill(7);
    device.replay(graph, streams[0].get());
    EXPECT_EQ(captured.wrong(), "");
    EXPECT_OK(ncclCommDestroy(comms[0]));
  });
}

/// Whether a window is used in place shows whether the ranks have each other's GPU memory.
bool maps_windows(ncclComm_t comm) {
  const backend::Memory memory = device_of(comm).allocate(4_KiB, backend::MemoryKind::device);
  runtime::Communicator& communicator = *runtime::communicator_of(comm);
  const auto window = std::make_shared<runtime::SymmetricWindow>();
  communicator.register_window(window, memory.device, memory.size, true);
  const bool mapped = window->for_collectives;
  communicator.deregister_window(window.get());
  return mapped;
}

TEST(OneVisibleGpu, RanksStillShareGpuMemory) {
  on_strict_gpus(2, 0, [](Process& self) {
    ncclComm_t comm = self.join();
    EXPECT_EQ(backend::gpu_count(), 1);
    EXPECT_EQ(device_of(comm).info().bus_id, self.rank == 0 ? "0000:a3:00.0" : "0000:a5:00.0");
    EXPECT_TRUE(maps_windows(comm));
    expect_all_right(comm);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(OneVisibleGpu, BrokenIpcIsReportedAndHostMemoryTakesOver) {
  on_strict_gpus(2, 0, [](Process& self) {
    const std::string log = self.path(fmt::format("log-{}", self.rank));
    setenv("NCCL_DEBUG", "WARN", 1);
    setenv("NCCL_DEBUG_FILE", log.c_str(), 1);
    if (self.rank == 1) setenv("HIP_DOUBLE_REFUSES", "hipIpcGetMemHandle", 1);
    ncclComm_t comm = self.join();
    EXPECT_FALSE(maps_windows(comm));
    expect_all_right(comm);
    EXPECT_OK(ncclCommDestroy(comm));
    if (self.rank == 0) {
      EXPECT_THAT(read_file(log, 1_MiB), testing::ContainsRegex("of rank 1 .*hipIpcGetMemHandle"));
    }
  });
}

}  // namespace
}  // namespace lockstep::test
