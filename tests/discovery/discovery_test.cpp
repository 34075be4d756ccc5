#include "runtime/discovery/discovery.hpp"

#include <gmock/gmock.h>

#include "model/machine/cluster.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/discovery/fake_sysfs.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Discovery : public testing::Test {
 protected:
  Machine discover(const tuner::Variables& variables = {}, std::string_view arch = "") const {
    return runtime::discover_machine(tuner::Settings::from(variables), arch, sysfs.root());
  }

  static std::vector<std::string> nic_names(const Machine& machine) {
    std::vector<std::string> names;
    names.reserve(machine.nics.size());
    for (const Nic& nic : machine.nics) names.push_back(nic.name);
    return names;
  }

  FakeSysfs sysfs;
  Scratch files;
};

TEST_F(Discovery, FindsGpusLinksSwitchesSocketsAndNics) {
  add_four_gpus(sysfs);
  const Machine machine = discover();

  EXPECT_EQ(machine.capabilities.arch, "gfx942");
  EXPECT_EQ(machine.interconnect, Interconnect::xgmi);
  EXPECT_EQ(machine.links.size(), 12);
  ASSERT_EQ(machine.gpus.size(), 4);
  ASSERT_EQ(machine.nics.size(), 4);
  for (int gpu = 0; gpu < 4; ++gpu) {
    EXPECT_EQ(machine.gpus[gpu].bus_id, fmt::format("0000:{}5:00.0", gpu + 1));
    EXPECT_EQ(machine.gpus[gpu].numa, gpu / 2);
    EXPECT_THAT(nics_nearest(machine, machine.gpus[gpu]), ElementsAre(gpu));
    EXPECT_EQ(machine.nics[gpu].rate, Rate::gb_per_s(50));
    EXPECT_TRUE(machine.nics[gpu].ainic);
  }
}

TEST_F(Discovery, LeavesOutPortsThatAreDownOrNotSelected) {
  add_four_gpus(sysfs);
  sysfs.put("class/infiniband/ionic_1/ports/1/state", "1: DOWN");
  EXPECT_THAT(nic_names(discover({{"NCCL_IB_HCA", "^ionic_3"}})),
              ElementsAre("ionic_0", "ionic_2"));
}

TEST_F(Discovery, CountsParallelLinksAndIgnoresThoseOfTwoHops) {
  for (int die = 0; die < 3; ++die) sysfs.add_kfd_node(die, 0xc1 + die, 0, 90010);
  sysfs.add_kfd_link(0, 1, 11, 15, 4);
  sysfs.add_kfd_link(0, 2, 11, 30, 0);
  const Machine machine = discover();
  EXPECT_EQ(machine.capabilities.arch, "gfx90a");
  ASSERT_EQ(machine.links.size(), 1);
  EXPECT_EQ(machine.links[0].width, 4);
}

TEST_F(Discovery, PutsAGpusPartitionsWhereTheGpuIs) {
  add_four_gpus(sysfs);
  sysfs.add_kfd_node(5, 0x45, 1, 90402);
  const Machine machine = discover();
  EXPECT_EQ(machine.gpus.at(4).bus_id, "0000:45:00.1");
  EXPECT_EQ(pcie_distance(machine.gpus[3], machine.gpus[4]), 0);
}

TEST_F(Discovery, KeepsTheLinksBetweenPartitionsOfDifferentGpus) {
  for (int node = 0; node < 4; ++node) sysfs.add_kfd_node(node, 0x15 + node / 2, node % 2, 90402);
  for (int from = 0; from < 4; ++from) {
    for (int to = 0; to < 4; ++to) {
      if (from != to) sysfs.add_kfd_link(from, to, 11, from / 2 == to / 2 ? 13 : 41, 1);
    }
  }
  EXPECT_EQ(discover().links.size(), 12);
}

TEST_F(Discovery, ASlowNicBesideAGpuGetsNoneOfItsTraffic) {
  add_four_gpus(sysfs);
  sysfs.add_pci({"0000:10:00.0", "0000:11:00.0", "0000:17:00.0", "0000:18:00.0"}, 0, "0x020000",
                "0x15b3");
  sysfs.add_rdma("mlx5_0", "0000:18:00.0", "4: ACTIVE");
  sysfs.put("class/infiniband/mlx5_0/ports/1/rate", "25 Gb/sec (1X EDR)");
  const auto nics_of_gpu_0 = [&](const char* adapters) {
    const Machine machine = discover({{"NCCL_IB_HCA", adapters}});
    std::vector<std::string> names;
    for (const int nic : nics_nearest(machine, machine.gpus[0]))
      names.push_back(machine.nics[nic].name);
    return names;
  };
  EXPECT_THAT(nics_of_gpu_0(""), ElementsAre("ionic_0"));
  EXPECT_THAT(nics_of_gpu_0("^ionic_0"), ElementsAre("ionic_1"));
}

