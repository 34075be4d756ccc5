#include <gmock/gmock.h>

#include "base/files.hpp"
#include "runtime/proxy/staging_estimate.hpp"
#include "tests/support/guest.hpp"
#include "tests/support/proxied_job.hpp"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr std::uint8_t kBothLent = kernels::kInputOnNic | kernels::kOutputOnNic;

check::Case gather_of(Bytes each, bool registered) {
  return {.collective = Collective::allgather,
          .count = each.count,
          .type = DataType::uint8,
          .registered = registered};
}

/// Sends the job's log to a file, and reads it back.
class JobLog {
 public:
  explicit JobLog(ProxiedJob& job) {
    job.variables.insert(
        {{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "NET,REG"}, {"NCCL_DEBUG_FILE", path_}});
  }
  std::string text() const { return read_file(path_, 16_MiB); }

 private:
  Scratch scratch_;
  std::string path_ = scratch_.path("log");
};

TEST(Proxy, SendsRegisteredBuffersWithNoStagingEvenIfOnlySomeRanksRegistered) {
  const auto errors = run_ranks({.layout = {1, 1, 1}}, [](ProxiedRank& self) {
    const bool registers = self.mesh.rank() != Rank{1};
    EXPECT_EQ(self.run({gather_of(100'001_B, false), {}, registers ? kBothLent : std::uint8_t{0}}),
              "");
    const runtime::ProxyCounters traffic = self.total_traffic();
    EXPECT_EQ(traffic.payload, 200'002_B);
    EXPECT_EQ(traffic.unstaged, registers ? traffic.payload : 0_B);
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
}

TEST(Proxy, MovesElevenMebibytesARankWithOffloadOnAndOff) {
  for (const bool offload : {false, true}) {
    ProxiedJob job;
    job.machine.capabilities.net_offload = offload;
    job.machine.capabilities.fifo_bytes.simple = 4_MiB;
    const auto errors = run_ranks(job, [&](ProxiedRank& self) {
      EXPECT_EQ(self.run({gather_of(11_MiB, true), {}, kBothLent}), "");
      const runtime::ProxyCounters traffic = self.total_traffic();
      EXPECT_EQ(traffic.steps, offload ? 1 : 22);
      EXPECT_EQ(traffic.unstaged, 11_MiB);
    });
    EXPECT_THAT(errors, Each(IsEmpty()));
  }
}

TEST(Proxy, GivenTheOffloadScheduleBesideAnOrdinaryKernelFailsAtOnceWithBothSizes) {
  ProxiedJob job;
  job.machine.capabilities.fifo_bytes.simple = 4_MiB;
  Machine offloading = job.machine;
  offloading.capabilities.net_offload = true;
  const check::Case gather = gather_of(11_MiB, true);
  const auto errors = run_ranks(job, [&](ProxiedRank& self) {
    if (self.mesh.rank() != Rank{0}) return;  // the fault shows before any peer is needed
    ProxiedRank::Run run{gather, {.channels = 1}, kBothLent};
    run.proxy_plan = plan({offloading, 2, 1}, gather.call(2, Rank{0}), run.choice, Rank{0});
    EXPECT_EQ(self.run(run), "aborted");
  });
  EXPECT_EQ(errors[0],
            "the kernel of rank 0 published 524288 bytes where its proxy expected 11534336, in "
            "step 0 of simple channel 0 to rank 1");
}

TEST(Proxy, NoticesAKernelThatEndsEarly) {
  const check::Case message{.collective = Collective::broadcast, .count = 1024};
  const auto errors = run_ranks({}, [&](ProxiedRank& self) {
    if (self.mesh.rank() != Rank{0}) return;
    ProxiedRank::Run run{message, {.channels = 1}};
    run.proxy_plan = plan(self.job.topology, message.call(2, Rank{0}), run.choice, Rank{0});
    run.proxy_plan->instructions[0].repeat = 2;
    self.run(run);
  });
  EXPECT_EQ(errors[0],
            "the kernel of rank 0 ended where its proxy expected 4096 bytes in step 1 of channel 0 "
            "to rank 1");
}

TEST(Proxy, OnARailOnlyFabricLeavesByTheNicOfTheReceiversRail) {
  ProxiedJob job{.layout = {2, 2}};
  job.variables["NCCL_CROSS_NIC"] = "0";
  const JobLog log(job);
  const ProxiedRank::Run exchange{{.collective = Collective::alltoall, .count = 999},
                                  {.algorithm = Algorithm::direct, .channels = 1}};
  const auto body = [&](ProxiedRank& self) { EXPECT_EQ(self.run(exchange), ""); };
  EXPECT_THAT(run_ranks(job, body), Each(IsEmpty()));
  EXPECT_THAT(log.text(), AllOf(HasSubstr("to rank 3 leaves by lo1, the NIC of GPU 1 (PXN)"),
                                HasSubstr("to rank 3 leaves by lo1\n"),
                                Not(HasSubstr("to rank 3 leaves by lo0"))));

  job.variables["NCCL_PXN_DISABLE"] = "1";
  job.variables.erase("NCCL_DEBUG_FILE");
  const JobLog without_pxn(job);
  EXPECT_THAT(run_ranks(job, body), Each(IsEmpty()));
  EXPECT_THAT(without_pxn.text(),
              AllOf(HasSubstr("to rank 3 leaves by lo1"), Not(HasSubstr("(PXN)")),
                    Not(HasSubstr("to rank 3 leaves by lo0"))));
}

TEST(Proxy, OnARailOnlyFabricRegistersBuffersOnlyWithTheRailsOfItsPeers) {
  for (const int each : {1, 2}) {
    ProxiedJob job{.layout = {1, each}};
    job.variables["NCCL_CROSS_NIC"] = "0";
    const JobLog log(job);
    std::array<std::byte, 64> buffer{};
    const auto errors = run_ranks(job, [&](ProxiedRank& self) {
      if (self.mesh.rank() == Rank{0}) self.proxy.register_buffer(buffer.data(), 64_B);
    });
    EXPECT_THAT(errors, Each(IsEmpty()));
    EXPECT_THAT(log.text(), HasSubstr("are registered with lo0"));
    EXPECT_EQ(log.text().find("are registered with lo1") != std::string::npos, each == 2);
  }
}

TEST(Proxy, DropsTheRightOneOfTwoRegistrationsAtOneAddress) {
  const auto errors = run_ranks({}, [](ProxiedRank& self) {
    std::array<std::byte, 64> buffer{};
    for (const Bytes dropped : {16_B, 64_B}) {
      self.proxy.register_buffer(buffer.data(), 16_B);
      self.proxy.register_buffer(buffer.data(), 64_B);
      self.proxy.deregister_buffer(buffer.data(), dropped);
      EXPECT_EQ(self.proxy.reaches(buffer.data(), 64_B), dropped == 16_B);
      self.proxy.deregister_buffer(buffer.data(), 80_B - dropped);
      EXPECT_FALSE(self.proxy.reaches(buffer.data(), 16_B));
    }
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
}

TEST(Proxy, RegistersTheStagingThatTheEstimateSays) {
  ProxiedJob job;
  job.machine.capabilities.fifo_bytes.simple = 1_MiB;
  job.variables["RCCL_NET_SHARED_HOST_HUGEPAGES"] = "0";
  const JobLog log(job);
  const ProxiedRank::Run gather{gather_of(384_KiB, false), {.channels = 3}};
  const auto errors = run_ranks(job, [&](ProxiedRank& self) {
    EXPECT_EQ(self.run(gather), "");
    runtime::StagingEstimate estimate(self.job.topology);
    estimate.add(plan(self.job.topology, gather.which.call(2, {}), gather.choice, {}));
    EXPECT_THAT(estimate.demands()[0].slabs, testing::ElementsAre(2_MiB, 2_MiB, 2_MiB));
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
  const std::string text = log.text();
  const std::string_view slab = "lo0: 2 MiB of staging registered as host memory, in 512 page";
  int slabs = 0;
  for (auto at = text.find(slab); at != std::string::npos; at = text.find(slab, at + 1)) ++slabs;
  EXPECT_EQ(slabs, 2 * 3);
  EXPECT_THAT(text, Not(HasSubstr("huge pages cover")));
}

TEST(Network, OffloadOnARailOnlyFabricNeedsEveryNicToReachEveryGpu) {
  Machine machine = two_rail_machine();
  EXPECT_EQ(runtime::reach_for_offload(machine), tuner::GdrLevel::pix);
  machine.fabric.kind = FabricKind::rail_only;
  EXPECT_EQ(runtime::reach_for_offload(machine), tuner::GdrLevel::phb);
}

TEST(Network, AllRanksDropTheRailThatOneNodeCannotOpen) {
  ProxiedJob job{.layout = {2, 2}};
  job.ports = [](const runtime::Mesh& mesh) {
    std::vector<net::Port> ports = two_loopback_ports(mesh);
    if (index(mesh.rank()) >= 2) ports[0] = {"lo0", "lo0", nullptr, "the port is down"};
    return ports;
  };
  const JobLog log(job);
  const auto errors = run_ranks(job, [](ProxiedRank& self) {
    EXPECT_EQ(self.network.nics(), 1);
    EXPECT_EQ(self.network.name(0), "lo1");
    EXPECT_EQ(self.run({gather_of(50_KiB, false)}), "");
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
  EXPECT_THAT(log.text(),
              HasSubstr("rank 2 (host localhost) cannot use NIC lo0: the port is down"));
}

TEST(Network, WarnsAndTakesTcpIfSomeRankHasNoRdma) {
  ProxiedJob job;
  job.ports = [](const runtime::Mesh& mesh) {
    return mesh.rank() == Rank{0} ? two_loopback_ports(mesh) : std::vector<net::Port>();
  };
  const JobLog log(job);
  const auto errors = run_ranks(job, [](ProxiedRank& self) {
    EXPECT_EQ(self.network.name(0), "lo");
    EXPECT_EQ(self.run({gather_of(50_KiB, false)}), "");
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
  EXPECT_THAT(log.text(), AllOf(HasSubstr("goes over TCP"),
                                HasSubstr("rank 1 (host localhost) has no NIC lo0")));
}

/// Rank r has the one NIC rxe<r>, and gives up on a silent link within a second.
class ProxyOverVerbs : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_OUTSIDE_GUEST();
    job.ports = [](const runtime::Mesh& mesh) {
      return net::open_rdma_ports(
          {.adapters = fmt::format("=rxe{}", mesh.rank()), .ack_timeout = 16, .retries = 3});
    };
  }

  ProxiedJob job;
  std::optional<CutLink> cut;
};

TEST_F(ProxyOverVerbs, MovesOffloadedBlocksOverSeveralQueuePairs) {
  job.machine.capabilities.net_offload = true;
  job.variables["NCCL_IB_QPS_PER_CONNECTION"] = "3";
  const auto errors = run_ranks(job, [](ProxiedRank& self) {
    EXPECT_EQ(self.run({gather_of(300'001_B, true), {}, kBothLent}), "");
    EXPECT_EQ(self.total_traffic().unstaged, 300'001_B);
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
}

TEST_F(ProxyOverVerbs, APortErrorDuringSetUpFailsCreationNamingDevicePortPeerAndPhase) {
  job.ports = [this, open = job.ports](const runtime::Mesh& mesh) {
    std::vector<net::Port> ports = open(mesh);
    if (mesh.rank() == Rank{1}) cut.emplace(1);
    return ports;
  };
  EXPECT_THAT(run_ranks(job, [](ProxiedRank&) { ADD_FAILURE() << "creation went on"; }),
              Each(AllOf(HasSubstr("rxe1:1"), HasSubstr("rank 0"), HasSubstr("rank 1"),
                         HasSubstr(", while "), HasSubstr("the port is down"))));
}

TEST_F(ProxyOverVerbs, APoolOverThePageBudgetFailsBothEndsWithTheFigures) {
  job.variables["RCCL_NET_SHARED_HOST_HUGEPAGES"] = "0";
  job.ports = [](const runtime::Mesh& mesh) {
    return net::open_rdma_ports({.adapters = fmt::format("=rxe{}", mesh.rank()),
                                 .page_entries = mesh.rank() == Rank{1} ? 100U : 0U});
  };
  EXPECT_THAT(run_ranks(job, [](ProxiedRank& self) { self.run({gather_of(1_KiB, false)}); }),
              Each(HasSubstr("rxe1: registering 2 MiB on 4 KiB pages needs 512 page-table")));
}

}  // namespace
}  // namespace lockstep::test
