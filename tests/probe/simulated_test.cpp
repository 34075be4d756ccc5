#include "probe/simulated.hpp"

#include <gmock/gmock.h>

#include "base/files.hpp"
#include "model/machine/machine_file.hpp"
#include "probe/legs.hpp"
#include "probe/results.hpp"
#include "tests/probe/rows.hpp"
#include "tests/support/machines.hpp"
#include "tuner/data/import.hpp"

namespace lockstep::probe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Tamper = std::function<void(Reading&)>;

Results simulated(Preset preset, const Topology& topology, const Disturbance& disturbance = {},
                  const Tamper& tamper = {}, Bytes bytes = 64_MiB) {
  const std::unique_ptr<Backend> backend = open_simulated(site_of(topology), disturbance);
  const Options options = options_for(preset, [](const char*) { return nullptr; });
  Results results{backend->site(), backend->origin()};
  results.series = survey(*backend, sections_of(preset, results.site, options, bytes), {}, 0.15);
  for (Series& series : results.series) {
    if (tamper) std::ranges::for_each(series.readings, tamper);
  }
  results.findings = diagnose(results.series, results.site, 0.15);
  return results;
}

Topology meshes(int nodes, int gpus = 4) { return {test::mesh_machine(gpus), nodes, gpus}; }

std::string culprits(const Results& results) {
  std::vector<std::string> names;
  names.reserve(results.findings.size());
  for (const Finding& finding : results.findings) names.push_back(finding.culprit);
  std::ranges::sort(names);
  return fmt::format("{}", fmt::join(names, "; "));
}

// TransferBench on an MI300X node has 38.4 GB/s to the other socket's memory, and 54.6 to its own.
TEST(SimulatedProbe, BothDirectionsShareTheLinkBetweenSockets) {
  const Cluster cluster(lockstep::preset("mi300x"), 1);
  const Location gpu{0, Storage::device, 0};
  const auto rate_to = [&](int numa) {
    const Location host{0, Storage::pinned, numa};
    const Round both_ways{{{gpu}, {host}, Engine::kernel, 0, 0, 0, false, 4, 0, 1_GiB},
                          {{host}, {gpu}, Engine::cpu, 0, numa, 0, false, 4, 0, 1_GiB}};
    return (1_GiB / expected_times(both_ways, cluster).front()).gb_per_s();
  };
  EXPECT_NEAR(rate_to(0), 54.6, 1.5);
  EXPECT_NEAR(rate_to(1), 38.4, 1.5);
}

TEST(SimulatedProbe, NamesThePlantedFaultAndNotItsPartners) {
  struct Case {
    Preset preset;
    int nodes;
    std::vector<std::string> faults;
    const char* culprit;
  };
  const Case cases[] = {
      {Preset::nicp2p, 2, {"slow-nic:1:3:0.25"}, "node 1 NIC 3 (nic3)"},
      {Preset::nicp2p, 1, {"slow-nic:0:1:0.7"}, "node 0 NIC 1 (nic1)"},
      {Preset::nicp2p,
       2,
       {"dead-nic:0:0", "slow-nic:1:2:0.5"},
       "node 0 NIC 0 (nic0); node 1 NIC 2 (nic2)"},
      {Preset::nicp2p,
       2,
       {"slow-nic:1:0:0.5", "slow-nic:1:1:0.5", "slow-nic:1:2:0.5"},
       "node 1 NIC 0 (nic0); node 1 NIC 1 (nic1); node 1 NIC 2 (nic2)"},
      {Preset::nicp2p, 2, {"slow-node:1:0.5"}, "node 1"},
      {Preset::nicp2p, 3, {"slow-node:0:0.5", "slow-node:2:0.3"}, "node 0; node 2"},
      {Preset::nicrings, 4, {"slow-nic:2:1:0.5"}, "node 2 NIC 1 (nic1)"},
      {Preset::nicrings, 2, {"slow-nic:1:1:0.5"}, "node 0 NIC 1 (nic1) or node 1 NIC 1 (nic1)"},
      {Preset::nicrings, 4, {"slow-node:3:0.5"}, "node 3"},
      {Preset::a2a, 1, {"slow-link:0:3:1:0.5"}, "node 0 link between GPU 1 and GPU 3"},
      {Preset::a2a, 2, {"slow-node:0:0.5"}, "node 0"},
      {Preset::a2a, 1, {"slow-node:0:0.5"}, "node 0"},
      {Preset::a2a,
       1,
       {"slow-link:0:2:0:0.5", "slow-link:0:2:1:0.5", "dead-link:0:2:3"},
       "node 0 GPU 2"},
      {Preset::p2p, 2, {"slow-link:1:0:2:0.6"}, "node 1 link between GPU 0 and GPU 2"},
      {Preset::p2p, 2, {"slow-node:1:0.4"}, "node 1"},
      {Preset::p2p, 2, {"slow-node:1:0.75"}, "node 1"},
      {Preset::healthcheck, 2, {"slow-node:1:0.75"}, "node 1"},
      {Preset::healthcheck, 3, {"slow-node:1:0.5"}, "node 1"}};
  for (const auto& [preset, nodes, faults, culprit] : cases) {
    for (const double noise : {0.0, 0.02}) {
      EXPECT_EQ(culprits(simulated(preset, meshes(nodes), {faults, noise})), culprit)
          << name_of(preset) << ' ' << faults.front() << ' ' << noise;
    }
  }
}

