#include "tuner/data/compare.hpp"

#include <gmock/gmock.h>

#include "base/files.hpp"
#include "tests/support/program.hpp"
#include "tests/support/sweeps.hpp"

namespace lockstep::tuner {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> changes_between(std::vector<Measurement> before,
                                         std::vector<Measurement> after) {
  std::vector<std::string> lines;
  for (const Change& change : compare({std::move(before)}, {std::move(after)}, 0.05).changes) {
    const bool winner = change.kind == Change::Kind::winner;
    lines.push_back(fmt::format("{} {} to {}: {}", change.kind, readable(change.from),
                                readable(change.to),
                                winner ? change.before + " > " + change.after : change.series));
  }
  return lines;
}

TEST(Compare, NamesTheBandsThatChanged) {
  std::vector<Measurement> after = test::sweep_rows();
  after[0].time *= 1.04;
  after[3].time *= 0.8;
  for (const int i : {10, 11, 12}) after[i].time *= 1.08;
  after[20].wrong = 1;
  EXPECT_THAT(changes_between(test::sweep_rows(), after),
              ElementsAre("wrong 1 GiB to 1 GiB: ring/simple",
                          "faster 8 KiB to 8 KiB: ", "slower 1 MiB to 4 MiB: "));
}

TEST(Compare, FindsACrossoverThatMoved) {
  const auto with_tree_at = [](double gb_per_s) {
    std::vector<Measurement> rows = test::sweep_rows();
    for (const Measurement& row :
         test::sweep_rows(Algorithm::tree, Time{10}, Rate::gb_per_s(gb_per_s))) {
      rows.push_back(row);
    }
    return rows;
  };
  EXPECT_THAT(changes_between(with_tree_at(100), with_tree_at(30)),
              ElementsAre("slower 32 KiB to 1 GiB: tree/simple",
                          "winner 512 KiB to 2 MiB: tree/simple > ring/simple"));
}

TEST(Compare, ComparesWhatRanWhenTheSelectionChanged) {
  std::vector<Measurement> after = test::sweep_rows();
  after[4].algorithm = Algorithm::tree;
  after[4].time *= 2;
  EXPECT_THAT(changes_between(test::sweep_rows(), after),
              ElementsAre("slower 16 KiB to 16 KiB: ",
                          "winner 16 KiB to 16 KiB: ring/simple > tree/simple"));
}

TEST(CompareCommand, ExitsOneOnlyForARegression) {
  const test::Scratch scratch;
  const auto save = [&](std::string_view name, int ranks, double time) {
    return scratch.write(
        name, fmt::format("collective,bytes,time_us,ranks,nodes\nallreduce,1024,{},{},1\n"
                          "allreduce,2048,10,{},1\n",
                          time, ranks, ranks));
  };
  const auto run = [](const std::string& before, const std::string& after,
                      const std::string& flags = "") {
    return test::run_lockstep(fmt::format("compare '{}' '{}' {}", before, after, flags));
  };
  const std::string base = save("base.csv", 8, 10);
  const std::string slow = save("<script>.csv", 8, 12);
  const std::string stalled = save("stalled.csv", 8, 20'000);
  const test::Outcome outcome =
      run(base, slow, "--format csv --report " + scratch.path("page.html"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr(",1024,1024,1.2,"));
  EXPECT_THAT(read_file(scratch.path("page.html"), 1_MiB), HasSubstr("&lt;script&gt;.csv"));
  EXPECT_EQ(run(slow, base).status, 0);
  EXPECT_EQ(run(base, slow, "--tolerance 25").status, 0);
  EXPECT_EQ(run(base, stalled).status, 1);
  EXPECT_EQ(run(base, stalled, "--ignore-stalls").status, 0);
  EXPECT_EQ(run(stalled, stalled).status, 0);
  EXPECT_EQ(run(base, save("other.csv", 4, 10)).status, 2);
}

}  // namespace
}  // namespace lockstep::tuner
