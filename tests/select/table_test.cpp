#include "base/files.hpp"
#include "tests/select/selection.hpp"
#include "tests/support/program.hpp"

namespace lockstep::tuner {
namespace {

using test::refusal_of;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

/// The files in samples/ must open for ever.
std::string sample_table(std::string_view name) {
  return test::source_path("tests/select/samples") / name;
}

TEST(Table, Version1IsReadAndWrittenBack) {
  const Table table = load_table(sample_table("version-1.toml"));
  EXPECT_EQ(table.rules.at(0).line, 5);
  EXPECT_EQ(table.rules.at(0).bands.at(1).ceiling.per_rank, 128_KiB);
  EXPECT_EQ(table_toml(table), read_file(table.origin, kMaxTableBytes));
  EXPECT_THAT(refusal_of([&] { table_csv(table); }), HasSubstr("the tuner format"));
}

TEST(Table, AMistakeInTomlGivesItsLine) {
  const auto refusal = [](std::string_view rule) {
    return refusal_of(
        [&] { parse_table_toml(fmt::format("version = 1\n[[rule]]\n{}", rule), "t"); });
  };
  EXPECT_THAT(refusal("node = 2\nbands = [{}]"), StartsWith("t:3: unknown key 'node'"));
  EXPECT_THAT(refusal("collective = 'allredux'"),
              StartsWith("t:3: collective must be among allreduce"));
  EXPECT_THAT(refusal("ranks = { min = 8, max = 4 }"), StartsWith("t:3: ranks has a min greater"));
  EXPECT_THAT(refusal("bands = [\n{ algo = 'rung' }]"),
              StartsWith("t:4: algo cannot be used: unknown algorithm 'rung'"));
  EXPECT_THAT(refusal("bands = [{ max_bytes = -1 }]"), StartsWith("t:3: max_bytes must be a size"));
  EXPECT_THAT(refusal("bands = [{ set_by = 'HOME' }]"), StartsWith("t:3: set_by must be one of"));
  EXPECT_THAT(refusal("bands = [3]"), StartsWith("t:3: bands must hold tables"));
  EXPECT_THAT(refusal("nodes = 2"), StartsWith("t:2: rule has no bands"));
  EXPECT_THAT(refusal("nodes ="), StartsWith("t:3: "));
  EXPECT_THAT(refusal_of([] { parse_table_toml("version = 2", "t"); }),
              HasSubstr("newer Lockstep"));
}

TEST(Table, TheTunerCsvIsReadAsPeopleSaveIt) {
  const std::string clean = read_file(sample_table("tuner.csv"), kMaxTableBytes);
  for (const std::string_view saved : std::vector<std::string_view>{
           clean,
           "\xEF\xBB\xBFMy "
           "rules;;\r\ncollective;min;max\r\nAllReduce;0;65536;Tree;LL;-1;2;16;;\r\n;;;\r\n"
           "\"all_gather\";\"1025\";4096;RING;LL128;8;-1;-1;1;0\r\n",
           "allreduce\t-1\t65536\ttree\tll\t0\t2\t16\rallgather, 1025, 4096.0, ring, ll128, 8, -1, "
           "-1, 1, 0 # why"}) {
    EXPECT_EQ(table_csv(parse_table_csv(saved, "t")), clean);
  }
  const Table open = parse_table_csv("reduce,5,18446744073709551615,ring,ll,-1,-1,-1", "t");
  EXPECT_FALSE(open.rules.at(0).bands.at(0).ceiling.bytes);
}

TEST(Table, TheTunerCsvMayHaveExponentsAndItsColumnsInAnotherOrder) {
  const std::string clean =
      table_csv(parse_table_csv("allreduce,1000000,1048576,tree,ll,-1,2,16", "t"));
  for (const char* saved :
       {"allreduce,1e6,1.048576E+06,tree,ll,-1.0E+00,2,1.6E+01",
        "allreduce;1,00E+06;1,048576E+06;tree;ll;-1;2;16",
        "nRanks,nNodes,notes,protocol,algorithm,max_bytes,min_bytes,collective_type\n"
        "16,2,\"a, b\",ll,tree,\"1,048,576\",1000000,allreduce",
        "# collective_type;min_bytes;max_bytes;algorithm;protocol;channels;nRanks;nNodes\n"
        "allreduce;1.000.000;1.048.576;tree;ll;-1;16;2"}) {
    const Table table = parse_table_csv(saved, "t");
    EXPECT_EQ(table_csv(table), clean) << saved;
    EXPECT_THAT(flaws(table), ElementsAre(HasSubstr("RCCL's own plugin"))) << saved;
    EXPECT_TRUE(resembles_table_csv(saved)) << saved;
  }
}

TEST(Table, AMistakeInCsvGivesItsLine) {
  const auto refusal = [](const std::string& line) {
    return refusal_of([&] { parse_table_csv("#\n" + line, "t"); });
  };
  EXPECT_THAT(refusal("allreduce,0,9,ring,ll"), StartsWith("t:2: found 5 fields"));
  EXPECT_THAT(refusal("allredux,0,9,ring,ll,-1,-1,-1"), StartsWith("t:2: unknown collective"));
  EXPECT_THAT(refusal("allreduce,0,1.72E+10,ring,ll,-1,-1,-1"),
              StartsWith("t:2: max_bytes is '1.72E+10'"));
  EXPECT_THAT(refusal("allreduce,0,9,ring,fast,-1,-1,-1"), StartsWith("t:2: unknown protocol"));
  EXPECT_THAT(refusal("allreduce,0,9,ring,ll,-1,-1,-1,-1,2"), StartsWith("t:2: regBuff"));
  EXPECT_THAT(refusal("<b>all&amp;reduce,0,9,ring,ll,-1,-1,-1"),
              StartsWith("t:2: unknown collective"));
  EXPECT_THAT(refusal("collective,minBytes,maxBytes,algorithm,protocol,channels,nRanks,nNods"),
              StartsWith("t:2: there is no column nNodes"));
  EXPECT_THAT(refusal("allreduce,#N/A,9,ring,ll,-1,-1,-1"), StartsWith("t:2: min_bytes is '#N/A'"));
  EXPECT_THAT(refusal("not a table"), HasSubstr("no rules"));
  std::string many;
  for (std::size_t i = 0; i <= kMaxRules; ++i) many += "reduce,0,9,ring,ll,-1,-1,-1\n";
  EXPECT_THAT(refusal(many), HasSubstr("over 4096 rules"));
}

TEST(Table, OverlappingAndUnreachableRulesAreReported) {
  const Table table = parse_table_csv(
      "allreduce,0,100,ring,ll,-1,-1,-1\n"
      "allreduce,101,200,tree,ll,-1,-1,-1\n"
      "allreduce,200,300,ring,simple,-1,2,16\n"
      "allreduce,50,150,ring,simple,-1,4,32\n"
      "allreduce,201,300,ring,simple,-1,4,32\n"
      "allgather,9,8,ring,ll,-1,-1,-1\n"
      "broadcast,0,8,nvls,simple,-1,-1,-1\n"
      "reduce,0,8,ring,ll,-1,4,2\n",
      "t");
  EXPECT_THAT(flaws(table),
              ElementsAre(StartsWith("t:3: the rule overlaps the one at line 2"),
                          StartsWith("t:4: the rule is unreachable: earlier rules"),
                          StartsWith("t:6: the rule has an unreachable band"),
                          StartsWith("t:7: the rule is unreachable in Lockstep"),
                          StartsWith("t:8: the rule is unreachable: it asks for fewer ranks")));
  EXPECT_EQ(flaws(table, Reader::stock).size(), 4U);
  EXPECT_THAT(flaws(parse_table_csv("", "t")), ElementsAre("t: the table has no rules"));
}

TEST(Table, TheShippedOnesHaveSourcesAndNoFlaws) {
  ASSERT_FALSE(shipped_tables().empty());
  for (const Table& table : shipped_tables()) {
    EXPECT_NE(table.source, "") << table.origin;
    EXPECT_THAT(flaws(table), ElementsAre());
  }
}

TEST(Table, AmdsPublishedTableLoadsAndIsFollowed) {
  const auto path = test::shared_path("measurements/tuner-gfx950-2n4n8n-rccl.conf");
  if (!path) GTEST_SKIP() << "the published files are not here";
  const Settings settings = Settings::from({{"LOCKSTEP_TABLE", *path}});
  EXPECT_THAT(settings.warnings, ElementsAre());
  EXPECT_EQ(test::Selection(preset("mi355x"), 4, 8, settings).select(Collective::allreduce, 32_MiB),
            (Choice{Algorithm::ring, Protocol::ll128, 40}));
}

}  // namespace
}  // namespace lockstep::tuner
