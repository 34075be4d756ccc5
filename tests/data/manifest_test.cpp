// Facts that the user supplies for many files at once.
#include <gmock/gmock.h>

#include "tests/support/program.hpp"
#include "tuner/data/import.hpp"
#include "tuner/data/name_pattern.hpp"

namespace lockstep::tuner {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// As rccl-tests writes a run of 16 ranks, on whatever nodes.
std::string raw_sweep(double latency_us, double gb_per_s) {
  std::string text =
      "numCycle,collective,ranks,rankspernode,gpusperrank,size,type,redop,inplace,time\n";
  for (int bytes = 4096; bytes <= 1 << 28; bytes *= 4) {
    text += fmt::format("0,AllReduce,1,16,16,1,{},float,sum,0,{:.2f}\n", bytes,
                        latency_us + (bytes / gb_per_s / 1e3));
  }
  return text;
}

std::string found_in(std::string_view pattern, std::string_view path) {
  Corrections facts;
  if (!NamePattern(pattern).apply(path, facts)) return "no match";
  return fmt::format("{} {} {} {} {} {}", facts.gpu.value_or("-"),
                     facts.collective ? name_of(*facts.collective) : "-", facts.nodes.value_or(0),
                     facts.ranks.value_or(0), facts.algorithm.value_or("-"),
                     facts.protocol ? name_of(*facts.protocol) : "-");
}

TEST(NamePattern, FieldsTakeOnlyWholeValuesThatTheyCanHave) {
  EXPECT_EQ(
      found_in("{gpu}-{nodes}n{ranks}g-*-{algo}-{proto}", "a/mi355x-12n96g-x-Tree-LL128-b.csv"),
      "mi355x - 12 96 Tree ll128");
  EXPECT_EQ(found_in("{collective}", "reduce/all_reduce_perf.log"), "- allreduce 0 0 - -");
  EXPECT_EQ(found_in("{nodes}n", "8n/4n/run-2nd.log"), "- - 4 0 - -");
  EXPECT_EQ(found_in("{algo}/{proto}", "ring/simple.log"), "- - 0 0 ring simple");
  EXPECT_EQ(found_in("{proto}", "allreduce.log"), "no match");
  EXPECT_EQ(found_in("{algo}-{proto}", "string-ll.log"), "no match");
  EXPECT_EQ(found_in(std::string(200, '*') + "{nodes}", std::string(250, 'a')), "no match");
  for (const char* bad : {"{node}n", "{nodes", "plain"})
    EXPECT_THROW(NamePattern{bad}, BadInput) << bad;
}

class RawLogs : public testing::Test {
 protected:
  RawLogs() {
    scratch_.write("2n-ring-simple.csv", raw_sweep(80, 200));
    scratch_.write("2n-tree-ll.csv", raw_sweep(20, 20));
    scratch_.write("2n-default.csv", raw_sweep(80, 100));
  }

  /// The job and choice of each file that the manifest leads to.
  std::vector<std::string> listed(std::string_view manifest, const Corrections& given = {},
                                  const std::vector<std::string>& patterns = {}) const {
    const std::string path = scratch_.write("runs.csv", manifest);
    std::vector<std::string> jobs;
    for (const Measurement& row : load_dataset({&path, 1}, given, patterns).rows) {
      if (row.bytes == 4_KiB) jobs.push_back(fmt::format("{} {}", row.nodes, choice_name(row)));
    }
    return jobs;
  }

  test::Outcome run(const std::string& arguments) const {
    return test::run_shell(fmt::format("cd {} && {} {}", scratch_.path(""),
                                       test::lockstep_program().string(), arguments));
  }

