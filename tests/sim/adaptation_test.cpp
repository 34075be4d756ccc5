#include "backend/sim/adaptation.hpp"

#include <gmock/gmock.h>

#include "model/machine/degraded.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/program.hpp"

namespace lockstep::sim {
namespace {

using testing::HasSubstr;

/// Of an all-reduce of 1 GiB, in microseconds.
double large_allreduce(const std::string& flags) {
  const auto [status, out, err] =
      test::run_lockstep("sim allreduce --bytes 1G --format json " + flags);
  EXPECT_EQ(status, 0) << flags << ": " << err;
  return std::stod(out.substr(out.find(':', out.find("\"time_us\"")) + 1));
}

TEST(Adaptation, KeepsFourFifthsOfTheBandwidthWithADeadOrSlowNicOrLink) {
  const std::string job = "--machine mi300x --nodes 4 ";
  const double healthy = large_allreduce(job);
  for (const char* fault : {"dead-nic:1:3", "slow-nic:1:3:0.25", "dead-link:2:1:6"}) {
    EXPECT_GT(healthy / large_allreduce(job + "--adapt --fault " + fault), 0.8) << fault;
  }
  EXPECT_LT(healthy / large_allreduce(job + "--fault slow-nic:1:3:0.25"), 0.4);
}

TEST(Adaptation, FailoverCostsOneCallTheTimeToNoticeAndLaterOnesLittle) {
  const Topology job(preset("mi300x"), 2, 8);
  const auto time_under = [&](const RunOptions& options) {
    return simulate(job, Collective::allreduce, 256_MiB, DataType::float32,
                    {Algorithm::ring, Protocol::simple}, options)
        .time;
  };
  const std::vector faults{parse_fault("dead-nic:1:3")};
  const Time later = time_under({.faults = faults, .failover = Time{}});
  EXPECT_GT(time_under({}) / later, 0.75);
  EXPECT_NEAR(time_under({.faults = faults, .failover = Time{2e6}}).count(), 2e6 + later.count(),
              later.count() / 4);
}

TEST(Adaptation, RingsLeaveOutADeadLinkOnItsNode) {
  for (const int nodes : {1, 3}) {
    const Topology job =
        adapted_to({preset("mi300x"), nodes, 8}, std::vector{parse_fault("dead-link:0:2:5")});
    EXPECT_GE(job.rings(), 6);
    for (int ring = 0; ring < job.rings(); ++ring) {
      const int at = job.position_in_ring(ring, Rank{2});
      EXPECT_NE(job.at(job.ring(ring), at + 1), Rank{5});
      EXPECT_NE(job.at(job.ring(ring), at - 1), Rank{5});
    }
  }
}

TEST(Adaptation, ChangesRailsOnlyIfNoRailIsLeftAndTheFabricJoinsThem) {
  Machine machine = parse_machine_toml(
      "version = 1\npreset = 'mi300x'\nnics.count = 2\n"
      "degraded = [{node = 0, nic = 0, speed = 0}, {node = 1, nic = 1, speed = 0}]",
      "m.toml");
  const Crossing via = Cluster(machine, 2).crossing({0, 0}, {1, 0}, 0);
  EXPECT_EQ(std::pair(via.exit_nic, via.entry_nic), std::pair(1, 0));
  machine.fabric.kind = FabricKind::rail_only;
  EXPECT_EQ(Cluster(machine, 2).crossing({0, 0}, {1, 0}, 0).exit_nic, 0);
}

TEST(Adaptation, ARealJobFindsADegradedPartByItsHost) {
  Machine machine = preset("mi300x");
  degrade(machine, {.node = 0, .host = "b", .nic = 3, .speed = 0.5});
  degrade(machine, {.node = 1, .host = "elsewhere", .nic = 4});
  machine = among_hosts(parse_machine_toml(machine_toml(machine), "m.toml"),
                        std::vector<std::string>{"a", "b"});
  EXPECT_EQ(machine.degraded.size(), 1);
  EXPECT_EQ(nic_speed(machine, 1, 3), 0.5);
}

TEST(Adaptation, AProbeWritesTheMachineThatAdaptWouldPlanFor) {
  const test::Scratch scratch;
  const std::string file = scratch.path("probed.toml");
  test::run_lockstep(
      "probe nicp2p --backend sim --machine mi300x --nodes 2 --fault slow-nic:1:3:0.25 "
      "--save-machine " +
      file);
  EXPECT_NEAR(nic_speed(load_machine(file), 1, 3), 0.25, 0.01);
}

TEST(Adaptation, AMachineFileMustNameAPartThatExists) {
  for (const auto& [keys, complaint] : {std::pair{"node = 0\nnic = 8\nspeed = 0", "nic"},
                                        {"node = 0\ngpus = [1, 1]\nspeed = 0", "ends of one link"},
                                        {"nic = 1\nspeed = 0", "a node or a host"},
                                        {"node = 0\nnic = 1\nspeed = 25", "speed"}}) {
    const std::string text = fmt::format("version = 1\npreset = 'mi300x'\n[[degraded]]\n{}", keys);
    EXPECT_THAT([&] { parse_machine_toml(text, "m.toml"); },
                testing::ThrowsMessage<BadInput>(HasSubstr(complaint)));
  }
}

}  // namespace
}  // namespace lockstep::sim