TEST(SimulatedProbe, BlamesTheSlowLinkOfPairsThatTakeTwoHops) {
  const Machine machine = preset("mi250x");
  const auto [from, to, width] = machine.links.front();
  EXPECT_EQ(culprits(simulated(Preset::p2p, {machine, 1, 8},
                               {{fmt::format("slow-link:0:{}:{}:0.1", from, to)}})),
            fmt::format("node 0 link between GPU {} and GPU {}", from, to));
}

TEST(SimulatedProbe, TellsDirectionsPathsAndWrongDataApart) {
  const auto with = [](const std::function<bool(tuner::TransferEnd, tuner::TransferEnd)>& struck) {
    return culprits(simulated(Preset::nicp2p, meshes(3), {.noise = 0.02}, [&](Reading& reading) {
      if (struck(reading.transfer.from(), reading.transfer.to())) reading.outcome.time *= 2;
    }));
  };
  EXPECT_EQ(with([](auto, auto to) { return to.node == 2 && to.index == 1; }),
            "node 2 NIC 1 (nic1) when receiving");
  EXPECT_EQ(with([](auto from, auto to) { return from.node == 2 && to.node == 0; }),
            "the network from node 2 to node 0");
  EXPECT_EQ(with([](auto from, auto to) {
              return endpoint_name(from) == "nic1" && endpoint_name(to) == "node1.nic2";
            }),
            "the path from nic1 to node1.nic2");
  EXPECT_EQ(with([](auto, auto) { return true; }), "every node");
  const Results garbled = simulated(Preset::nicp2p, meshes(2), {}, [](Reading& reading) {
    reading.outcome.wrong = endpoint_name(reading.transfer.from()) == "nic2" ? 5 : 0;
  });
  EXPECT_THAT(garbled.verdict(),
              ElementsAre(HasSubstr("NIC 2 (nic2) when sending delivers wrong data")));
}

TEST(SimulatedProbe, TheOtherSocketIsSlowerOnAHealthyNodeToo) {
  const auto cross_sockets_slowly = [](Reading& reading) {
    const auto socket = [](tuner::TransferEnd end) {
      return end.index / (end.part == tuner::Part::gpu ? 4 : 1);
    };
    const tuner::TransferEnd to = reading.transfer.to();
    if (to.part == tuner::Part::cpu && socket(reading.transfer.from()) != socket(to))
      reading.outcome.time *= 1.45;
  };
  EXPECT_THAT(culprits(simulated(Preset::p2p, {preset("mi300x"), 1, 8}, {}, cross_sockets_slowly)),
              IsEmpty());
}

TEST(SimulatedProbe, NoiseRaisesNoAlarm) {
  for (const Preset preset : {Preset::nicp2p, Preset::nicrings, Preset::a2a, Preset::p2p}) {
    for (std::uint64_t seed = 1; seed <= 8; ++seed) {
      const double noise = seed % 2 == 0 ? 0.02 : 0.05;
      EXPECT_THAT(culprits(simulated(preset, meshes(3), {{}, noise, seed})), IsEmpty())
          << name_of(preset) << seed;
    }
  }
}

