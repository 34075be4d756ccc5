#include "tuner/calibrate/calibrate.hpp"

#include <gmock/gmock.h>

#include <set>

#include "base/files.hpp"
#include "model/cost/cost.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/program.hpp"
#include "tuner/calibrate/account.hpp"
#include "tuner/calibrate/objective.hpp"
#include "tuner/calibrate/variations.hpp"
#include "tuner/data/import.hpp"
#include "tuner/select/job.hpp"

namespace lockstep::tuner {
namespace {

/// The mesh, with a slower network than the one from which the fits start.
Machine slow_network() {
  Machine machine = test::mesh_machine(2);
  machine.performance.protocols.simple.network = {Time{12}, 0.5};
  return machine;
}

Measurement timed(const Machine& machine, int nodes, Bytes size, Choice choice) {
  const Topology job(machine, nodes, 2);
  Measurement row{.bytes = size, .ranks = job.ranks(), .nodes = nodes, .origin = Origin::simulated};
  row.set_choice(choice);
  row.time =
      predict(job, benchmark_call(row.collective, size, DataType::float32, row.ranks, Rank{0}),
              choice)
          .time;
  return row;
}

Dataset ring_sweeps(std::initializer_list<int> node_counts) {
  Dataset data;
  for (const int nodes : node_counts) {
    for (Bytes size = 1_KiB; size <= 1_GiB; size = size * 16) {
      data.rows.push_back(timed(slow_network(), nodes, size, {Algorithm::ring, Protocol::simple}));
    }
  }
  return data;
}

Evidence evidence_on(const Calibration& calibration, std::string_view name) {
  return std::ranges::find(calibration.estimates, name,
                           [](const Estimate& estimate) { return estimate.parameter->name; })
      ->evidence;
}

TEST(Calibrate, SaysWhatTheDataCannotDetermine) {
  const Calibration one_node = calibrate(test::mesh_machine(2), ring_sweeps({1}));
  EXPECT_EQ(evidence_on(one_node, "simple.network.latency_us"), Evidence::none);
  EXPECT_NEAR(one_node.machine.performance.protocols.simple.network.latency.count(), 5, 0.01);

  const Calibration two_nodes = calibrate(test::mesh_machine(2), ring_sweeps({1, 2}));
  EXPECT_EQ(evidence_on(two_nodes, "simple.network.efficiency"), Evidence::fitted);
  EXPECT_EQ(evidence_on(two_nodes, "simple.step_us"), Evidence::weak);
  EXPECT_EQ(evidence_on(two_nodes, "ll.step_us"), Evidence::none);
  EXPECT_THAT(conclusions(two_nodes).front(), testing::HasSubstr(" ll.* ll128.* *.pcie."));
  EXPECT_EQ(two_nodes.machine.calibrated, (CalibratedRange{1_KiB, 1_GiB, 2, 4, 1, 2}));
}

// The rows are quicker than any efficiency up to 1 allows, so that one must stay on its bound.
TEST(Calibrate, ADescentThatStartsOnABoundMovesTheOtherParameters) {
  const Machine start = test::mesh_machine(2);
  Machine truth = start;
  truth.performance.gpu_link_rate = Rate::gb_per_s(60);
  truth.performance.launch = Time{5.5};
  std::vector<Measurement> rows{timed(truth, 1, 4_B, {})};
  for (Bytes size = 64_MiB; size <= 1_GiB; size = size * 2)
    rows.push_back(timed(truth, 1, size, {}));
  std::vector<std::string> notes;
  const std::vector<Observation> observations = Observer(false).observe(start, rows, notes);
  std::vector<const Parameter*> free;
  for (const char* name : {"launch_us", "simple.gpu_link.efficiency"})
    free.push_back(&*std::ranges::find(parameters(), name, &Parameter::name));
  const Objective objective(start.performance, free, observations);
  const Performance found = objective.performance_at(objective.descend({0, 0}, 0.2, 4).shifts);
  EXPECT_NEAR(found.launch.count(), 5.5, 0.1);
  EXPECT_EQ(found.protocols.simple.gpu_link.efficiency, 1);
}

TEST(Calibrate, RowsThatAreLeftOutDoNotMoveTheFit) {
  Dataset data = ring_sweeps({1, 2, 8});
  for (Measurement& row : data.rows) row.time *= row.nodes == 8 ? 2 : 1;
  const Calibration calibration = calibrate(
      test::mesh_machine(2), data, {[](const Measurement& row) { return row.nodes == 8; }});
  EXPECT_EQ(machine_toml(calibration.machine),
            machine_toml(calibrate(test::mesh_machine(2), ring_sweeps({1, 2})).machine));
  ASSERT_EQ(calibration.residuals.size(), data.rows.size());
  for (const Residual& residual : calibration.residuals) {
    EXPECT_EQ(residual.left_out, residual.row.nodes == 8);
    EXPECT_NEAR(residual.error(), residual.left_out ? -0.5 : 0, 0.08)
        << readable(residual.row.bytes);
  }
}

/// The stock library's default all-reduces, in rows that do not say what it chose.
Dataset unlabelled_sweeps(const Machine& machine, std::initializer_list<int> node_counts) {
  Dataset data;
  for (const int nodes : node_counts) {
    const Job job({machine, nodes, 2}, {.stock = true}, {.stock = true});
    for (Bytes size = 256_B; size <= 64_MiB; size = size * 4) {
      const SelectedCall selected = job.select(Collective::allreduce, size);
      data.rows.push_back({.bytes = size,
                           .time = predict(job.topology(), selected.call, selected.choice).time,
                           .ranks = 2 * nodes,
                           .nodes = nodes});
    }
  }
  return data;
}

CalibrationOptions leaving_out(int nodes) {
  return {[nodes](const Measurement& row) { return row.nodes == nodes; }};
}

std::vector<Residual> left_out_of(const Calibration& calibration) {
  std::vector<Residual> unseen = calibration.residuals;
  std::erase_if(unseen, [](const Residual& residual) { return !residual.left_out; });
  return unseen;
}

TEST(Calibrate, ReadsUnlabelledRowsAsTheLibraryChoseAndFindsItsSetup) {
  Machine start = test::mesh_machine(2);
  start.capabilities.arch = "sm_80";
  Machine truth = start;
  truth.stock.network_ll128 = false;
  truth.performance.protocols.ll.network.efficiency = 0.1;
  truth.performance.protocols.simple.network.latency = Time{12};
  const Calibration calibration =
      calibrate(start, unlabelled_sweeps(truth, {2, 4, 16}), leaving_out(16));
  EXPECT_FALSE(calibration.machine.stock.network_ll128);
  EXPECT_LT(summarise(left_out_of(calibration)).p90, 0.15);
}

TEST(Calibrate, KeepsAVersionThatIsKnownAndFindsTheRestOfItsSetup) {
  Machine start = test::mesh_machine(2);
  start.capabilities.arch = "sm_80";
  start.stock.library = "nccl-2.21";
  const std::vector<Observation> none;
  const std::vector<std::string> held{"stock.library"};
  std::set<std::pair<std::string, bool>> tried;
  for (const Variation& vary : variations_of(start, true, none, held).setups) {
    Machine other = start;
    vary(other);
    tried.emplace(other.stock.library, other.stock.amd_cpu);
  }
  EXPECT_THAT(tried, testing::ElementsAre(testing::Pair("nccl-2.21", false),
                                          testing::Pair("nccl-2.21", true)));
}

TEST(Calibrate, FindsWhereAFurtherTierStarts) {
  Machine truth = test::mesh_machine(2);
  truth.performance.far = {4, Time{8}};
  const Calibration calibration =
      calibrate(test::mesh_machine(2), unlabelled_sweeps(truth, {2, 4, 8, 32}), leaving_out(32));
  EXPECT_EQ(calibration.machine.performance.far.nodes, 4);
  EXPECT_LT(summarise(left_out_of(calibration)).p90, 0.1);
  EXPECT_THAT(left_out_of(calibration),
              testing::Each(testing::Property(&Residual::in_range, true)));
}

TEST(Calibrate, AsksForTheNetworkIfOnlyOneNodeWasMeasured) {
  const Advice advice = calibrate(test::mesh_machine(2), ring_sweeps({1})).advice.value();
  EXPECT_EQ(advice.sweep.nodes, 2);
  EXPECT_LT(advice.width_then, advice.width_now / 1.1);
}

TEST(Calibrate, AsksForNoSingleNodeOnceSeveralWereMeasured) {
  const Machine machine = preset("a100x4");
  EXPECT_GT(calibrate(machine, unlabelled_sweeps(machine, {2})).advice.value().sweep.nodes, 1);
}

TEST(Calibrate, SuggestsAPatternThatCanSupplyWhatTheFileLacks) {
  const test::Scratch scratch;
  const std::string log = scratch.write("m.csv", "bytes,time_us,ranks,nodes\n4096,20,8,1\n");
  EXPECT_THAT(
      test::run_lockstep("calibrate --machine mi300x -o " + scratch.path("m.toml") + " " + log).err,
      testing::HasSubstr("--names '{collective}'"));
}

TEST(Calibrate, RowsFromAGraphLeaveTheEagerLaunchAlone) {
  Machine truth = test::mesh_machine(2);
  truth.performance.launch = Time{1};
  CalibrationOptions options{.graph = true};
  for (const Parameter& parameter : parameters()) {
    if (parameter.name != "launch_us") options.held.push_back(parameter.name);
  }
  const Performance fitted =
      calibrate(test::mesh_machine(2), unlabelled_sweeps(truth, {1}), options).machine.performance;
  EXPECT_EQ(fitted.launch, Time{5});
  EXPECT_NEAR(fitted.graph_launch, 0.2, 0.02);
}

TEST(Calibrate, AnAllToAllCountsForLessOnlyBesideOtherCollectives) {
  const std::vector<Measurement> rows{{.collective = Collective::alltoall,
                                       .bytes = 1_MiB,
                                       .time = Time{50},
                                       .ranks = 2,
                                       .nodes = 1},
                                      {.collective = Collective::allreduce,
                                       .bytes = 1_MiB,
                                       .time = Time{50},
                                       .ranks = 2,
                                       .nodes = 1}};
  std::vector<std::string> notes;
  std::vector<Observation> both = Observer(true).observe(test::mesh_machine(2), rows, notes);
  weigh(both, false);
  EXPECT_EQ(both.at(0).weight, both.at(1).weight);
  weigh(both, true);
  EXPECT_EQ(both.at(0).weight, both.at(1).weight / 4);
  weigh(std::span(both).first(1), true);
  EXPECT_EQ(both[0].weight, 1);
}

TEST(Calibrate, FitsTheMedianOfRepeats) {
  Dataset data = ring_sweeps({1});
  for (const double factor : {0.8, 1.2}) {
    for (Measurement row : ring_sweeps({1}).rows) {
      row.time *= factor;
      data.rows.push_back(row);
    }
  }
  const std::vector<Residual> residuals = calibrate(test::mesh_machine(2), data).residuals;
  ASSERT_EQ(residuals.size(), data.rows.size() / 3);
  for (std::size_t i = 0; i < residuals.size(); ++i)
    EXPECT_EQ(residuals[i].row.time, data.rows[i].time);
}

TEST(Calibrate, LeavesOutBroadcastsThatLatencyBounds) {
  Dataset data = ring_sweeps({1});
  for (Measurement& row : data.rows) {
    row.collective = Collective::broadcast;
    row.origin = Origin::measured;
  }
  const Calibration calibration = calibrate(test::mesh_machine(2), data);
  EXPECT_THAT(calibration.notes, testing::Contains(testing::HasSubstr("hides their latency")));
  EXPECT_GT(calibration.machine.calibrated.value().min_bytes, 1_MiB);
}

TEST(Calibrate, LeavesOutWrongRowsAndStallsAndSaysSo) {
  Dataset data = ring_sweeps({1, 2});
  data.rows[1].wrong = 7;
  data.rows[7].time *= 100;
  const Calibration calibration = calibrate(test::mesh_machine(2), data);
  EXPECT_THAT(calibration.notes, testing::ElementsAre(testing::HasSubstr("wrong values"),
                                                      testing::HasSubstr("stall")));
  EXPECT_EQ(calibration.residuals.size(), data.rows.size() - 2);
  EXPECT_LT(summarise(calibration.residuals).worst, 0.05);
}

TEST(Calibrate, TakesLinkRatesFromTimedCopies) {
  const auto copy = [](TransferEnd from, TransferEnd to, Load load, double gb_per_s) {
    return TimedTransfer{.from = from,
                         .to = to,
                         .executor = from.part == Part::nic ? Executor::nic : Executor::gpu,
                         .load = load,
                         .bytes = 1_GiB,
                         .time = 1_GiB / Rate::gb_per_s(gb_per_s)};
  };
  const TransferEnd gpu0{0, Part::gpu, 0};
  const TransferEnd gpu1{0, Part::gpu, 1};
  const Dataset data{.transfers = {copy(gpu0, gpu1, Load::alone, 40),
                                   copy(gpu0, gpu1, Load::both_ways, 36),
                                   copy(gpu0, gpu0, Load::alone, 900),
                                   copy(gpu0, {0, Part::cpu, 0}, Load::alone, 30),
                                   copy({0, Part::nic, 1}, {1, Part::nic, 1}, Load::alone, 20)}};
  const Machine machine = calibrate(test::mesh_machine(2), data).machine;
  EXPECT_NEAR(machine.performance.gpu_link_rate.gb_per_s(), 40, 1e-6);
  EXPECT_NEAR(machine.performance.gpu_link_duplex, 0.9, 1e-6);
  EXPECT_NEAR(machine.performance.pcie_rate.gb_per_s(), 30, 1e-6);
  EXPECT_NEAR(machine.nics[0].rate.gb_per_s(), 50, 1e-6);
  EXPECT_NEAR(machine.nics[1].rate.gb_per_s(), 20, 1e-6);
}

// The starting figures are the round ones of the mesh, since the preset was fitted to these rows.
TEST(Calibrate, PredictsMeasuredReduceScattersFromAllReduces) {
  Dataset data = load_dataset(
      std::vector<std::string>{test::source_path("datasets/measurements/mi355x-dn26-1node.csv"),
                               test::source_path("datasets/measurements/mi355x-dn26-2nodes.csv")});
  std::erase_if(data.rows, [](const Measurement& row) {
    return row.protocol != Protocol::simple || row.algorithm != Algorithm::ring;
  });
  Machine start = preset("mi355x");
  start.performance.launch = test::mesh_machine(1).performance.launch;
  start.performance.protocols = test::mesh_machine(1).performance.protocols;
  std::vector<Residual> unseen = calibrate(start, data, {[](const Measurement& row) {
                                             return row.collective == Collective::reducescatter;
                                           }})
                                     .residuals;
  std::erase_if(unseen, [](const Residual& residual) { return !residual.left_out; });
  ASSERT_GT(unseen.size(), 30);
  EXPECT_LT(summarise(unseen).median, 0.1);
  EXPECT_LT(summarise(unseen).p90, 0.35);
}

class CalibrateCommand : public testing::Test {
 protected:
  test::Outcome run(std::string_view rows, std::string_view flags = "") const {
    return test::run_lockstep(fmt::format(
        "calibrate {} --machine mi300x -o {} {}",
        scratch.write("<b>rows.csv",
                      fmt::format("collective,bytes,time_us,ranks,nodes,algo,proto\n{}", rows))
                .insert(0, "'") +
            "'",
        output, flags));
  }

