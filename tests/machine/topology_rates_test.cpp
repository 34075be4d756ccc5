// Topology files whose figures cannot be taken at their word.
#include <gmock/gmock.h>

#include "model/machine/machine_file.hpp"
#include "tests/support/program.hpp"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Two GPUs on an NVSwitch, each under a bridge of its own with a NIC.
struct NvidiaNode {
  std::string bridge = R"(link_speed="32.0 GT/s PCIe" link_width="16")";
  std::string own = bridge;
  std::string nic_speed = "400000";
  int sm = 90;
  std::array<int, 2> links{9, 9};  ///< of each GPU, to each of two switches
  std::string more;

  std::string xml() const {
    std::string text = "<system><cpu numaid='0' host_hash='0x1'>\n";
    for (int gpu = 0; gpu < 2; ++gpu) {
      text += fmt::format(
          "<pci busid='0:{0}0' {1}><pci busid='0:{0}1' {2}><gpu dev='{0}' sm='{3}'>"
          "<nvlink target='0:a' count='{4}' tclass='0x068000'/>"
          "<nvlink target='0:b' count='{4}' tclass='0x068000'/></gpu></pci>"
          "<pci busid='0:{0}2'><nic><net name='ib{0}' dev='{0}' speed='{5}'/></nic></pci></pci>\n",
          gpu, bridge, own, sm, links.at(gpu), nic_speed);
    }
    return text + "</cpu>" + more + "</system>";
  }
  Machine read() const { return parse_topology_xml(xml(), "n.xml"); }
};

TEST(TopologyRates, ASoundFileBringsNoNotes) {
  const Machine machine = NvidiaNode{}.read();
  EXPECT_THAT(machine.notes, IsEmpty());
  EXPECT_NEAR(machine.performance.pcie_rate.gb_per_s(), 55.2, 1e-9);
  EXPECT_EQ(machine.performance.gpu_link_rate, Rate::gb_per_s(450));
}

TEST(TopologyRates, ALinkThatIsEmulatedAsleepOrOffThePathDoesNotLimit) {
  const std::string fast = NvidiaNode{}.bridge;
  const std::tuple<std::string, std::string, const char*> cases[] = {
      {"link_speed='2.5 GT/s PCIe' link_width='1'", "link_speed='32 GT/s' link_width='0'",
       "n.xml:2: a bridge reports a PCIe link of 2.5 GT/s PCIe x1"},
      {"link_speed='Unknown' link_width='255'", fast, "Unknown x255"},
      {"link_speed='8 GT/s' link_width='8'", fast, "does not cross that"},
      {fast, "link_speed='2.5 GT/s PCIe' link_width='16'", "a GPU reports a PCIe link of 2.5"}};
  for (const auto& [bridge, own, note] : cases) {
    const Machine machine = NvidiaNode{bridge, own}.read();
    EXPECT_NEAR(machine.performance.pcie_rate.gb_per_s(), 55.2, 1e-9) << bridge << own;
    EXPECT_THAT(machine.notes, ElementsAre(AllOf(HasSubstr(note), HasSubstr("55.2 GB/s is used"))));
  }
}

TEST(TopologyRates, ASlowLinkThatIsPlausibleIsUsedAndPointedOut) {
  const Machine machine = NvidiaNode{.own = "link_speed='8 GT/s' link_width='16'"}.read();
  EXPECT_NEAR(machine.performance.pcie_rate.gb_per_s(), 13.8, 1e-9);
  EXPECT_THAT(machine.notes, ElementsAre(HasSubstr("limits the network")));
}

TEST(TopologyRates, NvLinksAreCounted) {
  const std::tuple<int, int, int, double, std::size_t> cases[] = {
      {90, 4, 4, 200, 0}, {80, 4, 4, 200, 0}, {80, 6, 6, 300, 0},  {100, 9, 9, 900, 0},
      {90, 9, 8, 400, 1}, {90, 0, 0, 450, 1}, {90, 40, 40, 450, 1}};
  for (const auto& [sm, first, second, gb_per_s, notes] : cases) {
    const Machine machine = NvidiaNode{.sm = sm, .links = {first, second}}.read();
    EXPECT_EQ(machine.performance.gpu_link_rate, Rate::gb_per_s(gb_per_s)) << sm << ' ' << second;
    EXPECT_EQ(machine.notes.size(), notes) << sm << ' ' << second;
  }
}

TEST(TopologyRates, NvLinksKeepTheirRateThroughAFile) {
  const auto between_two = [](const Machine& machine) {
    return machine.performance.gpu_link_rate * (machine.links.empty() ? 1 : machine.links[0].width);
  };
  for (const char* name : {"a100", "h100", "gh200"}) {
    const Machine copy = parse_topology_xml(topology_xml(preset(name)), "dump.xml");
    EXPECT_EQ(between_two(copy), between_two(preset(name))) << name;
    EXPECT_THAT(copy.notes, IsEmpty()) << name;
  }
}

TEST(TopologyRates, ANicsSpeedMayBeInAnotherUnitOrMissing) {
  const std::pair<const char*, int> cases[] = {{"200000000", 200}, {"400000000000", 400},
                                               {"200", 200},       {"4294967295", 10},
                                               {"-1", 10},         {"", 10}};
  for (const auto& [speed, gbit_per_s] : cases) {
    const Machine machine = NvidiaNode{.nic_speed = speed}.read();
    EXPECT_EQ(machine.nics.at(1).rate, Rate::gb_per_s(gbit_per_s / 8.0)) << speed;
    EXPECT_THAT(machine.notes,
                ElementsAre(HasSubstr(fmt::format(": {} Gbit/s is used", gbit_per_s))));
  }
}

TEST(TopologyRates, AManagementPortAndOtherHostsAreLeftOut) {
  const Machine machine =
      NvidiaNode{
          .more =
              "<cpu numaid='1'><nic><net name='eno1' dev='0' speed='1000' gdr='0'/></nic></cpu>"
              "<cpu numaid='0' host_hash='0x2'><pci><gpu dev='0' sm='90'/></pci></cpu>"}
          .read();
  EXPECT_EQ(machine.gpus.size(), 2);
  EXPECT_EQ(machine.nics.size(), 2);
  EXPECT_THAT(machine.notes,
              ElementsAre(HasSubstr("several hosts"), HasSubstr("eno1 has 1 Gbit/s")));
}

TEST(TopologyRates, MissingGpuLinksArePointedOut) {
  EXPECT_THAT(
      parse_topology_xml("<system><gpu dev='0' gcn='gfx942'/><gpu dev='1'/></system>", "n").notes,
      ElementsAre(HasSubstr("goes over PCIe")));
}

TEST(TopologyRates, CommandsPassTheNotesOn) {
  const test::Scratch scratch;
  const std::string path = scratch.write("n.xml", NvidiaNode{.nic_speed = "200000000"}.xml());
  for (const char* command : {"topo", "explain allreduce --nodes 2 --bytes 1G"}) {
    const test::Outcome run = test::run_lockstep(fmt::format("{} --machine {}", command, path));
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_THAT(run.err, HasSubstr("200 Gbit/s is used")) << command;
  }
}

}  // namespace
}  // namespace lockstep