TEST(SimulatedProbe, Mi300xAgreesWithTransferBench) {
  const Topology node(preset("mi300x"), 1, 8);
  std::map<std::pair<tuner::TransferEnd, tuner::TransferEnd>, Rate> ours;
  for (const Results results = simulated(Preset::a2a, node);
       const Reading& reading : results.series[0].readings) {
    ours[{reading.transfer.from(), reading.transfer.to()}] = reading.rate();
  }
  const std::array path{
      test::source_path("datasets/measurements/mi300x-rocmblog-links.csv").string()};
  const tuner::Dataset published = tuner::load_dataset(path);
  ASSERT_EQ(published.transfers.size(), 56);
  for (const tuner::TimedTransfer& theirs : published.transfers) {
    EXPECT_NEAR(ours.at({theirs.from, theirs.to}).gb_per_s() / theirs.rate().gb_per_s(), 1, 0.05);
  }

  // The means of TransferBench's p2p in ROCm/system-acceptance-docs, at 64 MiB. Its own means
  // for both ways at once pool the two directions, so those here are from its rows.
  const std::map<std::string, double> means[] = {
      {{"gpu to gpu", 48.44},
       {"gpu to cpu", 55.24},
       {"cpu to gpu", 41.98},
       {"gpu to itself", 1687.4}},
      {{"gpu to gpu", 46.24}, {"cpu to gpu", 41.19}, {"gpu to cpu", 46.5}}};
  const Results p2p = simulated(Preset::p2p, node);
  for (const int series : {0, 1}) {
    const std::vector<Summary> summaries = summaries_of(p2p.series[series]);
    for (const auto& [what, mean] : means[series]) {
      const auto found = std::ranges::find(summaries, what, &Summary::what);
      ASSERT_NE(found, summaries.end()) << what;
      EXPECT_NEAR(found->mean / mean, 1, 0.05) << what;
    }
  }
}

test::Outcome probe_mi300x(const std::string& arguments) {
  return test::run_lockstep("probe --backend sim --machine mi300x " + arguments);
}

TEST(ProbeCommand, PrintsTheContractsColumnsWhichImportReadsBack) {
  const test::Outcome run =
      probe_mi300x("nicp2p --layout 3,2 --parallel --fault slow-nic:1:1:0.25 --format csv");
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, testing::StartsWith("src_node,src_nic,dst_node,dst_nic,gb_per_s,"));
  EXPECT_THAT(run.err, AllOf(HasSubstr("25 of 25 transfers"), HasSubstr("culprit: node 1 NIC 1 "),
                             HasSubstr("--fault slow-nic:1:1:0.25")));
  const std::vector<test::ProbeRow> rows = test::probe_rows(run.out);
  const tuner::Dataset data = tuner::parse_dataset(run.out, "f");
  ASSERT_EQ(rows.size(), 25);
  ASSERT_EQ(data.transfers.size(), 25);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const bool slow = rows[i].at("src") == "node1.nic1" || rows[i].at("dst") == "node1.nic1";
    EXPECT_NEAR(std::stod(rows[i].at("gb_per_s")), slow ? 12.5 : 50, 0.5);
    EXPECT_NEAR(data.transfers[i].rate().gb_per_s(), slow ? 12.5 : 50, 0.5);
    EXPECT_EQ(rows[i].at("status"), slow ? "slow" : "ok");
  }
}

TEST(ProbeCommand, ShowsAMatrixFewerThanTenPairsAndAHeatMap) {
  const test::Scratch scratch;
  const test::Outcome run = probe_mi300x("nicp2p --layout 2,1 --fault dead-nic:0:1 --report " +
                                         scratch.path("page.html"));
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, AllOf(HasSubstr("FAILED"), HasSubstr("The 4 fastest pairs"),
                             HasSubstr("The 4 slowest pairs"), HasSubstr("--fault dead-nic:0:1")));
  EXPECT_THAT(read_file(scratch.path("page.html"), 1_MiB),
              AllOf(HasSubstr("<rect"), HasSubstr("culprit: node 0 NIC 1")));
}

TEST(ProbeCommand, ExitStatus) {
  const std::tuple<const char*, int, const char*> cases[] = {
      {"healthcheck", 0, "PASS  All pairs of GPUs"},
      {"healthcheck --fault slow-link:0:2:5:0.8", 1,
       "FAIL  All pairs of GPUs copy at once, 64 MiB each: G2->G2->G5"},
      {"a2a --fault slow-link:0:2:5:0.5", 0, "link between GPU 2 and GPU 5"},
      {"a2a --fault slow-link:0:2:5:0.5 --strict", 1, "link between GPU 2 and GPU 5"},
      {"a2a 0 --gpus 4 --fault slow-link:0:0:1:0.4", 0, "GPU 0 and GPU 1 runs at 40%"},
      {"a2asweep --lanes 1,8 --gpus 2", 0, "8 blocks of 256 threads"},
      {"cmdline 1M '-1 (G0 G0 G1 4 0)'", 0, "1048576"},
      {"a2a 6", 2, "multiple of 4"},
      {"a2a --gpus 1", 2, "nothing to measure"},
      {"nicp2p --nodes 129", 2, "over the limit"},
      {"nicp2p --fault slow-nic:1:0:0.5", 2, "names node 1"},
      {"nicp2p --fault dead-rank:0", 2, "no ranks"},
      {"nothing", 2, "neither a file nor a preset"}};
  for (const auto& [arguments, status, text] : cases) {
    const test::Outcome run = probe_mi300x(arguments);
    EXPECT_EQ(run.status, status) << arguments;
    EXPECT_THAT(status == 2 ? run.err : run.out, HasSubstr(text));
  }
}