  static constexpr std::string_view kRows =
      "allreduce,1024,60,8,1,ring,simple\nallreduce,1073741824,7000,8,1,ring,simple\nallreduce,"
      "1024,200,16,2,ring,simple\n";
  test::Scratch scratch;
  std::string output = scratch.path("site.toml");
};

TEST_F(CalibrateCommand, WritesAMachineAndAnAccountOfIt) {
  const test::Outcome outcome =
      run(kRows, "--leave-out-nodes 2 --hold launch_us --report " + scratch.path("fit.html"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  for (const char* part :
       {"ring/simple", "undetermined", "calibrated range: 1 KiB to 1 GiB, 8 ranks",
        "fitted: 2 points", "left out: 1 point", "rccl-2.2", "80% range", "measure next"}) {
    EXPECT_THAT(outcome.out, testing::HasSubstr(part));
  }
  const Topology job(load_machine(output), 1, 8);
  EXPECT_EQ(job.machine().performance.launch, preset("mi300x").performance.launch);
  const Call call = benchmark_call(Collective::allreduce, 1_GiB, DataType::float32, 8, Rank{0});
  EXPECT_NEAR(predict(job, call, {Algorithm::ring, Protocol::simple}).time.count(), 7000, 200);
  const std::string page = read_file(scratch.path("fit.html"), 1_MiB);
  EXPECT_THAT(page, testing::HasSubstr("<svg"));
  EXPECT_THAT(page, testing::HasSubstr("&lt;b&gt;rows.csv"));
}

TEST_F(CalibrateCommand, RefusesBadInputAndWritesNothing) {
  const std::tuple<std::string_view, const char*, const char*> cases[] = {
      {"allreduce,1024,soon,8,1,ring,simple\n", "", "rows.csv:2"},
      {"allreduce,1024,5,1,1,ring,simple\n", "", "one rank sends nothing"},
      {"alltoall,1024,50,8,1,tree,simple\n", "", "tree has no alltoall"},
      {kRows, "--hold speed", "cannot hold 'speed'"},
      {kRows, "--leave-out-nodes 1,2", "no row is left to fit"},
      {kRows, "--leave-out-choice tree/ll", "match no row"}};
  for (const auto& [rows, flags, message] : cases) {
    const test::Outcome outcome = run(rows, flags);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, testing::HasSubstr(message));
    EXPECT_FALSE(std::filesystem::exists(output));
  }
}

}  // namespace
}  // namespace lockstep::tuner