  test::Scratch scratch_;
};

TEST_F(RawLogs, AManifestListsThemWithTheirFacts) {
  const auto expected = ElementsAre("2 default", "2 ring/simple", "4 tree/ll");
  EXPECT_THAT(
      listed("file,nodes,algo,proto\n*.csv,2\n*ring*,,ring,simple\n2n-tree-ll.csv,4,tree,ll\n"),
      expected);
  EXPECT_THAT(listed("\xEF\xBB\xBFRuns;;\r\n\r\nProtocol;Nodes;Notes;File;Algorithm\r\n;2.0;\"a; "
                     "b\";2n*;N/A\r\n"
                     "Simple;;;*ring*;Ring\r\nLL;4;;*tree*;Tree\r\n;;;;\r\n"),
              expected);
}

TEST_F(RawLogs, SizesAndTimesAloneAreEnoughBesideAManifest) {
  scratch_.write("bare.txt", "```\ntime_us,bytes\n20,4096\n```\n");
  EXPECT_THAT(listed("file,collective,nodes,ranks_per_node\nbare.txt,allreduce,3,8\n"),
              ElementsAre("3 default"));
}

TEST_F(RawLogs, FlagsWinOverAManifestAndThatOverNames) {
  const std::vector<std::string> patterns{"{nodes}n", "{algo}-{proto}"};
  EXPECT_THAT(listed("file,nodes\n*ring*,\n*tree*,4\n", {}, patterns),
              ElementsAre("2 ring/simple", "4 tree/ll"));
  EXPECT_THAT(listed("file,nodes\n*tree*,4\n", {.nodes = 8}, patterns), ElementsAre("8 tree/ll"));
}

TEST_F(RawLogs, AManifestsMistakesNameTheLine) {
  for (const auto& [text, message] :
       {std::pair("file,nodes\nnone*.csv,2", "runs.csv:2: no file matches"),
        std::pair("file,nodes\n*.csv,two", "runs.csv:2: nodes is 'two'"),
        std::pair("file,nodes\n", "lists no files")}) {
    const auto read = [&, manifest = text] { listed(manifest); };
    EXPECT_THAT(read, testing::ThrowsMessage<BadInput>(HasSubstr(message)));
  }
}

TEST_F(RawLogs, AManifestsUnknownColumnIsPointedOut) {
  const std::string path =
      scratch_.write("runs.csv", "file;nodes;ranks;alg\n*ring*;2;2.048;ring\n");
  const Dataset dataset = load_dataset({&path, 1});
  EXPECT_EQ(dataset.rows.at(0).ranks, 2048);
  EXPECT_THAT(dataset.notes, ElementsAre(HasSubstr("passed over the columns 'alg'")));
}

TEST_F(RawLogs, EveryCommandTakesPatterns) {
  EXPECT_THAT(run("tune 2n*.csv -o table.csv").err, HasSubstr("--names '{nodes}n'"));
  const std::string names = " --names '{nodes}n' --names '{algo}-{proto}'";
  for (const char* command :
       {"tune 2n*.csv -o table.csv", "import 2n*.csv", "compare 2n-default.csv 2n-default.csv"}) {
    const test::Outcome outcome = run(command + names);
    EXPECT_EQ(outcome.status, 0) << command << outcome.err;
  }
  EXPECT_THAT(test::run_shell("cat " + scratch_.path("table.csv")).out,
              AllOf(HasSubstr("tree,ll,-1,2,16"), HasSubstr("ring,simple,-1,2,16")));
  EXPECT_THAT(run("import 2n*.csv --nodes 2 --names '{channels}ch'").err,
              HasSubstr("fits no file's name"));
}

TEST_F(RawLogs, TheExpectedJobFillsOnlyGaps) {
  const Corrections given{.expected = Corrections::Job{Collective::allgather, 4, 16}};
  EXPECT_EQ(job_name(parse_dataset(raw_sweep(1, 1), "f", given).rows.at(0)),
            "allreduce, 16 ranks on 4 nodes");
  const Dataset bare =
      parse_dataset("1000000 15625 float none -1 100.0 10.00 9.38 0\n", "f", given);
  EXPECT_EQ(job_name(bare.rows.at(0)), "allgather, 16 ranks on 4 nodes");
  EXPECT_THAT(bare.notes,
              testing::Contains(HasSubstr("it is taken for allgather, 16 ranks on 4 nodes")));
  EXPECT_EQ(parse_dataset("collective,bytes,time_us,ranks,nodes\nreduce,8,1,16,2", "f", given)
                .rows.at(0)
                .nodes,
            2);
}

}  // namespace
}  // namespace lockstep::tuner
