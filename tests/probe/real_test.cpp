#include <gmock/gmock.h>

#include <thread>

#include "backend/hip/gpu_device.hpp"
#include "model/machine/machine_file.hpp"
#include "probe/real/task.hpp"
#include "probe/syntax.hpp"
#include "tests/probe/rows.hpp"
#include "tests/support/guest.hpp"

namespace lockstep::probe {
namespace {

using test::count_rows;
using testing::HasSubstr;

const std::string kLoopbackOnly = "NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 ";
const std::string kBriefly = " --bytes 256K -n 2 -w 1 --timeout 120 --format csv";

void expect_sound(const test::Outcome& run, std::ptrdiff_t transfers) {
  EXPECT_EQ(run.status, 0) << run.err;
  const std::vector<test::ProbeRow> rows = test::probe_rows(run.out);
  EXPECT_EQ(rows.size(), transfers);
  EXPECT_EQ(count_rows(rows, "wrong", "0"), transfers);
  for (const test::ProbeRow& row : rows) EXPECT_GT(std::stod(row.at("gb_per_s")), 0);
}

/// Node 0's outcome. `second` is for node 1 alone.
test::Outcome on_two_nodes(const std::string& both, const std::string& arguments,
                           const std::string& second = "") {
  const test::Scratch scratch;
  const std::string command = fmt::format("WORLD_SIZE=2 '{}' probe --backend cpu {}",
                                          test::lockstep_program().string(), arguments);
  return test::run_shell(
      fmt::format("cd {0}; RANK=1 {1} {2} {3} & RANK=0 {1} {3}; status=$?; wait; exit $status",
                  scratch.path(""), both, second, command));
}

void expect_links_work(const std::string& backend, const std::string& environment, int gpus) {
  const auto probe = [&](const std::string& what) {
    return test::run_lockstep(
        fmt::format("probe {} --backend {} --gpus {}{}", what, backend, gpus, kBriefly),
        kLoopbackOnly + "NUM_CPU_DEVICES=1 A2A_LOCAL=1 " + environment);
  };
  const std::ptrdiff_t places = gpus + 1;
  expect_sound(probe("p2p"), places * places + places * gpus);
  expect_sound(probe("a2a"), std::ptrdiff_t{gpus} * gpus);
  expect_sound(probe("a2a --dma --read"), std::ptrdiff_t{gpus} * gpus);
  if (gpus >= 4) expect_sound(probe(test::source_path("tests/probe/transfers.cfg")), 12);
}

TEST(RealProbe, LinksOnTheCpu) { expect_links_work("cpu", "", 4); }

TEST(RealProbe, LinksOnTheHipDouble) {
  expect_links_work("gpu", "LD_LIBRARY_PATH=" HIP_DOUBLE_FOLDER, 4);
}

TEST(RealProbe, LinksOnTheGpu) {
  if (backend::gpu_count() == 0) GTEST_SKIP() << "no GPU";
  expect_links_work("gpu", "", std::min(backend::gpu_count(), 3));
}

TEST(RealProbe, TheCheckCountsEveryWordThatIsMissingOrDamaged) {
  runtime::Mesh mesh(runtime::open_rendezvous(runtime::MeshOptions().local), Rank{0}, 1, {});
  const Host host(mesh, {.settings = {.backend = tuner::BackendKind::cpu}, .opens_nics = false});
  for (const char* text :
       {"1 3 G0 G0 G1G2", "1 3 G0G1 G0 G1", "1 2 N G0 G1", "1 2 G0 C0 N", "1 3 G0 B0 G1"}) {
    const Transfer transfer = parse_transfers(text, "f", host.site(), 600_KiB)[0].rounds[0][0];
    const Payload payload(host, transfer, 1);
    if (!transfer.sinks.empty()) {
      EXPECT_EQ(payload.count_wrong(), 600_KiB / 4_B * transfer.sinks.size()) << text;
    }
    const std::unique_ptr<TransferTask> task = stream_task(host, transfer, payload);
    task->start();
    while (!task->poll()) std::this_thread::yield();
    EXPECT_EQ(payload.count_wrong(), 0) << text;
    payload.sinks.back().memory.host[payload.sub_executors.back().back().to.count] ^= std::byte{1};
    EXPECT_EQ(payload.count_wrong(), 1) << text;
  }
}

TEST(RealProbe, HealthcheckHoldsTheCpuToTheFloorsOfAMachineFile) {
  const test::Scratch scratch;
  Machine machine = preset("cpu");
  machine.floors.gpu_link = Rate::gb_per_s(1e5);
  const std::string command = "probe healthcheck --backend cpu --gpus 2 64K";
  EXPECT_EQ(test::run_lockstep(command + " --strict", kLoopbackOnly).status, 0);
  const test::Outcome run = test::run_lockstep(
      command + " --machine " + scratch.write("m.toml", machine_toml(machine)), kLoopbackOnly);
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, HasSubstr("floor 100000.00"));
}

TEST(RealProbe, TwoNodesOverTcp) {
  const test::Outcome run = on_two_nodes(kLoopbackOnly, "nicp2p" + kBriefly);
  expect_sound(run, 4);
  EXPECT_THAT(run.err, HasSubstr("measures TCP"));
  EXPECT_EQ(run.err.find("4 of 4 transfers"), run.err.rfind("4 of 4 transfers"));
  expect_sound(on_two_nodes(kLoopbackOnly, "nicrings --read" + kBriefly), 2);
  expect_sound(on_two_nodes(kLoopbackOnly, "a2a --gpus 2 --queue-pairs 1" + kBriefly), 8);
}

TEST(RealProbe, NodesWithDifferentVariablesAreRefused) {
  const test::Outcome run = on_two_nodes(kLoopbackOnly, "nicp2p" + kBriefly, "NUM_QUEUE_PAIRS=2");
  EXPECT_EQ(run.status, 2);
  EXPECT_THAT(run.err, HasSubstr("nodes 0 and 1 have different transfers"));
}

TEST(RealProbe, ATransferThatTimesOutIsReportedAndTheRunGoesOn) {
  const test::Outcome run = on_two_nodes(
      kLoopbackOnly,
      "cmdline '-2 (C0 I0.0 R1C0 1 64M) (G0 G0 G1 1 1M)' --timeout 0.001 --format csv");
  EXPECT_EQ(run.status, 1);
  const std::vector<test::ProbeRow> rows = test::probe_rows(run.out);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].at("status"), "failed");
  EXPECT_EQ(rows[1].at("wrong"), "0");
  EXPECT_THAT(run.err, HasSubstr("did not end within 0.001 s"));
}