TEST(ProbeVerdict, AMissedFloorIsNeverCalledHealthy) {
  Machine machine = test::mesh_machine(4);
  machine.floors = {.nic = machine.nics[0].rate * 0.9};
  const Results weak =
      simulated(Preset::healthcheck, {machine, 4, 4}, {{"slow-nic:2:1:0.88"}, 0.01});
  EXPECT_TRUE(weak.failed());
  EXPECT_EQ(culprits(weak), "node 2 NIC 1 (nic1)");

  int failures = 0;
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    const Results noisy = simulated(Preset::healthcheck, {machine, 4, 4}, {{}, 0.04, seed});
    failures += noisy.failed() ? 1 : 0;
    if (!noisy.failed()) continue;
    EXPECT_NE(noisy.headline(), "healthy");
    EXPECT_THAT(noisy.verdict(), testing::Each(Not(HasSubstr("healthy"))));
  }
  EXPECT_GT(failures, 0);
}

TEST(ProbeVerdict, SaysWhenTheFabricIsTheLimit) {
  const test::Scratch scratch;
  const std::string tree = scratch.write("tree.toml",
                                         "version = 1\npreset = 'mi300x'\n[fabric]\nkind = "
                                         "'fat-tree'\nnodes_per_leaf = 1\noversubscription = 8\n");
  const std::string command = "probe nicp2p --backend sim --nodes 2 --machine " + tree;
  EXPECT_THAT(test::run_lockstep(command + " --parallel").out,
              AllOf(HasSubstr("to as little as 6.25 GB/s"), HasSubstr("oversubscribed 8 to 1"),
                    Not(HasSubstr("healthy"))));
  EXPECT_THAT(test::run_lockstep(command).out, testing::StartsWith("# verdict: healthy\n"));
}

TEST(ProbeVerdict, BlamesAFabricThatTheMachineFileDoesNotKnow) {
  const auto between_leaves = [](Reading& reading) {
    if (reading.transfer.from().node / 2 != reading.transfer.to().node / 2)
      reading.outcome.time *= 4;
  };
  EXPECT_EQ(culprits(simulated(Preset::nicp2p, meshes(8, 2), {.noise = 0.02}, between_leaves)),
            "the fabric between the nodes");
}

TEST(ProbeCommand, ALongTableIsSummarisedOnATerminal) {
  const std::string command = fmt::format(
      "{} probe nicp2p --parallel --backend sim --machine mi300x --nodes 9 --fault "
      "slow-nic:7:5:0.5",
      test::lockstep_program().string());
  const auto on_terminal = [&](const char* flag) {
    return test::run_shell(
               fmt::format("script -qec '{} {} 2>/dev/null' /dev/null </dev/null", command, flag))
        .out;
  };
  const std::string summary = on_terminal("");
  EXPECT_THAT(summary, testing::StartsWith("# verdict: 1 culprit, node 7 NIC 5 (nic5)"));
  EXPECT_LT(std::ranges::count(summary, '\n'), 30);
  EXPECT_GT(std::ranges::count(on_terminal("--all"), '\n'), 72 * 72);
  EXPECT_GT(std::ranges::count(test::run_shell(command).out, '\n'), 72 * 72);
}

TEST(ProbeCommand, NoSubExecutorsAsksForTheBestCount) {
  const std::vector<test::ProbeRow> rows =
      test::probe_rows(probe_mi300x("cmdline 64M '2 0 (G2 G2 G5) (G0 D0.* G1)' --format csv").out);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_NEAR(std::stod(rows[0].at("gb_per_s")), 48, 0.5);
  EXPECT_EQ(rows[0].at("lanes"), "2");  // of 26 GB/s each
}

TEST(Survey, NegativeIterationsAreSeconds) {
  struct Counting : Backend {
    Site nodes = site_of(meshes(1));
    int iterations = 0;
    const Site& site() const override { return nodes; }
    tuner::Origin origin() const override { return tuner::Origin::measured; }
    bool leads() const override { return true; }
    std::vector<Outcome> run(const Round& round, Repetitions repetitions) override {
      iterations = repetitions.iterations;
      return {round.size(), {Time{1000}}};
    }
  } backend;
  const Options options = options_for(
      Preset::a2a, [](std::string_view name) { return name == "NUM_ITERATIONS" ? "-2" : nullptr; });
  survey(backend, sections_of(Preset::a2a, backend.nodes, options, 1_MiB), options.repetitions,
         0.15);
  EXPECT_EQ(backend.iterations, 2000);
}

}  // namespace
}  // namespace lockstep::probe
