// Processes that pose as several hosts: over TCP, and over Soft-RoCE in scripts/test-verbs.
#include <sys/resource.h>
#include <unistd.h>

#include <thread>

#include "backend/hip/gpu_device.hpp"
#include "base/files.hpp"
#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/runtime/checked_call.hpp"
#include "tests/runtime/on_double.hpp"
#include "tests/support/guest.hpp"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// The FIFOs are small, so that calls which an emulated NIC can afford wrap them.
JobShape on_hosts(int ranks, int ranks_per_host,
                  std::map<std::string, std::string> variables = {}) {
  variables.insert({{"NCCL_IB_DISABLE", in_guest() ? "0" : "1"},
                    {"NCCL_BUFFSIZE", "32768"},
                    {"NCCL_LL_BUFFSIZE", "16384"},
                    {"NCCL_LL128_BUFFSIZE", "16384"}});
  return {ranks, std::move(variables), ranks_per_host};
}

/// Starts the log of the communicators that this process makes from now on. Returns its path.
std::string start_net_log(const Process& self) {
  std::string path = self.path(fmt::format("log-{}", self.rank));
  setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_SUBSYS", "NET,REG", 1);
  setenv("NCCL_DEBUG_FILE", path.c_str(), 1);
  return path;
}

/// Memory from ncclMemAlloc, with room for any of these tests' calls.
class CallMemory {
 public:
  static constexpr std::size_t kSize = 1 << 20;

  CallMemory() { EXPECT_OK(ncclMemAlloc(&start_, kSize)); }
  CallMemory(const CallMemory&) = delete;
  CallMemory& operator=(const CallMemory&) = delete;
  ~CallMemory() { EXPECT_OK(ncclMemFree(start_)); }

  std::byte* data() const { return static_cast<std::byte*>(start_); }
  void make_window(ncclComm_t comm) const {
    ncclWindow_t window = nullptr;
    EXPECT_OK(ncclCommWindowRegister(comm, start_, kSize, &window, NCCL_WIN_COLL_SYMMETRIC));
  }

 private:
  void* start_ = nullptr;
};

using ChoiceNames = std::pair<std::string_view, std::string_view>;

/// Each setting of NCCL_ALGO and NCCL_PROTO, and what it means for the collectives that have it.
std::map<ChoiceNames, std::map<Collective, Choice>> choices_by_name() {
  std::map<ChoiceNames, std::map<Collective, Choice>> choices;
  for (const Collective collective : every<Collective>()) {
    for (const Choice choice : choices_for(collective)) {
      const std::string_view algorithm =
          choice.variant == Variant::none ? name_of(choice.algorithm) : name_of(choice.variant);
      choices[{algorithm, name_of(choice.protocol)}][collective] = choice;
    }
  }
  return choices;
}

/// The conformance suite: every shape of call, under every choice that has no obstacle.
void conform(Process& self) {
  const CallMemory window;
  std::uint64_t calls = 0;
  for (const auto& [names, choices] : choices_by_name()) {
    SCOPED_TRACE(fmt::format("{}/{}", names.first, names.second));
    setenv("NCCL_ALGO", std::string(names.first).c_str(), 1);
    setenv("NCCL_PROTO", std::string(names.second).c_str(), 1);
    ncclComm_t comm = self.join();
    window.make_window(comm);
    const Topology& topology = runtime::communicator_of(comm)->topology();
    ASSERT_GT(topology.nodes(), 1);
    for (const auto& [collective, choice] : choices) {
      for (const check::Case& which : check::shape_cases(collective, self.ranks, 48_KiB, calls)) {
        if (obstacle(topology, which.call(self.ranks, Rank{self.rank}), choice)) continue;
        expect_right(comm, which, which.registered ? window.data() : nullptr);
        ++calls;
      }
    }
    EXPECT_OK(ncclCommDestroy(comm));
  }
  EXPECT_GT(calls, 300);
}

TEST(Hosts, PassTheConformanceSuiteOverTcp) {
  in_processes(on_hosts(3, 1, {{"LOCKSTEP_NET_OFFLOAD", "1"}}), conform);
  in_processes(on_hosts(4, 2), conform);
  in_processes(on_hosts(3, 2), conform);
}

void register_on_even_ranks(Process& self) {
  const std::string log = start_net_log(self);
  const CallMemory memory;
  ncclComm_t comm = self.join();
  void* registration = nullptr;
  const bool registers = self.rank % 2 == 0;
  if (registers) {
    ASSERT_OK(ncclCommRegister(comm, memory.data(), CallMemory::kSize, &registration));
  }
  for (const Collective collective : every<Collective>()) {
    expect_right(comm, {collective, 9001}, memory.data());
  }
  if (registers) {
    EXPECT_OK(ncclCommDeregister(comm, registration));
  }
  expect_right(comm, {Collective::allgather, 9001}, memory.data());
  EXPECT_OK(ncclCommDestroy(comm));
  const bool reachable = in_guest() || !is_on_double();  // TCP cannot read GPU memory
  EXPECT_THAT(read_file(log, 1_MiB),
              ContainsRegex(registers && reachable ? " [0-9]{6,} bytes with no staging"
                                                   : " 0 bytes with no"));
}