TEST(VerbsProbe, EveryPairOfTwoProcessesWithTwoNicsEach) {
  SKIP_OUTSIDE_GUEST();
  const test::Outcome run = on_two_nodes("NCCL_SOCKET_IFNAME=lo", "nicp2p" + kBriefly);
  expect_sound(run, 16);
  EXPECT_THAT(run.out, HasSubstr("RDMA writes"));
  expect_sound(on_two_nodes("NCCL_SOCKET_IFNAME=lo",
                            "nicp2p --parallel --read --queue-pairs 2 --memory host" + kBriefly,
                            "NCCL_IB_HCA=rxe1"),
               9);
}

TEST(VerbsProbe, APortThatIsDownIsNamedAndTheOtherPairsRun) {
  SKIP_OUTSIDE_GUEST();
  const test::CutLink cut(1);
  const test::Outcome run = on_two_nodes(
      "NCCL_SOCKET_IFNAME=lo", "nicp2p --parallel --tolerance 0.99" + kBriefly, "NCCL_IB_HCA=rxe0");
  EXPECT_EQ(run.status, 1);
  EXPECT_EQ(count_rows(test::probe_rows(run.out), "status", "failed"), 5);
  EXPECT_EQ(count_rows(test::probe_rows(run.out), "wrong", "0"), 4);
  EXPECT_THAT(run.err, HasSubstr("NIC 1 (rxe1) fails, in 5 transfers"));
}

}  // namespace
}  // namespace lockstep::probe
