#include "tuner/tune/compare_tables.hpp"

#include "tests/select/selection.hpp"
#include "tests/support/program.hpp"
#include "tuner/tune/arm_prices.hpp"

namespace lockstep::tuner {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string crossing_at(Bytes size) {
  return fmt::format("allreduce,0,{},ring,ll,-1,1,8\nallreduce,{},-1,ring,simple,-1,1,8\n", size,
                     size + 1_B);
}

TEST(CompareTables, NamesTheSizesBetweenTwoCrossovers) {
  const std::vector<Change> changes =
      compare_tables(parse_table_csv(crossing_at(1_MiB), "old"),
                     parse_table_csv(crossing_at(64_MiB), "new"), nullptr, 0.05)
          .changes;
  ASSERT_EQ(changes.size(), 1U);
  EXPECT_EQ(changes[0].job, "allreduce, 8 ranks on 1 node");
  EXPECT_EQ(changes[0].from, 1_MiB + 1_B);
  EXPECT_EQ(changes[0].to, 64_MiB);
  EXPECT_EQ(changes[0].before, "ring/simple");
  EXPECT_EQ(changes[0].after, "ring/ll");
}

TEST(CompareTables, InterpolatedPricesStayCloseToPredictedOnes) {
  const Machine machine = preset("mi355x");
  ArmPrices exact(machine, Reader::stock, false);
  ArmPrices quick(machine, Reader::stock, true);
  for (const char* algorithm : {"ring", "tree"}) {
    const Arm arm{{parse_algorithms(algorithm), parse_protocols("ll128")}};
    for (const Bytes size : {3_KiB, 700_KiB, 300_MiB}) {
      const JobShape job{Collective::allreduce, 12, 96};
      EXPECT_NEAR(quick.price(job, false, arm, size).time / exact.price(job, false, arm, size).time,
                  1, 0.1)
          << algorithm << ' ' << size.count;
    }
  }
}

TEST(CompareTables, WhereATunerTableHasNoRuleItIsPricedAsTheLibraryChooses) {
  // RCCL takes Simple here, although LL is quicker.
  const Machine machine = preset("mi355x");
  const auto change_to = [&](const char* protocol) {
    const std::string rule = fmt::format("allreduce,524288,524288,ring,{},-1,1,8", protocol);
    return compare_tables(parse_table_csv("reduce,0,1,ring,ll,-1,1,8", "old"),
                          parse_table_csv("reduce,0,1,ring,ll,-1,1,8\n" + rule, "new"), &machine, 0)
        .changes.at(0);
  };
  const Change same = change_to("simple");
  EXPECT_EQ(same.ratio, 1);
  EXPECT_EQ(same.ratio_high, 1);
  const Change other = change_to("ll");
  EXPECT_LT(other.ratio, 1);
  EXPECT_LT(other.ratio_low, other.ratio);
  EXPECT_GT(other.ratio_high, other.ratio);
}

TEST(CompareTables, AThousandChangesArePricedFromAGrid) {
  const auto table = [](const char* protocol) {
    std::string text;
    for (std::uint64_t i = 1; i <= 1000; ++i) {
      text +=
          fmt::format("allreduce,{},{},ring,{},-1,1,8\n", i << 24U, (i << 24U) + 1000, protocol);
    }
    return parse_table_csv(text, "t");
  };
  const Machine machine = preset("mi355x");
  double shown = 0;
  const TableComparison result = compare_tables(table("simple"), table("ll"), &machine, 0.05,
                                                [&](double fraction) { shown = fraction; });
  EXPECT_TRUE(result.interpolated);
  EXPECT_EQ(std::ranges::count(result.changes, Change::Kind::slower, &Change::kind), 1000);
  EXPECT_GT(shown, 0);
}

TEST(CompareTables, FindsAnyOneChangeToAShippedTable) {
  for (const Table& table : shipped_tables()) {
    EXPECT_TRUE(compare_tables(table, table, nullptr, 0).changes.empty());
    for (std::size_t i = 0; i < table.rules.size(); ++i) {
      Table changed = table;
      changed.rules[i].bands[0].ceiling = {.bytes = 100_B};
      changed.rules[i].bands[0].channels = 3;
      EXPECT_FALSE(compare_tables(table, changed, nullptr, 0).changes.empty())
          << table.origin << ": " << table.rules[i].name;
    }
  }
}

TEST(CompareTables, FindsAConditionThatMoved) {
  const auto up_to = [](int nodes) {
    return parse_table_toml(fmt::format("version = 1\n[[rule]]\ncollective = 'allgather'\nnodes = "
                                        "{{ max = {} }}\nbands = {{ algo = 'direct' }}",
                                        nodes),
                            "t");
  };
  const std::vector<Change> changes = compare_tables(up_to(8), up_to(9), nullptr, 0).changes;
  ASSERT_EQ(changes.size(), 1U);
  EXPECT_THAT(changes[0].job, HasSubstr("9 nodes"));
}

TEST(CompareTables, TheExitStatusIsFitForCi) {
  const test::Scratch scratch;
  const std::string good = scratch.write("good.csv", crossing_at(16_MiB));
  const std::string same = scratch.write("same.toml", table_toml(load_table(good)));
  const std::string bad = scratch.write("bad.csv", crossing_at(1_GiB));
  const auto compare = [](const std::string& before, const std::string& after,
                          std::string_view flags = "") {
    return test::run_lockstep(fmt::format("compare {} {} {}", before, after, flags));
  };
  EXPECT_EQ(compare(good, same).status, 0);
  EXPECT_EQ(compare(bad, good).status, 1);
  const std::string broken =
      scratch.write("broken.csv", crossing_at(1_MiB) + "reduce,0,x,ring,ll,-1,1,8");
  EXPECT_THAT(compare(broken, broken).err, HasSubstr("broken.csv:3: max_bytes"));
  EXPECT_EQ(compare(bad, good, "--machine mi300x").status, 0);
  const test::Outcome priced =
      compare(good, bad, "--machine mi300x --report " + scratch.path("r.html"));
  EXPECT_EQ(priced.status, 1);
  EXPECT_THAT(priced.out,
              AllOf(HasSubstr("slower"), HasSubstr("to 1 GiB"), HasSubstr("80% range")));
  EXPECT_TRUE(std::filesystem::exists(scratch.path("r.html")));
  EXPECT_EQ(compare(good, test::source_path("datasets/measurements/mi355x-dn26-1node.csv")).status,
            2);
}

}  // namespace
}  // namespace lockstep::tuner
