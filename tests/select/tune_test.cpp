#include "tuner/tune/tune.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "tests/select/selection.hpp"
#include "tests/support/program.hpp"
#include "tests/support/sweeps.hpp"
#include "tuner/data/import.hpp"
#include "tuner/data/outliers.hpp"
#include "tuner/tune/bands.hpp"
#include "tuner/tune/tune_report.hpp"

namespace lockstep::tuner {
namespace {

using test::refusal_of;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

using Rows = std::vector<Measurement>;

Rows joined(Rows rows, const Rows& more) {
  rows.insert(rows.end(), more.begin(), more.end());
  return rows;
}

std::vector<std::string> band_names(const Rule& rule) {
  std::vector<std::string> names;
  names.reserve(rule.bands.size());
  for (const Band& band : rule.bands)
    names.push_back(describe(band.choices) + (band.predicted ? "?" : ""));
  return names;
}

/// Ring, and a tree that takes `ratio` of its time from 64 KiB to 4 MiB and is 20% slower
/// elsewhere.
Rows ring_and_tree(double ratio) {
  Rows tree = test::sweep_rows(Algorithm::tree);
  for (Measurement& row : tree) row.time *= row.bytes >= 64_KiB && row.bytes <= 4_MiB ? ratio : 1.2;
  return joined(test::sweep_rows(), tree);
}

/// The cost model's all-reduce times, as rows.
Rows modelled_rows(const Topology& topology, std::initializer_list<Algorithm> algorithms,
                   Bytes first = 1_KiB) {
  Rows rows;
  for (const Algorithm algorithm : algorithms) {
    for (const Protocol protocol : every<Protocol>()) {
      for (Bytes size = first; size <= 1_GiB; size = size * 2) {
        const Call call = benchmark_call(Collective::allreduce, size, DataType::float32,
                                         topology.ranks(), Rank{0});
        rows.push_back({.bytes = size,
                        .time = predict(topology, call, {algorithm, protocol}).time,
                        .ranks = topology.ranks(),
                        .nodes = topology.nodes(),
                        .algorithm = algorithm,
                        .protocol = protocol});
      }
    }
  }
  return rows;
}

/// The geometric mean over sizes of the rule's time over the best, by rows that it never saw.
double loss_against(const Rule& rule, const Rows& rows) {
  std::map<Bytes, Time> best;
  std::map<Bytes, Time> chosen;
  for (const Measurement& row : rows) {
    Time& time = best.try_emplace(row.bytes, row.time).first->second;
    time = std::min(time, row.time);
    if (Arm::of(row) == arm_for(rule, row.bytes)) chosen[row.bytes] = row.time;
  }
  double sum = 0;
  for (const auto& [size, time] : best) sum += std::log(chosen.at(size) / time);
  return std::exp(sum / static_cast<double>(best.size()));
}

std::string dataset_csv(const Rows& rows) {
  std::string text = "collective,bytes,time_us,ranks,nodes,algo,proto\n";
  for (const Measurement& row : rows) {
    text += fmt::format("allreduce,{},{},{},{},{},{}\n", row.bytes, row.time.count(), row.ranks,
                        row.nodes, row.algorithm.value_or(Algorithm::ring),
                        row.protocol.value_or(Protocol::simple));
  }
  return text;
}

TEST(Tune, KeepsWinnersThatAlternate) {
  const Rule rule = tune(ring_and_tree(0.8), {}).jobs.at(0).rule;
  EXPECT_THAT(band_names(rule), ElementsAre("ring/simple", "tree/simple", "ring/simple"));
  EXPECT_EQ(loss_against(rule, ring_and_tree(0.8)), 1);
  EXPECT_EQ(arm_for(rule, 4_GiB), Arm{}) << "nothing is known of that size";
}

TEST(Tune, DoesNotSwitchWithinNoise) {
  EXPECT_THAT(band_names(tune(ring_and_tree(0.97), {.noise = 0.03}).jobs.at(0).rule),
              ElementsAre("ring/simple"));
  EXPECT_EQ(tune(ring_and_tree(0.97), {.noise = 0.005}).jobs.at(0).rule.bands.size(), 3U);
}

TEST(Tune, ChoosesChannels) {
  Rows few = test::sweep_rows(Algorithm::ring, Time{10}, Rate::gb_per_s(20));
  Rows many = test::sweep_rows();
  for (Measurement& row : few) row.channels = 4;
  for (Measurement& row : many) row.channels = 32;
  const Rule rule = tune(joined(few, many), {}).jobs.at(0).rule;
  EXPECT_EQ(arm_for(rule, 128_KiB).channels, 4);
  EXPECT_EQ(arm_for(rule, 256_KiB).channels, 32);
}

TEST(Tune, ChannelsThatFollowTheSizeSplitNoSweep) {
  Rows rows = ring_and_tree(0.8);
  for (Measurement& row : rows) row.channels = row.source.line;
  rows[2].time = Time{20'000};
  const FilteredRows filtered = filter_outliers(rows);
  EXPECT_EQ(filtered.flagged.size(), 1U);
  EXPECT_EQ(tune(filtered.kept, {}).jobs.at(0).rule, tune(ring_and_tree(0.8), {}).jobs.at(0).rule);
}

TEST(Tune, LeavesTheDefaultAloneWhereItIsWellAhead) {
  Rows usual = test::sweep_rows(Algorithm::ring, Time{10}, Rate::gb_per_s(85));
  for (Measurement& row : usual) row.algorithm = std::nullopt, row.protocol = std::nullopt;
  const TunedJob tuned = tune(joined(usual, test::sweep_rows()), {}).jobs.at(0);
  EXPECT_THAT(band_names(tuned.rule), ElementsAre("anything", "ring/simple"));
  EXPECT_NEAR(tuned.gain.value_or(RatioSummary{}).worst, 2, 0.01);
  EXPECT_THAT(refusal_of([&] { tune(usual, {}); }),
              AllOf(HasSubstr("nothing to tune"), HasSubstr("import --algo")));
}

TEST(Tune, EachFormatHoldsOnlyWhatItsReaderHas) {
  Rows nvls = test::sweep_rows(Algorithm::ring, Time{30}, Rate::gb_per_s(400));
  for (Measurement& row : nvls) row.algorithm = std::nullopt, row.foreign_algorithm = "nvls";
  const Rows rows = joined(joined(test::sweep_rows(), nvls),
                           test::sweep_rows(Algorithm::hierarchical, Time{5}, Rate::gb_per_s(50)));
  const Tuning ours = tune(rows, {});
  EXPECT_THAT(band_names(ours.jobs.at(0).rule), ElementsAre("hierarchical/simple", "ring/simple"));
  EXPECT_THAT(ours.notes, ElementsAre(HasSubstr("left out nvls/simple")));
  const Tuning stock = tune(rows, {.stock_only = true});
  EXPECT_THAT(band_names(stock.jobs.at(0).rule), ElementsAre("ring/simple", "nvls/simple"));
  EXPECT_THAT(stock.notes, ElementsAre(HasSubstr("left out hierarchical/simple")));
}

TEST(Tune, PredictsItsGainOverTheLibrarysChoiceWhereThatWasNotMeasured) {
  const Machine machine = Settings{.stock = true}.applied_to(preset("mi355x"));
  Rows rows = modelled_rows({machine, 2, 8}, {Algorithm::ring, Algorithm::tree}, 64_KiB);
  const auto gains = [&] {
    std::vector<double> all;
    for (const TunedJob& job :
         tune(rows, {.machine = &machine, .nodes = {3}, .stock_only = true}).jobs)
      all.push_back(job.predicted_gain.value().mean);
    return all;
  };
  const std::vector<double> usual = gains();
  EXPECT_THAT(usual, ElementsAre(testing::DoubleNear(1.1, 0.11), testing::DoubleNear(1.1, 0.11)));
  // RCCL takes LL128 from 512 KiB to 64 MiB, however slow it is.
  for (Measurement& row : rows) row.time *= row.protocol == Protocol::ll128 ? 3 : 1;
  const std::vector<double> with_slow_ll128 = gains();
  EXPECT_GT(with_slow_ll128.at(0), usual.at(0) * 1.1);
  EXPECT_GT(with_slow_ll128.at(1), usual.at(1) * 1.1);
}

TEST(Tune, APredictedGainIsLessSureWhereMoreOfItComesFromTheModel) {
  const Machine machine = Settings{.stock = true}.applied_to(preset("mi355x"));
  Rows rows = modelled_rows({machine, 2, 8}, {Algorithm::ring, Algorithm::tree}, 64_KiB);
  for (Measurement& row : rows) row.time *= row.protocol == Protocol::ll128 ? 3 : 1;
  const Tuning tuning = tune(rows, {.machine = &machine, .nodes = {3}, .stock_only = true});
  const double measured = tuning.jobs.at(0).predicted_gain.value().margin;
  const double unmeasured = tuning.jobs.at(1).predicted_gain.value().margin;
  EXPECT_GT(unmeasured, measured * 1.05);
  EXPECT_LT(unmeasured, 1.5);
}

TEST(Tune, AProtocolThatDepartsFromTheModelAtTwoRanksChangesOnlyThatJob) {
  Machine machine = preset("mi300x");
  machine.performance.metered.reset();  // logs are held against the costs that were fitted to logs
  Rows rows = joined(modelled_rows({machine, 1, 2}, {Algorithm::ring}),
                     modelled_rows({machine, 1, 3}, {Algorithm::ring}));
  const Tuning before = tune(rows, {.machine = &machine});
  EXPECT_THAT(large_residuals(before), ElementsAre());
  for (Measurement& row : rows)
    row.time /= row.ranks == 2 && row.protocol == Protocol::simple ? 0.6 : 1;
  const Tuning after = tune(rows, {.machine = &machine});
  EXPECT_EQ(describe(arm_for(before.jobs.at(0).rule, 1_GiB).choices), "ring/simple");
  EXPECT_EQ(describe(arm_for(after.jobs.at(0).rule, 1_GiB).choices), "ring/ll128");
  EXPECT_EQ(after.jobs.at(1).rule, before.jobs.at(1).rule);
  EXPECT_THAT(large_residuals(after),
              ElementsAre(AllOf(HasSubstr("2 ranks"), HasSubstr("ring/simple takes +66.7%"))));
}

TEST(Tune, TheModelFillsSizesAndNodeCountsAndSaysSo) {
  Machine machine = preset("mi355x");
  machine.performance.metered.reset();  // the rows stand for logs, whose step costs the model takes
  const auto sweep = [&](int nodes, Bytes first) {
    Rows rows = modelled_rows({machine, nodes, 4}, {Algorithm::ring, Algorithm::tree}, first);
    // The cluster's trees are slower than the machine file knows.
    for (Measurement& row : rows) row.time *= row.algorithm == Algorithm::tree ? 1.5 : 1;
    return rows;
  };
  const Tuning tuning = tune(sweep(2, 16_MiB), {.machine = &machine, .nodes = {2, 6}});
  ASSERT_EQ(tuning.jobs.size(), 2U);
  EXPECT_TRUE(tuning.jobs[0].rule.bands.front().predicted);
  EXPECT_THAT(band_names(tuning.jobs[0].rule),
              Contains(testing::AnyOf("ring/ll128", "ring/simple")));  // they tie on these nodes
  EXPECT_TRUE(std::ranges::all_of(tuning.jobs[1].rule.bands, &Band::predicted));
  EXPECT_LT(loss_against(tuning.jobs[0].rule, sweep(2, 1_KiB)), 1.01);
  EXPECT_LT(loss_against(tuning.jobs[1].rule, sweep(6, 1_KiB)), 1.01);
  EXPECT_THAT(table_csv(tuning.table()), HasSubstr("# predicted"));
}

TEST(Tune, AChoiceWithNoRivalIsNotForcedOnFarSizes) {
  const Machine machine = preset("mi355x");
  Rows rows = modelled_rows({machine, 2, 4}, {Algorithm::ring}, 256_MiB);
  std::erase_if(rows, [](const Measurement& row) { return row.protocol != Protocol::simple; });
  for (const TunedJob& tuned :
       tune(rows, {.machine = &machine, .nodes = {4}, .stock_only = true}).jobs) {
    EXPECT_EQ(describe(arm_for(tuned.rule, 1_KiB).choices), "tree/ll");
  }
}

TEST(Tune, WithoutAMachineOnlyNodeCountsBetweenMeasuredOnesAreFilled) {
  const auto sweep = [](int nodes) {
    return modelled_rows({preset("mi355x"), nodes, 2}, {Algorithm::ring, Algorithm::tree});
  };
  const Rows rows = joined(sweep(3), sweep(8));
  EXPECT_LT(loss_against(tune(rows, {.nodes = {5}}).jobs.at(1).rule, sweep(5)), 1.02);
  EXPECT_THAT(refusal_of([&] { tune(rows, {.nodes = {16}}); }), HasSubstr("needs --machine"));
}

TEST(Tune, LosesUnderOnePercentOnThePublishedSweeps) {
  for (const char* name : {"1node", "2nodes", "channels"}) {
    const std::string path =
        test::source_path(fmt::format("datasets/measurements/mi355x-dn26-{}.csv", name));
    for (const TunedJob& tuned :
         tune(filter_outliers(load_dataset({&path, 1}).rows).kept, {}).jobs) {
      EXPECT_LE(tuned.loss.value_or(RatioSummary{2}).mean, 1.01) << name << ": " << tuned.rule.name;
    }
  }
}

TEST(Tune, ThePublishedRingCrossoverMovesWithARanksShare) {
  const Machine machine = preset("mi355x");
  const std::string path = test::source_path("datasets/measurements/mi355x-dn26-2nodes.csv");
  const Rows rows = filter_outliers(load_dataset({&path, 1}).rows).kept;
  // On two nodes LL128 is well ahead at 4 MiB a rank, and Simple from 8 MiB.
  for (const TunedJob& tuned : tune(rows, {.machine = &machine, .nodes = {3}}).jobs) {
    EXPECT_EQ(describe(arm_for(tuned.rule, 4_MiB * tuned.job.ranks).choices), "ring/ll128")
        << tuned.rule.name;
    EXPECT_EQ(describe(arm_for(tuned.rule, 11_MiB * tuned.job.ranks).choices), "ring/simple")
        << tuned.rule.name;
  }
}

TEST(TuneCommand, FlagsBadRowsByLineAndWritesBothFormats) {
  const test::Scratch scratch;
  Rows rows = ring_and_tree(0.8);
  rows[2].time = Time{20'000};
  rows.back().time /= 4;
  const std::string data = scratch.write("<b>.csv", dataset_csv(rows));
  for (const char* name : {"t.toml", "t.csv"}) {
    const test::Outcome run =
        test::run_lockstep(fmt::format("tune '{}' --machine mi300x -o {} --report {} --format json",
                                       data, scratch.path(name), scratch.path("r.html")));
    ASSERT_EQ(run.status, 0) << run.err;
    EXPECT_THAT(run.err, AllOf(HasSubstr("<b>.csv:4: stall"), HasSubstr("<b>.csv:43: impossible")));
    EXPECT_LT(nlohmann::json::parse(run.out).at(0).at("cross_validated_loss_percent"), 3);
    const test::Selection job("mi300x", 1, 8, {{"LOCKSTEP_TABLE", scratch.path(name)}});
    EXPECT_THAT(job.selector().settings().warnings, ElementsAre());
    for (const Bytes size : {4_KiB, 1_MiB, 512_MiB}) {
      EXPECT_EQ(describe(job.select(Collective::allreduce, size)),
                size == 1_MiB ? "tree/simple" : "ring/simple");
    }
  }
  EXPECT_THAT(read_file(scratch.path("r.html"), 16_MiB),
              AllOf(HasSubstr("&lt;b&gt;.csv:4"), Not(HasSubstr("<b>.csv"))));
}

TEST(TuneCommand, ThePageStartsWithTheGainAndTheLinesForAJobScript) {
  const test::Scratch scratch;
  const std::string data =
      scratch.write("d.csv",
                    "collective,bytes,time_us,ranks,nodes,algo,proto,channels\n"
                    "allreduce,4096,10,8,1,ring,ll,12\nallreduce,4096,20,8,1,ring,ll,4\n"
                    "allreduce,8192,10,8,1,ring,ll,12\nallreduce,8192,20,8,1,ring,ll,4\n"
                    "allreduce,4096,15,8,1\nallreduce,8192,15,8,1\n");
  const std::string table = scratch.path("it's $HOME.csv");
  setenv("TABLE", table.c_str(), 1);
  ASSERT_EQ(test::run_lockstep(
                fmt::format("tune {} -o \"$TABLE\" --report {}", data, scratch.path("r.html")))
                .status,
            0);
  const std::string page = read_file(scratch.path("r.html"), 1_MiB);
  EXPECT_LT(page.find("gains 50.0%"), page.find("NCCL_TUNER_CONFIG_FILE="));
  EXPECT_LT(page.find("NCCL_TUNER_CONFIG_FILE="), page.find("<svg"));
  EXPECT_THAT(page, AllOf(HasSubstr("ring/ll, 12 channels: "), HasSubstr("<details")));
  EXPECT_EQ(
      test::run_shell(job_script_lines(table, "p.so").at(1) + "; printenv NCCL_TUNER_CONFIG_FILE")
          .out,
      table + "\n");
}

TEST(TuneCommand, RefusesBadInputAndKeepsTheData) {
  const test::Scratch scratch;
  const std::string text = dataset_csv(ring_and_tree(0.8));
  const std::string data = scratch.write("d.csv", text);
  const std::string table = " -o " + scratch.path("t.csv");
  for (const std::string& flags :
       {" -o " + data, " -o " + scratch.path("t.json"), fmt::format("{} --report {}", table, data),
        table + " --nodes 0", table + " --nodes 4", table + " --machine mi1"}) {
    EXPECT_EQ(test::run_lockstep(fmt::format("tune {}{}", data, flags)).status, 2) << flags;
  }
  EXPECT_EQ(read_file(data, 1_MiB), text);
  EXPECT_FALSE(std::filesystem::exists(scratch.path("t.csv")));
}

}  // namespace
}  // namespace lockstep::tuner
