// What PyTorch, vLLM, SGLang, rccl-tests and their job scripts do, and RCCL takes.
#include <arpa/inet.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "backend/hip/driver.hpp"
#include "tests/runtime/checked_call.hpp"
#include "tests/runtime/on_double.hpp"

namespace lockstep::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

std::string standard_error_of(const std::function<void()>& action) {
  testing::internal::CaptureStderr();
  action();
  return testing::internal::GetCapturedStderr();
}

/// Device memory, which on both the CPU and the HIP double the host can read.
class Floats {
 public:
  Floats(std::size_t count, float value) : count_(count) {
    EXPECT_OK(ncclMemAlloc(&memory_, bytes()));
    std::ranges::fill(values(), value);
  }
  Floats(const Floats&) = delete;
  Floats& operator=(const Floats&) = delete;
  ~Floats() { EXPECT_OK(ncclMemFree(memory_)); }

  void* data() const { return memory_; }
  std::size_t bytes() const { return count_ * sizeof(float); }
  std::span<float> values() const { return {static_cast<float*>(memory_), count_}; }

  void expect_all(float value, ncclComm_t comm) const {
    runtime::communicator_of(comm)->device().synchronize(nullptr);
    EXPECT_EQ(std::ranges::count(values(), value), count_);
  }

 private:
  std::size_t count_;
  void* memory_ = nullptr;
};

TEST(Clients, AJobScriptsSettingsStartAJobAndEachCorrectionIsPrintedOnce) {
  const JobShape shape{2,
                       {{"NCCL_DEBUG", "debug"},
                        {"NCCL_IB_TIMEOUT", "60"},
                        {"NCCL_IB_TC", "-1"},
                        {"NCCL_IB_HCA", "=a:1:0:0"},
                        {"NCCL_MIN_NCHANNELS", "224"},
                        {"NCCL_CONF_FILE", "/absent"},
                        {"NCCL_ALGO", "Tree"}}};
  in_processes(shape, [](Process& self) {
    const std::string printed = standard_error_of([&] {
      for (const int most : {4, 256}) {
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.maxCTAs = most;
        config.netName = "IBext";
        ncclComm_t comm = nullptr;
        ASSERT_OK(ncclCommInitRankConfig(&comm, self.ranks, self.shared_id(), self.rank, &config));
        expect_right(comm, {Collective::allgather, 100});
        EXPECT_OK(ncclCommDestroy(comm));
      }
    });
    for (const char* cause : {"NCCL_DEBUG=debug", "NCCL_IB_TIMEOUT=60", "NCCL_MIN_NCHANNELS=224",
                              "NCCL_CONF_FILE", "NCCL_ALGO=Tree", "IBext"}) {
      EXPECT_THAT(printed, HasSubstr(cause));
      EXPECT_EQ(printed.find(cause), printed.rfind(cause)) << printed;
    }
  });
}

TEST(Clients, ARefusalOrAFailurePrintsItsReasonOnce) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    const std::string refusal = standard_error_of(
        [&] { EXPECT_EQ(ncclSend("x", 1, ncclChar, 7, comm, nullptr), ncclInvalidArgument); });
    EXPECT_THAT(refusal, testing::MatchesRegex("[^\n]* ERROR ncclSend: peer 7 [^\n]*\n"));
    const std::string failure = standard_error_of([&] {
      self.barrier();
      EXPECT_EQ(CheckedCall(comm, {.count = 5U + self.rank}).outcome(), ncclInvalidUsage);
      EXPECT_EQ(when_settled(comm), ncclInvalidUsage);
      self.barrier();
      EXPECT_OK(ncclCommDestroy(comm));
    });
    EXPECT_THAT(failure, testing::MatchesRegex("[^\n]* ERROR the ranks disagree [^\n]*\n"));
  });
}

int free_loopback_port() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size);
  close(probe);
  return ntohs(address.sin_port);
}

