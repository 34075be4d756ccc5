#include <gmock/gmock.h>

#include "model/machine/machine_file.hpp"
#include "tests/support/program.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kTwoDies = R"(<system version="2">
<cpu numaid="1">
  <pci busid="0000:01:00.0" link_speed="16.0 GT/s PCIe" link_width="16">
    <pci busid="0000:02:00.0" link_speed="16.0 GT/s PCIe" link_width="4">
      <pci busid="0000:0A:00.0" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" gcn="910"><xgmi target="0000:0b:00.0" count="4"/>
                               <xgmi target="0000:ff:00.0" count="1"/></gpu></pci></pci>
    <pci busid="0000:03:00.0" vendor="0x1dd8">
      <nic><net name="ionic_0" dev="0" speed="200000"/></nic></pci></pci>
  <pci busid="0000:0b:00.0">
    <gpu dev="0x1" gcn="910"><xgmi target="0000:0a:00.0" count="2"/></gpu></pci>
</cpu></system>)";

auto refuses_with(const char* message) {
  return testing::ThrowsMessage<BadInput>(testing::HasSubstr(message));
}

TEST(TopologyXml, GivesDevicesLinksAndPlaces) {
  const Machine machine = parse_topology_xml(kTwoDies, "node.xml");
  EXPECT_EQ(machine.capabilities.arch, "gfx90a");
  EXPECT_EQ(machine.interconnect, Interconnect::xgmi);
  EXPECT_THAT(machine.links,
              testing::ElementsAre(testing::FieldsAre(0, 1, 4), testing::FieldsAre(1, 0, 2)));
  EXPECT_THAT(machine.gpus, testing::ElementsAre(testing::FieldsAre(1, 0, "0000:0A:00.0"),
                                                 testing::FieldsAre(1, -1, "0000:0b:00.0")));
  ASSERT_EQ(machine.nics.size(), 1);
  EXPECT_TRUE(machine.nics[0].ainic);
  EXPECT_EQ(machine.nics[0].attachment.pcie_switch, 0);
  EXPECT_EQ(machine.nics[0].rate, Rate::gb_per_s(25));
  EXPECT_NEAR(machine.performance.pcie_rate.gb_per_s(), 27.6, 0.01);
}

TEST(TopologyXml, WhatIsWrittenReadsBack) {
  for (const std::string_view name : preset_names()) {
    const Machine machine = preset(name);
    const Machine copy = parse_topology_xml(topology_xml(machine), "dump.xml");
    EXPECT_EQ(copy.capabilities.arch, machine.capabilities.arch);
    EXPECT_EQ(copy.interconnect, machine.interconnect) << name;
    EXPECT_EQ(copy.links.size(), machine.links.size()) << name;
    ASSERT_EQ(copy.gpus.size(), machine.gpus.size()) << name;
    ASSERT_EQ(copy.nics.size(), machine.nics.size()) << name;
    EXPECT_EQ(copy.nics.back().rate, machine.nics.back().rate) << name;
    EXPECT_EQ(copy.gpus.back().numa, machine.gpus.back().numa) << name;
    EXPECT_EQ(copy.nics.back().attachment.pcie_switch, machine.nics.back().attachment.pcie_switch);
  }
}

TEST(TopologyXml, ErrorsNameTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"<system>\n<cpu>\n</system>", "t.xml:3: malformed XML"},
      {"<html/>", "t.xml:1: expected a <system>"},
      {"<graphs><gpu dev='0'/></graphs>", "channel graph"},
      {"\n<system><cpu><pci/></cpu></system>", "t.xml:2: the topology has no <gpu> elements"},
      {"<system>\n<gpu dev='one'/></system>", "t.xml:2: <gpu> needs dev to be a whole number"},
      {"<system><gpu dev='0'/>\n<gpu dev='0'/></system>", "t.xml:2: a second <gpu> has dev 0"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT([xml = text] { parse_topology_xml(xml, "t.xml"); }, refuses_with(message));
  }
}

TEST(TopologyXml, ReadsThePublishedFiles) {
  const auto folder = test::shared_path("topologies");
  if (!folder) GTEST_SKIP() << "no published topologies";
  const auto load = [&](const char* name) { return load_machine(*folder / name); };
  const std::tuple<const char*, int, int, int> shapes[] = {
      {"topo-gfx90a-16gcd-rccl.xml", 16, 56, 8}, {"topo-gfx90a-8gcd-rccl.xml", 8, 24, 1},
      {"topo-gfx942-8g-rccl.xml", 8, 56, 8},     {"topo-gfx942-8g-vm-rccl.xml", 8, 56, 8},
      {"topo-gfx950-8g-rccl.xml", 8, 56, 8},     {"topo-mi355x-8g-pollara-dn25.xml", 8, 56, 8}};
  for (const auto& [name, gpus, links, nics] : shapes) {
    const Machine machine = load(name);
    EXPECT_EQ(machine.gpus.size(), gpus) << name;
    EXPECT_EQ(machine.links.size(), links) << name;
    EXPECT_EQ(machine.nics.size(), nics) << name;
  }
  EXPECT_TRUE(load("topo-mi355x-8g-pollara-dn25.xml").nics[0].ainic);
  for (const char* name :
       {"topo-a100-aws-p4d.xml", "topo-a100-azure-ndv4.xml", "topo-h100-azure-ndv5.xml"}) {
    EXPECT_THAT([&] { load(name); }, refuses_with("no <gpu> elements"));
  }
  EXPECT_THAT([&] { load("graph-mi355x-2n16g-dn25.xml"); }, refuses_with("channel graph"));
}

}  // namespace
}  // namespace lockstep
