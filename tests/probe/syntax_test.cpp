#include "probe/syntax.hpp"

#include <gmock/gmock.h>

#include <map>

#include "base/files.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/program.hpp"

namespace lockstep::probe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Site two_meshes() { return site_of(Topology(test::mesh_machine(4), 2, 4)); }

std::string round_text(const Round& round) {
  std::vector<std::string> all;
  all.reserve(round.size());
  for (const Transfer& one : round)
    all.push_back(fmt::format("{} {} {}", spelled(one), one.sub_executors, one.bytes));
  return fmt::format("{}", fmt::join(all, "; "));
}

std::string parsed(std::string_view text) {
  try {
    std::vector<std::string> lines;
    for (const Section& section : parse_transfers(text, "f", two_meshes(), 64_B)) {
      lines.push_back(round_text(section.rounds.at(0)));
    }
    return fmt::format("{}", fmt::join(lines, "\n"));
  } catch (const BadInput& error) {
    return error.what();
  }
}

std::vector<Section> preset_under(Preset preset,
                                  const std::map<std::string, std::string>& variables) {
  const auto environment = [&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  };
  return sections_of(preset, two_meshes(), options_for(preset, environment), 64_B);
}

TEST(TransferSyntax, ReadsEachForm) {
  const std::pair<const char*, const char*> cases[] = {
      {"1 4 (G0->G0->G1)", "G0->G0->G1 4 64"},
      {"\xEF\xBB\xBF 1\t4 g0 g0 g1 # copy\r\n\r\n", "G0->G0->G1 4 64"},
      {"-2(G0->D0->F1 1 1M)(H0 C0 P3 2 0)", "G0->D0->U1 1 1048576; H0->C0->C0 2 64"},
      {"2 8 (N0 G2 G0G1) (K0B0D0 C0 N)", "N->G2->G0G1 8 64; C0C0C0->C0->N 8 64"},
      {"1 2 (G0 I0.3 R1G3)", "R0G0->R0I0.3->R1G3 2 64"},
      {"1 2 (G0 R1I3.0 R1G3)", "R0G0->R1I3.0->R1G3 2 64"},
      {"2 1 (R1G2 N R0G1) (C0 N3.2 C0)", "R1G2->R1I2.1->R0G1 1 64; C0->I3.2->C0 1 64"},
      {"1 1 (G0 B0 G[1, 2..3])", "G0->B0->G1 1 64; G0->B0->G2 1 64; G0->B0->G3 1 64"},
      {"1 1 (R*G0 G0 N)", "G0->G0->N 1 64; R1G0->R1G0->N 1 64"}};
  for (const auto& [text, transfers] : cases) EXPECT_EQ(parsed(text), transfers) << text;
}

TEST(TransferSyntax, ErrorsNameTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"2 4 (G0 G0 G1)", "2 times (source executor destination)"},
      {"1 -1 (G0 G0 G1)", "sub-executors is '-1'"},
      {"1 0 (C0 C0 C0)", "only a G executor"},
      {"1 1 (G0 D0.2 G1)", "cannot choose"},
      {"1 4 (G0 G0 G4)", "there is no GPU 4"},
      {"1 4 (R2G0 G0 G1)", "there is no node 2"},
      {"1 4 (G0 G0 R1G1)", "only a NIC reaches"},
      {"1 4 (X0 G0 G1)", "unknown kind of memory 'X'"},
      {"1 4 (G0 T0 G1)", "unknown executor 'T'"},
      {"1 4 (G G0 G1)", "expected a number after 'G'"},
      {"1 4 (G0 I0 G1)", "the NIC at the other end"},
      {"1 4 (G0G1 D0 G1)", "one source and one destination"},
      {"1 4 (H0 G0 G1)", "pageable"},
      {"1 4 (N G0 N)", "a source or a destination"},
      {"-1 (G0 G0 G1 4 6)", "multiple of 4"},
      {"1 4 (G*G*G*G*G*G*G*G*G* G0 G1)", "over 65536 transfers"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(parsed(std::string("# first\n") + text),
                AllOf(testing::StartsWith("f:2: "), HasSubstr(cause)));
  }
  EXPECT_THAT(parsed("# nothing"), HasSubstr("no transfers"));
}