TEST(Hosts, GiveRightResultsWhenOnlySomeRanksRegistered) {
  in_processes(on_hosts(3, 1, {{"NCCL_PROTO", "simple"}}), register_on_even_ranks);
}

void replay_between_hosts(Process& self) {
  ncclComm_t comm = self.join();
  expect_all_right(comm);
  backend::Device& device = runtime::communicator_of(comm)->device();
  {
    const backend::OwnedStream stream = device.create_stream();
    CheckedCall call(comm, {.count = 20'001}, stream.get());
    device.begin_capture(stream.get());
    ASSERT_OK(call.issue());
    const backend::Graph graph = device.end_capture(stream.get());
    for (std::uint64_t replay = 0; replay < kernels::kPostSlots + 6; ++replay) {
      call.refill(replay);
      device.replay(graph, stream.get());
      ASSERT_EQ(call.wrong(), "") << "replay " << replay;
    }
  }
  EXPECT_OK(ncclCommDestroy(comm));
}

JobShape through_hip_double(JobShape shape) {
  shape.variables.insert({{"LOCKSTEP_BACKEND", "gpu"},
                          {"LD_LIBRARY_PATH", HIP_DOUBLE_FOLDER},
                          {"NCCL_MAX_NCHANNELS", "2"}});
  return shape;
}

TEST(Hosts, ReplayGraphs) { in_processes(on_hosts(2, 1), replay_between_hosts); }

TEST(Hosts, StageGpuBuffersOnTheHostWhenTheNicCannotReachThem) {
  const JobShape shape = through_hip_double(on_hosts(2, 1, {{"NCCL_NET_GDR_LEVEL", "SYS"}}));
  in_processes(shape, [](Process& self) {
    const std::string log = start_net_log(self);
    replay_between_hosts(self);
    EXPECT_THAT(read_file(log, 1_MiB), AllOf(HasSubstr("neither by dma-buf nor by peer memory"),
                                             HasSubstr("staging registered as host memory")));
  });
}

TEST(Hosts, ConformAndReplayGraphsWithGpuBuffers) {
  if (backend::gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  in_processes(on_hosts(2, 1, {{"LOCKSTEP_BACKEND", "gpu"}}), conform);
  in_processes(on_hosts(2, 1, {{"LOCKSTEP_BACKEND", "gpu"}}), replay_between_hosts);
}

TEST(Hosts, TakeTheMachineFromRankZerosFileAndDumpIt) {
  in_processes(on_hosts(4, 2), [](Process& self) {
    const std::string dump = self.path("dump.xml");
    setenv("NCCL_TOPO_DUMP_FILE", dump.c_str(), 1);
    if (self.rank == 0) setenv("NCCL_TOPO_FILE", self.path("node.xml").c_str(), 1);
    if (self.rank == 0) self.publish("node.xml", "<system><cpu>");
    ncclComm_t comm = nullptr;
    EXPECT_EQ(ncclCommInitRank(&comm, self.ranks, self.shared_id(), self.rank),
              ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(nullptr), AllOf(HasSubstr("rank 0"), HasSubstr("node.xml")));

    if (self.rank == 0) self.publish("node.xml", topology_xml(preset("mi250x")));
    comm = self.join();
    const Machine& machine = runtime::communicator_of(comm)->topology().machine();
    EXPECT_EQ(machine.links.size(), preset("mi250x").links.size());
    EXPECT_EQ(machine.capabilities.arch, is_on_double() ? "gfx942" : "cpu");
    EXPECT_EQ(load_machine(dump).links.size(), machine.links.size());
    expect_all_right(comm);
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Hosts, RunOnTheCpuUnderACloudsPciSkeleton) {
  in_processes(on_hosts(3, 2, {{"LOCKSTEP_BACKEND", "cpu"}}), [](Process& self) {
    if (self.rank == 0) {
      self.publish("vm.xml", R"(<system version="1"><cpu numaid="0"/></system>)");
      setenv("NCCL_TOPO_FILE", self.path("vm.xml").c_str(), 1);
    }
    ncclComm_t comm = self.join();
    EXPECT_EQ(runtime::communicator_of(comm)->topology().machine().name, "cpu");
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

class HostsOverVerbs : public testing::Test {
  void SetUp() override { SKIP_OUTSIDE_GUEST(); }
};

/// Two devices, each beside a NIC, on a rail-only fabric. The bus ids are the HIP double's.
void describe_two_rails(const Process& self) {
  Machine machine = preset("mi300x");
  set_gpu_count(machine, 2);
  machine.nics = {{"rxe0", machine.gpus[0], Rate::gb_per_s(1)},
                  {"rxe1", machine.gpus[1], Rate::gb_per_s(1)}};
  machine.gpus[0].bus_id = "0000:a0:00.0";
  machine.gpus[1].bus_id = "0000:a1:00.0";
  machine.fabric.kind = FabricKind::rail_only;
  const std::string file = fmt::format("machine-{}.toml", self.rank);
  self.publish(file, machine_toml(machine));
  setenv("NCCL_TOPO_FILE", self.path(file).c_str(), 1);
}

TEST_F(HostsOverVerbs, PassTheConformanceSuiteOnTwoNics) {
  in_processes(on_hosts(3, 2), [](Process& self) {
    describe_two_rails(self);
    const std::string log = start_net_log(self);
    conform(self);
    if (self.rank != 2) return;
    EXPECT_THAT(read_file(log, 16_MiB),
                AllOf(HasSubstr("leaves by rxe0:1"), HasSubstr("rxe1:1, the NIC of GPU 1 (PXN)"),
                      Not(HasSubstr("TCP"))));
  });
}

// Soft-RoCE takes the double's device memory as a real NIC takes a GPU's from the peer driver.
TEST_F(HostsOverVerbs, StageInTheMemoryOfTheGpuBesideTheNic) {
  in_processes(through_hip_double(on_hosts(3, 2)), [](Process& self) {
    describe_two_rails(self);
    const std::string log = start_net_log(self);
    backend::choose_gpu(self.rank % 2);
    ncclComm_t comm = self.join();
    expect_all_right(comm);
    EXPECT_OK(ncclCommDestroy(comm));
    if (self.rank != 2) return;
    EXPECT_THAT(read_file(log, 1_MiB),
                AllOf(HasSubstr("rxe0:1: 2 MiB of staging registered as peer memory"),
                      HasSubstr("rxe1:1: 2 MiB of staging registered as peer memory"),
                      Not(HasSubstr("host memory"))));
  });
}

TEST_F(HostsOverVerbs, GiveRightResultsWhenOnlySomeRanksRegistered) {
  in_processes(on_hosts(2, 1, {{"NCCL_PROTO", "simple"}, {"NCCL_IB_QPS_PER_CONNECTION", "2"}}),
               register_on_even_ranks);
}

TEST_F(HostsOverVerbs, RegisteringPastTheLockedMemoryLimitFailsThePeerToo) {
  // GPU memory that a NIC refuses is staged instead.
  in_processes(on_hosts(2, 1, {{"LOCKSTEP_BACKEND", "cpu"}}), [](Process& self) {
    ncclComm_t comm = self.join();
    self.barrier();
    if (self.rank == 0) {
      EXPECT_NE(CheckedCall(comm, {.count = 10}).issue(), ncclSuccess);
    } else {
      const rlimit limit{(8_MiB).count, (8_MiB).count};
      const std::unique_ptr<void, void (*)(void*)> memory(std::malloc((64_MiB).count), &std::free);
      void* registration = nullptr;
      ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
      ASSERT_EQ(seteuid(65534), 0);  // root is exempt
      EXPECT_EQ(ncclCommRegister(comm, memory.get(), (64_MiB).count, &registration),
                ncclSystemError);
      ASSERT_EQ(seteuid(0), 0);
    }
    EXPECT_THAT(ncclGetLastError(comm),
                ContainsRegex("register 67108864 bytes: .* only 8388608 bytes.*ulimit -l"));
    self.barrier();
    EXPECT_OK(ncclCommAbort(comm));
  });
}

TEST_F(HostsOverVerbs, ALinkCutInMidTransferEndsEveryRankNamingNicAndPeer) {
  const JobShape shape = on_hosts(2, 1, {{"NCCL_IB_TIMEOUT", "16"}, {"NCCL_IB_RETRY_CNT", "3"}});
  in_processes(shape, [](Process& self) {
    setenv("NCCL_IB_HCA", fmt::format("=rxe{}", self.rank).c_str(), 1);
    ncclComm_t comm = self.join();
    const CheckedCall call(comm, {.count = 100'000});
    ASSERT_OK(call.issue());
    std::optional<CutLink> cut;
    std::jthread cutter([&] {
      if (self.rank == 1) cut.emplace(1);
    });
    while (call.issue() == ncclSuccess) continue;
    EXPECT_THAT(ncclGetLastError(comm), ContainsRegex("rxe[01]:1 to rank [01] .*retry"));
    self.barrier();
    EXPECT_OK(ncclCommAbort(comm));
  });
}

}  // namespace
}  // namespace lockstep::test