TEST(Clients, RanksMeetAgainAndAgainThroughNcclCommId) {
  in_processes({.ranks = 3}, [](Process& self) {
    ncclUniqueId id{};
    setenv("NCCL_COMM_ID", "127.0.0.1", 1);
    EXPECT_EQ(ncclGetUniqueId(&id), ncclInvalidArgument);
    if (self.rank == 0) self.publish("port", std::to_string(free_loopback_port()));
    setenv("NCCL_COMM_ID", ("127.0.0.1:" + self.await("port")).c_str(), 1);
    const auto meet = [&] {
      ncclComm_t comm = nullptr;
      ASSERT_OK(ncclGetUniqueId(&id));
      ASSERT_OK(ncclCommInitRank(&comm, self.ranks, id, self.rank));
      expect_right(comm);
      EXPECT_OK(ncclCommDestroy(comm));
    };
    setenv("LOCKSTEP_SECRET", "word", 1);
    EXPECT_EQ(standard_error_of(meet), "");
    meet();
    unsetenv("LOCKSTEP_SECRET");
    EXPECT_THAT(standard_error_of(meet), HasSubstr("no secret"));
  });
}

TEST(Clients, ACallOfNoElementsNeedsNoPartnerAndTypesMayDifferForTheSameBytes) {
  for (const int ranks_per_host : {0, 1}) {
    in_processes({.ranks_per_host = ranks_per_host}, [](Process& self) {
      ncclComm_t comm = self.join();
      if (self.rank == 0) {
        EXPECT_OK(ncclAllReduce(nullptr, nullptr, 0, ncclFloat, ncclSum, comm, nullptr));
      }
      for (const std::size_t count : {3, 300'001}) {
        const Floats sent(count, self.rank == 0 ? 5 : 0);
        EXPECT_OK(self.rank == 0 ? ncclSend(sent.data(), sent.bytes(), ncclUint8, 1, comm, nullptr)
                                 : ncclRecv(sent.data(), count, ncclFloat, 0, comm, nullptr));
        sent.expect_all(5, comm);
        const Floats spread(count, self.rank == 0 ? 7 : 0);
        EXPECT_OK(self.rank == 0 ? ncclBcast(spread.data(), 2 * count, ncclHalf, 0, comm, nullptr)
                                 : ncclBcast(spread.data(), count, ncclFloat, 0, comm, nullptr));
        spread.expect_all(7, comm);
      }
      EXPECT_OK(ncclCommFinalize(comm));
      EXPECT_OK(ncclCommDestroy(comm));
    });
  }
}

/// SGLang's allocator frees windows without deregistering them.
TEST(Clients, AWindowEndsWithItsMemory) {
  in_processes({}, [](Process& self) {
    constexpr std::size_t kCount = 1 << 18;
    ncclComm_t comm = self.join();
    ncclWindow_t window = nullptr;
    for (int round = 1; round <= 5; ++round) {
      const Floats memory(kCount, static_cast<float>(round));
      if (round < 5) {
        ASSERT_OK(ncclCommWindowRegister(comm, memory.data(), memory.bytes(), &window,
                                         NCCL_WIN_COLL_SYMMETRIC));
      }
      ASSERT_OK(
          ncclAllReduce(memory.data(), memory.data(), kCount, ncclFloat, ncclSum, comm, nullptr));
      memory.expect_all(static_cast<float>(2 * round), comm);
      self.barrier();
    }
    EXPECT_OK(ncclCommWindowDeregister(comm, window));
    EXPECT_EQ(ncclCommWindowDeregister(comm, window), ncclInvalidArgument);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Clients, TheNewestWindowOfAnAddressIsUsed) {
  in_processes({.ranks = 1}, [](Process& self) {
    ncclComm_t comm = self.join();
    const Floats memory(4096, 0);
    std::array<ncclWindow_t, 2> windows{};
    for (ncclWindow_t& window : windows) {
      ASSERT_OK(ncclCommWindowRegister(comm, memory.data(), memory.bytes(), &window, 0));
    }
    for (const int newest : {1, 0}) {
      const auto* inside = static_cast<const std::byte*>(memory.data()) + 64;
      const void* found = runtime::communicator_of(comm)->windows().find(inside, 8_B).window;
      EXPECT_EQ(found, windows.at(newest));
      EXPECT_OK(ncclCommWindowDeregister(comm, windows.at(newest)));
    }
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// rccl-tests frees with ncclMemFree what it took from hipMalloc.
TEST(Clients, MemFreeTakesOtherMemory) {
  in_processes({.ranks = 1}, [](Process&) {
    int on_the_host = 0;
    if (!is_on_double()) {
      EXPECT_OK(ncclMemFree(&on_the_host));
      return;
    }
    void* memory = nullptr;
    backend::find_driver().driver->malloc(&memory, 4096);
    EXPECT_OK(ncclMemFree(memory));
    EXPECT_NE(ncclMemFree(memory), ncclSuccess) << "the first call did not free it";
  });
}

TEST(Clients, ASuspendedCommunicatorRefusesCallsUntilItResumes) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    const auto statistic = [&](ncclCommMemStat_t which) {
      std::uint64_t value = 0;
      EXPECT_OK(ncclCommMemStats(comm, which, &value));
      return value;
    };
    self.barrier();
    const std::uint64_t before = statistic(ncclStatGpuMemTotal);
    self.barrier();
    expect_right(comm);
    EXPECT_GT(statistic(ncclStatGpuMemTotal), before) << "the first call allocates FIFOs";
    EXPECT_OK(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    EXPECT_EQ(statistic(ncclStatGpuMemSuspended), 1U);
    EXPECT_EQ(CheckedCall(comm, {.count = 1}).issue(), ncclInvalidUsage);
    EXPECT_OK(ncclCommResume(comm));
    EXPECT_EQ(ncclCommResume(comm), ncclInvalidUsage);
    expect_right(comm);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Clients, ACallMayHaveAConfig) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    const Floats memory(10, 1);
    const auto reduce = [&](const ncclCollConfig_t* config) {
      return ncclAllReduceConfig(memory.data(), memory.data(), 10, ncclFloat, ncclSum, comm,
                                 nullptr, config);
    };
    ncclCollConfig_t config{};
    EXPECT_EQ(reduce(&config), ncclInvalidArgument);
    config = NCCL_COLLCONFIG_INITIALIZER;
    config.maxCTAs = 2;
    EXPECT_OK(reduce(&config));
    EXPECT_OK(reduce(nullptr));
    memory.expect_all(4, comm);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

int open_sockets() {
  int sockets = 0;
  for (int descriptor = STDERR_FILENO + 1; descriptor < 1024; ++descriptor) {
    struct stat facts{};
    if (fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode)) ++sockets;
  }
  return sockets;
}

TEST(Forks, AChildCannotUseOrEndItsParentsCommunicator) {
  in_processes({.ranks_per_host = 1}, [](Process& self) {
    const int sockets_before = open_sockets();
    ncclComm_t comm = self.join();
    expect_right(comm);
    self.barrier();
    EXPECT_GT(open_sockets(), sockets_before);
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      if (open_sockets() > sockets_before) _exit(2);
      int count = 0;
      const bool refused = ncclCommCount(comm, &count) == ncclInvalidUsage;
      _exit(refused && ncclCommDestroy(comm) == ncclSuccess && ncclCommAbort(comm) == ncclSuccess
                ? 0
                : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    expect_right(comm);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

/// The worker lives until rank 0 has its verdict, and no deadline could end the wait.
TEST(Forks, ARanksDeathIsSeenWhileItsWorkerLives) {
  in_processes({2, {{"LOCKSTEP_TIMEOUT_MS", "2000000000"}}, 0, 1}, [](Process& self) {
    ncclComm_t comm = self.join();
    expect_right(comm, {.count = 1});
    self.barrier();
    if (self.rank == 1) {
      if (fork() != 0) kill(getpid(), SIGKILL);
      alarm(300);
      self.await("seen");
      _exit(0);
    }
    EXPECT_EQ(CheckedCall(comm, {.count = 1}).outcome(), ncclRemoteError);
    EXPECT_THAT(ncclGetLastError(comm), ContainsRegex("rank 1 .* has gone"));
    self.publish("seen");
    EXPECT_OK(ncclCommAbort(comm));
  });
}

}  // namespace
}  // namespace lockstep::test