TEST(TransferSyntax, TheKeptFileStillOpens) {
  const std::string text = read_file(test::source_path("tests/probe/transfers.cfg"), 1_MiB);
  const std::vector<Section> sections = parse_transfers(text, "f", two_meshes(), 64_B);
  ASSERT_EQ(sections.size(), 7);
  EXPECT_EQ(sections[1].title, "Test 2: Sizes that no lane count divides");
  EXPECT_EQ(round_text(sections[1].rounds[0]), "G0->G0->G1 7 1000004; G1->G1->G0 3 4");
}

TEST(Presets, FollowTransferBenchsVariables) {
  const auto first = [](const std::vector<Section>& sections) {
    const std::vector<Round>& rounds = sections.front().rounds;
    return fmt::format("{}x{}x{} {}", sections.size(), rounds.size(), rounds.back().size(),
                       round_text({rounds.back().back()}));
  };
  EXPECT_EQ(first(preset_under(Preset::a2a, {})), "1x1x24 R1U3->R1G3->R1U2 8 64");
  EXPECT_EQ(first(preset_under(Preset::a2a, {{"A2A_LOCAL", "1"},
                                             {"MEM_TYPE", "0"},
                                             {"NUM_GPU_DEVICES", "2"},
                                             {"USE_DMA_EXEC", "1"}})),
            "1x1x8 R1G1->R1D1->R1G1 1 64");
  EXPECT_EQ(first(preset_under(Preset::a2a, {{"A2A_MODE", "1"}})), "1x1x24 R1U3->R1G2->N 8 64");
  EXPECT_EQ(first(preset_under(Preset::a2a, {{"A2A_MODE", "2:2"}, {"NUM_SUB_EXEC", "3"}})),
            "1x1x24 R1U3R1U3->R1G3->R1U2R1U3 3 64");
  EXPECT_EQ(first(preset_under(Preset::a2a, {{"NUM_QUEUE_PAIRS", "2"}})),
            "1x1x32 R1U3->R1I3.0->R1U0 2 64");
  EXPECT_EQ(preset_under(Preset::a2asweep, {{"NUM_SUB_EXECS", "2,4"}, {"BLOCKSIZES", "64,128,256"}})
                .size(),
            6);
  EXPECT_EQ(first(preset_under(Preset::p2p,
                               {{"P2P_MODE", "2"}, {"USE_REMOTE_READ", "1"}, {"NUM_GPU_SE", "5"}})),
            "1x10x4 R1G3->R1G2->R1G2 5 64");
  EXPECT_EQ(first(preset_under(Preset::nicrings,
                               {{"USE_RDMA_READ", "1"}, {"USE_CPU_MEM", "1"}, {"MEM_TYPE", "4"}})),
            "1x1x8 R1H0->R0I3.3->R0H0 1 64");
  EXPECT_EQ(preset_under(Preset::nicp2p, {}).front().rounds.size(), 64);
  EXPECT_EQ(preset_under(Preset::nicp2p, {{"PARALLEL_NODE", "1"}}).front().rounds.size(), 16);
  EXPECT_EQ(preset_under(Preset::nicp2p, {{"TB_NIC_FILTER", "nic[02]"}}).front().rounds.size(), 16);
  EXPECT_THAT([] { preset_under(Preset::nicp2p, {{"NUM_QUEUE_PAIRS", "two"}}); },
              testing::ThrowsMessage<BadInput>(HasSubstr("NUM_QUEUE_PAIRS is 'two'")));
  EXPECT_THAT([] { preset_under(Preset::nicp2p, {{"TB_NIC_FILTER", "nic"}}); },
              testing::ThrowsMessage<BadInput>(HasSubstr("no NIC matches")));
}

TEST(Presets, NicsThatAreEquallyNearShareOutTheGpus) {
  const Node node{.gpus = {{0}, {0}, {0}, {0}, {1}}, .nics = {{"a", {0}}, {"b", {0}}, {"c", {1}}}};
  EXPECT_THAT((std::array{node.gpu_nearest(0), node.gpu_nearest(1), node.gpu_nearest(2)}),
              ElementsAre(0, 2, 4));
  EXPECT_THAT((std::array{node.nic_nearest(1), node.nic_nearest(2), node.nic_nearest(4)}),
              ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace lockstep::probe
