#include "model/machine/machine_file.hpp"

#include <gmock/gmock.h>

#include "model/machine/parameters.hpp"
#include "tests/support/program.hpp"

namespace lockstep {
namespace {

using testing::HasSubstr;

Machine mi300x_with(const std::string& lines) {
  return parse_machine_toml("version = 1\npreset = \"mi300x\"\n" + lines, "site/m.toml");
}

TEST(Presets, HaveTheShapesThatTheManualGives) {
  for (const char* name : {"mi250x", "mi300x", "mi325x", "mi350x", "mi350p", "mi355x", "gfx1250",
                           "a100", "h100", "gh200"}) {
    const Machine machine = load_machine(name);
    EXPECT_EQ(machine.name, name);
    EXPECT_EQ(machine.gpus.size(), machine.name == "gh200" ? 4 : 8) << name;
    EXPECT_FALSE(machine.source.empty()) << name;
  }
  for (const char* name : {"MI300X", "mi-355x"}) {
    const Machine machine = load_machine(name);
    ASSERT_EQ(machine.nics.size(), 8);
    EXPECT_EQ(machine.nics.back().rate, Rate::gb_per_s(50));
    EXPECT_EQ(machine.links.size(), 56);
  }
  EXPECT_TRUE(preset("mi350p").links.empty());
  EXPECT_TRUE(preset("gfx1250").assumed);
  EXPECT_THAT(preset("gfx1250").source, HasSubstr("assumed"));
}

TEST(MeteredCosts, SurviveBeingWrittenAndRead) {
  const Machine machine = preset("mi300x");
  const MeteredCosts again =
      parse_machine_toml(machine_toml(machine), "m.toml").performance.metered.value();
  EXPECT_EQ(metered_toml(again), metered_toml(machine.performance.metered.value()));
  EXPECT_LT(again.of(KernelKind::short_fifos).step.ll, again.of(KernelKind::interpreter).step.ll);
}

TEST(MeteredCosts, GiveWayToAFilesOwnFigureForAKernel) {
  EXPECT_TRUE(mi300x_with("[performance]\ngpu_link_gb_per_s = 40\n").performance.metered);
  EXPECT_FALSE(mi300x_with("[performance]\nlaunch_us = 9\n").performance.metered);
  EXPECT_FALSE(mi300x_with("[performance.ll]\nstep_us = 1\n").performance.metered);
}

TEST(Presets, AreFoundByArchitecture) {
  EXPECT_EQ(preset_for_arch("gfx942:sramecc+:xnack-").name, "mi300x");
  EXPECT_EQ(preset_for_arch("cpu").capabilities.threads, 1);
  const Machine unknown = preset_for_arch("gfx1100");
  EXPECT_TRUE(unknown.assumed);
  EXPECT_EQ(unknown.capabilities.arch, "gfx1100");
  EXPECT_EQ(unknown.capabilities.wave, 32);
  EXPECT_EQ(unknown.capabilities.ll128_line, 0_B);
}

TEST(MachineFile, EveryPresetSurvivesASaveAndLoad) {
  for (const std::string_view name : preset_names()) {
    const std::string text = machine_toml(preset(name));
    EXPECT_EQ(machine_toml(parse_machine_toml(text, "saved.toml")), text);
  }
}

TEST(MachineFile, OpensVersionOne) {
  const Machine machine = load_machine(test::source_path("tests/machine/samples/version1.toml"));
  EXPECT_EQ(machine.links.size(), 56);
  EXPECT_EQ(machine.nics.at(7).rate, Rate::gb_per_s(50));
  EXPECT_EQ(machine.fabric.kind, FabricKind::rail);
  EXPECT_EQ(machine.capabilities.fifo_bytes.simple, 1_MiB);
  EXPECT_EQ(machine.performance.protocols.ll.proxy.rate, Rate::gb_per_s(14));
  EXPECT_EQ(machine.calibrated, (CalibratedRange{16_MiB, 2_GiB, 8, 8, 1, 1}));
}

TEST(MachineFile, EachParameterHasAFieldOfItsOwn) {
  Performance performance;
  double value = 0;
  for (const Parameter& parameter : parameters()) parameter.set(performance, ++value);
  value = 0;
  for (const Parameter& parameter : parameters()) {
    EXPECT_DOUBLE_EQ(parameter.get(performance), ++value) << parameter.name;
  }
  EXPECT_EQ(parameters().size() * sizeof(double), offsetof(Performance, metered))
      << "a field has no name";
}

TEST(MachineFile, OverridesPartsOfAPreset) {
  const Machine machine = mi300x_with(
      "nics.count = 2\nnics.gbit_per_s = [200, 100]\nperformance.ll.network.latency_us = 9\n");
  EXPECT_EQ(machine.name, "m");
  ASSERT_EQ(machine.nics.size(), 2);
  EXPECT_EQ(machine.nics[1].rate, Rate::gb_per_s(12.5));
  EXPECT_EQ(machine.nics[1].attachment.pcie_switch, 4);
  EXPECT_EQ(machine.performance.protocols.ll.network.latency, Time{9});
  EXPECT_EQ(machine.performance.launch, preset("mi300x").performance.launch);
  EXPECT_EQ(mi300x_with("gpus.count = 3").links.size(), 6);
}

TEST(MachineFile, KeepsTextAsText) {
  Machine machine = preset("cpu");
  machine.name = "a \"b\"\n[gpus]\\ é";
  EXPECT_EQ(parse_machine_toml(machine_toml(machine), "m.toml").name, machine.name);
}

TEST(MachineFile, ErrorsNameTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"[gpus]\ncuont = 4", "m.toml:4: unknown key 'gpus.cuont': expected one of bus_id count"},
      {"gpus = 4", "m.toml:3: gpus must be a table"},
      {"gpus.count = 0", "m.toml:3: gpus.count must be a whole number from 1 to 256"},
      {"gpus.numa = [0, 1]", "m.toml:3: gpus.numa must be a list of 8"},
      {"gpus.interconnect = \"wifi\"", "m.toml:3: gpus.interconnect must be one of pcie"},
      {"gpus.count = 1\ngpus.link_widths = [[1]]", "m.toml:4: gpus.link_widths joins GPU 0"},
      {"performance.launch_us = nan", "m.toml:3: performance.launch_us must be a number"},
      {"performance.pcie_gb_per_s = 0", "m.toml:3: performance.pcie_gb_per_s must be a number"},
      {"performance.ll.pcie.efficiency = 1.5", "efficiency must be a number from 1e-06 to 1"},
      {"capabilities.fifo_bytes.ll = \"big\"", "m.toml:3: capabilities.fifo_bytes.ll must be a"},
      {"capabilities.ll128_line = 32", "must be 64, 128, or 0"},
      {"[calibrated]\nbytes = [1, 2]", "m.toml:3: calibrated.ranks is missing"},
      {"\n[gpus", "m.toml:4: "}};
  for (const auto& [lines, message] : cases) {
    EXPECT_THAT([text = lines] { mi300x_with(text); },
                testing::ThrowsMessage<BadInput>(HasSubstr(message)));
  }
}

TEST(MachineFile, RefusesWhatIsNoMachine) {
  const test::Scratch scratch;
  const std::pair<std::string, const char*> cases[] = {
      {"mi999", "unknown machine 'mi999'"},
      {scratch.path("absent.toml"), "absent.toml"},
      {scratch.write("a.toml", ""), "a.toml:1: version is missing"},
      {scratch.write("b.toml", "version = 2"), "b.toml:1: version is newer"},
      {scratch.write("c.toml", "version = 1"), "c.toml:1: gpus.interconnect is missing"},
      {scratch.write("d.toml", "version = 1\npreset = \"x\""),
       "d.toml:2: preset names an unknown"}};
  for (const auto& [name, message] : cases) {
    EXPECT_THAT([path = name] { load_machine(path); },
                testing::ThrowsMessage<BadInput>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace lockstep