TEST_F(Discovery, FindsNvidiaGpusAndTheirSwitch) {
  sysfs.add_pci({"0000:00:01.0", "0000:01:00.0"}, 0, "0x030200", "0x10de");
  sysfs.add_pci({"0000:00:02.0", "0000:02:00.0"}, 0, "0x030200", "0x10de");
  EXPECT_EQ(discover({}, "sm_90").interconnect, Interconnect::pcie);
  sysfs.add_pci({"0000:00:03.0", "0000:03:00.0"}, 0, "0x068000", "0x10de");
  const Machine machine = discover({}, "sm_90");
  EXPECT_EQ(machine.gpus.size(), 2);
  EXPECT_EQ(machine.interconnect, Interconnect::nvswitch);
}

TEST_F(Discovery, ALaptopIsACpuAndItsInterfaces) {
  sysfs.add_pci({"0000:00:1f.6"}, -1, "0x020000", "0x8086");
  sysfs.link("class/net/eno1/device", "bus/pci/devices/0000:00:1f.6");
  sysfs.put("class/net/eno1/speed", "1000");
  for (const char* name : {"eno1", "docker0"}) {
    sysfs.put(fmt::format("class/net/{}/operstate", name), "up");
  }
  const Machine machine = discover();
  EXPECT_EQ(machine.capabilities.arch, "cpu");
  EXPECT_THAT(nic_names(machine), ElementsAre("eno1"));
  EXPECT_EQ(machine.nics[0].rate, Rate::gb_per_s(0.125));
}

TEST_F(Discovery, ATopologyFileWithGpusReplacesTheHost) {
  const std::string file = files.write("node.xml", topology_xml(preset("mi355x")));
  EXPECT_EQ(discover({{"NCCL_TOPO_FILE", file}}).gpus.size(), 8);
  EXPECT_EQ(discover({{"NCCL_TOPO_FILE", files.path("absent.xml")}}).name, "discovered");
  EXPECT_THAT([&] { discover({{"NCCL_TOPO_FILE", files.write("cut.xml", "<system>\n<cpu>\n<")}}); },
              testing::ThrowsMessage<BadInput>(HasSubstr("cut.xml:3: ")));
}

TEST_F(Discovery, ACloudsPciSkeletonPlacesTheDevicesThatItsGuestSeesAsFlat) {
  sysfs.add_pci({"0000:0a:00.0"}, -1, "0x120000", "0x1002");
  sysfs.add_kfd_node(0, 0x0a, 0, 90402);
  for (const char* bus : {"0b", "0c"}) {
    sysfs.add_pci({fmt::format("0000:{}:00.0", bus)}, -1, "0x020700", "0x15b3");
    sysfs.add_rdma(fmt::format("mlx5_{}", bus), fmt::format("0000:{}:00.0", bus), "4: ACTIVE");
  }
  const std::string skeleton = files.write("vm.xml", R"(<system version="1"><cpu numaid="1">
    <pci busid="ffff:ff:01.0"> <pci busid="0000:0A:00.0"/> <pci busid="0000:0C:00.0"/> </pci>
    </cpu></system>)");

  const Machine flat = discover();
  EXPECT_THAT(nics_nearest(flat, flat.gpus.at(0)), ElementsAre(0, 1));
  const Machine placed = discover({{"NCCL_TOPO_FILE", skeleton}});
  EXPECT_THAT(nics_nearest(placed, placed.gpus.at(0)), ElementsAre(1));
  EXPECT_EQ(placed.gpus[0].numa, 1);
}

TEST_F(Discovery, TopoDrawsTheMachineAndSavesItInBothFormats) {
  add_four_gpus(sysfs);
  for (const char* name : {"node.toml", "node.xml"}) {
    const Outcome drawn =
        run_lockstep(fmt::format("topo --sysfs {} -o {}", sysfs.root().string(), files.path(name)));
    ASSERT_EQ(drawn.status, 0) << drawn.err;
    EXPECT_THAT(drawn.out, HasSubstr("NUMA 1\n|-- PCIe switch 2\n|   |-- GPU 2  gfx942"));
    EXPECT_THAT(drawn.out, HasSubstr("  3   1   1   1   .\n"));
    const Outcome listed = run_lockstep("topo --format csv --machine " + files.path(name));
    EXPECT_THAT(listed.out, HasSubstr("\nGPU,3,gfx942,0000:45:00.0,1,3,55.2,ionic_3\n"));
  }
}

TEST_F(Discovery, TopoRefusesAFolderThatIsNotSysfs) {
  const Outcome outcome = run_lockstep("topo --sysfs " + files.path("elsewhere"));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("not a sysfs tree"));
}

}  // namespace
}  // namespace lockstep::test
