#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/tokens.hpp"
#include "model/names.hpp"
#include "tests/support/program.hpp"
#include "tests/support/schedules.hpp"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

/// One column of the CSV that a command prints.
std::vector<double> column_from(const std::string& arguments, std::string_view name,
                                const std::string& variables = "") {
  const auto [status, out, err] = test::run_lockstep(arguments + " --format csv", variables);
  EXPECT_EQ(status, 0) << arguments << ": " << err;
  Lines lines(out);
  const Tokens header = split_list(lines.next().value_or(""), ',');
  const auto position = std::ranges::find(header, name) - header.begin();
  std::vector<double> values;
  while (const auto line = lines.next()) {
    values.push_back(number_in<double>(split_list(*line, ',').at(position)).value_or(-1));
  }
  return values;
}

std::string in_repository(std::string_view path) { return test::source_path(path); }

TEST(SimCommand, PredictsAMeasuredMi300xWithinTenPercent) {
  const std::vector<double> errors =
      column_from("sim allreduce --machine mi300x --algo ring -b 64M -e 8G --measured " +
                      in_repository("datasets/measurements/mi300x-rocmblog-graph.csv"),
                  "error_percent");
  EXPECT_THAT(errors,
              AllOf(testing::SizeIs(8), Each(testing::DoubleNear(0, 10)), Each(testing::Ne(-1))));
}

TEST(ReplayCommand, AScheduleTakesTheCallsThatItFits) {
  const test::Scratch folder;
  const std::string schedule = folder.path("pairs.xml");
  const std::string workload = folder.path("step.workload");
  write_file(schedule, test::all_pairs_schedule(8, 1));
  write_file(workload, "lockstep-workload 1\nallreduce 64K\nallgather 64K\nalltoall 64K\n");
  const std::string flags = " --machine mi300x --schedule " + schedule;
  const std::vector<double> times = column_from("replay " + workload + flags, "alone_us");
  EXPECT_EQ(times.at(0), column_from("sim allreduce --bytes 64K" + flags, "time_us").at(0));
  const std::vector<double> usual = column_from("replay --machine mi300x " + workload, "alone_us");
  EXPECT_NE(times.at(0), usual.at(0));
  EXPECT_EQ(times.at(1), usual.at(1));
  EXPECT_THAT(test::run_lockstep("replay --nodes 2 " + workload + flags).err,
              HasSubstr("fits no call"));

  // The variables yield to it where it fits, and hold elsewhere.
  const std::string ring = "NCCL_ALGO=ring NCCL_PROTO=Simple";
  const double by_ring = column_from("replay --machine mi300x " + workload, "alone_us", ring).at(1);
  EXPECT_NE(by_ring, usual.at(1));
  const std::vector<double> both =
      column_from("replay --in-place " + workload + flags, "alone_us", ring);
  EXPECT_EQ(both.at(0), times.at(0));
  EXPECT_EQ(both.at(1), by_ring);

  const std::string step = "step --model llama3-8b --layers 2 --tp 8 --no-seq-parallel";
  EXPECT_NE(column_from(step + flags, "predicted_s"),
            column_from(step + " --machine mi300x", "predicted_s"));
}

TEST(SimCommand, StockPredictsRcclWithARange) {
  for (const char* job :
       {"allreduce --machine mi300x -b 1K -e 256K -f 4 --measured {}/mi300x-rocmblog.csv",
        "allreduce --machine mi300x --graph -b 1K -e 16K -f 4 --measured "
        "{}/mi300x-rocmblog-graph.csv",
        "alltoall --machine mi355x --nodes 2 --bytes 16M --measured {}/mi355x-dn26-2nodes.csv"}) {
    const std::string command =
        "sim --stock " + fmt::format(fmt::runtime(job), in_repository("datasets/measurements"));
    const std::vector<double> measured = column_from(command, "measured_us");
    EXPECT_THAT(column_from(command, "error_percent"), Each(testing::DoubleNear(0, 25))) << job;
    EXPECT_THAT(column_from(command, "time_low_us"), testing::Pointwise(testing::Lt(), measured));
    EXPECT_THAT(column_from(command, "time_high_us"), testing::Pointwise(testing::Gt(), measured));
  }
}

TEST(SimCommand, FindsAMeasurementThatWasRoundedToPacks) {
  const test::Scratch scratch;
  const std::string log =
      scratch.write("m.csv", "collective,bytes,time_us,ranks,nodes\nallgather,3840,68.5,24,3\n");
  EXPECT_THAT(column_from("sim allgather --machine mi355x --nodes 3 -b 4K -e 8K --measured " + log,
                          "measured_us"),
              testing::ElementsAre(68.5, -1));
}

/// Its rings on 16 nodes took twice the model's time.
std::string write_corrected_machine(const test::Scratch& scratch) {
  return scratch.write("m.toml", R"(version = 1
preset = "a100x4"
[[accuracy.sweep]]
collective = "allreduce"
algo = "ring"
proto = "ll"
nodes = 16
ranks = 64
bytes = ["1M", "2M", "4M"]
ratios = [2, 2, 2]
)");
}

TEST(SimCommand, AgreesWithExplainOnACorrectedTime) {
  const test::Scratch scratch;
  const std::string call =
      "allreduce --stock --algo ring --proto ll --nodes 16 --bytes 2M --machine " +
      write_corrected_machine(scratch);
  const auto told =
      nlohmann::json::parse(test::run_lockstep("explain " + call + " --format json").out);
  EXPECT_NEAR(told["predicted_us"].get<double>() / column_from("sim " + call, "time_us").at(0), 1,
              0.05);
  EXPECT_LT(told["time_low_us"], told["predicted_us"]);
}

TEST(SimCommand, SaysWhichBroadcastsOverlapAndCorrectsOnlyWhatIsLeftOfThem) {
  const test::Scratch scratch;
  const std::string sweep = "sim broadcast --stock --nodes 16 --bytes 32K --machine ";
  const std::string machine = write_corrected_machine(scratch);
  EXPECT_LT(column_from(sweep + machine, "time_us").at(0),
            2 * column_from(sweep + "a100x4", "time_us").at(0));
  EXPECT_THAT(test::run_lockstep(sweep + machine).out,
              AllOf(HasSubstr("up to 32 KiB, a time is the mean of calls in a row"),
                    HasSubstr("was fitted to no such broadcast")));
}

TEST(SimCommand, WarnsIfAGraphChangesNothing) {
  const std::string sim = "sim allreduce --stock --graph --bytes 4K --machine ";
  EXPECT_THAT(test::run_lockstep(sim + "h100").err, HasSubstr("h100 has no graph_launch_share"));
  EXPECT_EQ(test::run_lockstep(sim + "mi300x").err, "");
}

TEST(SimCommand, OneThreadForManyGpusSetsAFloor) {
  const test::Scratch scratch;
  const std::string sweep =
      "sim allreduce --stock -b 1K -e 1G -f 1048576 --machine " +
      scratch.write("m.toml", "version = 1\npreset = 'a100'\nperformance.enqueue_us = 10");
  const std::vector<double> alone = column_from(sweep, "time_us");
  EXPECT_THAT(column_from(sweep + " --gpus-per-thread 8", "time_us"),
              testing::ElementsAre(80, alone.at(1)));
  EXPECT_THAT(test::run_lockstep(sweep + " --gpus-per-thread 9").err,
              HasSubstr("cannot drive 9 GPUs"));
}

TEST(SimCommand, ResidualsCorrectTheirOwnLibraryAndAreDrawnAsARange) {
  const test::Scratch scratch;
  const std::string machine = scratch.write("m.toml", R"(version = 1
    preset = "mi355x"
    [[accuracy.sweep]]
    collective = "allreduce"
    algo = "ring"
    proto = "ll"
    nodes = 1
    ranks = 8
    bytes = ["2K", "4K", "8K"]
    ratios = [2, 2, 2])");
  const auto slowdown = [&](const char* flags) {
    const std::string command =
        fmt::format("sim allreduce --algo ring --proto ll --bytes 4K {} --machine ", flags);
    return column_from(command + machine, "time_us").at(0) /
           column_from(command + "mi355x", "time_us").at(0);
  };
  EXPECT_NEAR(slowdown("--stock"), 2, 0.05);
  EXPECT_LT(slowdown("--stock --fault late-rank:3:10000"), 1.01);
  EXPECT_EQ(slowdown(""), 1);
  column_from("sim allreduce --stock --machine mi355x -e 4K --report " + scratch.path("r.html"),
              "time_us");
  EXPECT_THAT(read_file(scratch.path("r.html"), 1_MiB), HasSubstr("<polygon class=\"range\""));
}

TEST(SimCommand, AMeasuredLogThatLacksItsNodesHasThoseOfTheJob) {
  for (const char* nodes : {"2", "2,3"}) {
    EXPECT_THAT(
        column_from(
            fmt::format("sim allreduce --machine mi300x --nodes {} --bytes 4K --measured {}", nodes,
                        in_repository("tests/data/samples/rccl-tests.csv")),
            "measured_us"),
        testing::Contains(70.5));
  }
}

TEST(SimCommand, SmallMessagesAreBoundByLatency) {
  const std::string job = "sim allreduce --machine mi300x --ranks-per-node 4 --dtype half --bytes ";
  const double least = column_from(job + "2", "time_us").at(0);
  EXPECT_GT(least, 1);
  for (const char* size : {"1K", "64K"}) {
    EXPECT_THAT(column_from(job + size, "time_us").at(0),
                AllOf(testing::Ge(least), testing::Lt(4 * least)));
  }
  EXPECT_THAT(test::run_lockstep(job + "2").out, HasSubstr("calibrated"));
}

TEST(SimCommand, SaysWhenASizeHoldsNoElement) {
  const std::string job = "sim allreduce --machine mi300x --ranks-per-node 4 --bytes ";
  EXPECT_THAT(test::run_lockstep(job + "2").err, HasSubstr("2 B rounds down to no float elements"));
  EXPECT_EQ(test::run_lockstep(job + "4").err.find("rounds down"), std::string::npos);
}

TEST(SimCommand, SaysWhichPartOfTheMachineAJobUses) {
  const auto [status, out, err] = test::run_lockstep(
      "sim allgather --machine mi300x --nodes 2 --ranks-per-node 2 --algo ring --proto simple "
      "--bytes 4M");
  EXPECT_THAT(out, AllOf(HasSubstr("4 ranks"), HasSubstr("2 nodes"), HasSubstr("gpu_link 6 MiB"),
                         HasSubstr("nic 6 MiB")));
}

TEST(SimCommand, FabricAndPlacementMatter) {
  const test::Scratch scratch;
  const std::string job = "sim sendrecv --nodes 4 --bytes 16M --machine ";
  const std::string thin = scratch.write(
      "thin.toml",
      "version = 1\npreset = 'mi300x'\n[fabric]\nkind = 'fat-tree'\nnodes_per_leaf = 1\n"
      "oversubscription = 8\n");
  const double block = column_from(job + thin, "time_us").at(0);
  const double cyclic = column_from(job + thin + " --placement cyclic", "time_us").at(0);
  EXPECT_GT(cyclic, 3 * block);
  EXPECT_GT(cyclic, 3 * column_from(job + "mi300x --placement cyclic", "time_us").at(0));
  const auto shuffled = [&](int seed) {
    return column_from(fmt::format("{}{} --placement random --seed {}", job, thin, seed),
                       "nic_bytes");
  };
  EXPECT_EQ(shuffled(1), shuffled(1));
  EXPECT_NE(shuffled(1), shuffled(2));
}

TEST(SimCommand, ASweepIsTheSameHoweverItIsShared) {
  const std::string sweep =
      "sim allreduce --machine mi300x,h100 --nodes 1,2 --algo ring --proto simple --channels 2 -b "
      "1K -e 1M -f 32";
  const std::string alone = test::run_lockstep(sweep + " --format csv").out;
  EXPECT_EQ(std::ranges::count(alone, '\n'), 1 + 2 * 2 * 3);
  EXPECT_EQ(test::run_lockstep(sweep + " --format csv --jobs 3").out, alone);

  const test::Scratch scratch;
  const auto [status, out, err] = test::run_shell(
      fmt::format("cd '{}' && NCCL_SOCKET_IFNAME=lo timeout 120 mpirun --allow-run-as-root "
                  "--oversubscribe -n 2 '{}' {} --format csv --jobs 2",
                  scratch.path(""), test::lockstep_program().string(), sweep));
  if (status == 127) GTEST_SKIP() << "mpirun is not installed";
  EXPECT_EQ(status, 0) << err;
  EXPECT_EQ(out, alone);
}

TEST(SimCommand, WritesATraceAndAReport) {
  const test::Scratch scratch;
  const auto [status, out, err] = test::run_lockstep(fmt::format(
      "sim allreduce --machine mi300x --nodes 2 --algo ring --bytes 1M --trace {} --report {}",
      scratch.path("t.json"), scratch.path("r.html")));
  EXPECT_EQ(status, 0) << err;
  EXPECT_THAT(
      read_file(scratch.path("t.json"), 1_GiB),
      AllOf(HasSubstr(R"("ph": "X", "name": "receive and send")"), testing::EndsWith("]}\n")));
  EXPECT_THAT(read_file(scratch.path("r.html"), 1_GiB), HasSubstr("Link utilisation"));
}

TEST(SimCommand, CtrlCLeavesTheFinishedRowsWellFormed) {
  // The first row is quick and the second takes minutes.
  const test::Scratch scratch;
  const auto [status, out, err] =
      test::run_shell(fmt::format("env --default-signal=INT '{0}' sim allreduce --machine mi300x "
                                  "--algo ring --proto simple --exact -b 1K -e 64G -f 67108864 "
                                  "--format json >'{1}' & while [ ! -s '{1}' ] && kill -0 $!; do "
                                  "sleep 0.05; done; kill -INT $!; wait $!; echo $?; cat '{1}'",
                                  test::lockstep_program().string(), scratch.path("rows")));
  EXPECT_THAT(out, AllOf(testing::StartsWith("130\n[\n"), HasSubstr(R"("bytes": 1024)"),
                         testing::EndsWith("}\n]\n")));
  EXPECT_THAT(err, HasSubstr("interrupted"));
}

TEST(SimCommand, AStallExitsWithOne) {
  const auto [status, out, err] = test::run_lockstep(
      "sim allreduce --machine mi300x --nodes 2 --bytes 1M --fault dead-rank:11");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(err, HasSubstr("rank 11 (node 1)"));
}

TEST(SimCommand, BadInputExitsWithTwoAndNamesTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"allreduce --fault slow-nic:0:8:0.5", "NIC 8"},
      {"allreduce --fault slow-nic:0:0:0", "FACTOR must be"},
      {"allreduce --fault slow-nic:0:0", "wrong number of fields"},
      {"allreduce --fault late-rank:8:5", "rank 8"},
      {"allreduce --fault meteor:1", "unknown fault 'meteor'"},
      {"allreduce --placement diagonal", "unknown placement"},
      {"allreduce --nodes 1,2 --trace t.json", "--trace takes one shape"},
      {"allreduce --nodes 128 --algo ring --proto simple --channels 64 --exact",
       "it would take about"},
      {"reducescatter --nodes 1024 --algo direct --proto simple", "it would need about"},
  };
  for (const auto& [arguments, cause] : cases) {
    const auto [status, out, err] =
        test::run_lockstep(fmt::format("sim {} --machine mi300x --bytes 1G", arguments));
    EXPECT_EQ(status, 2) << arguments;
    EXPECT_EQ(out, "") << arguments;
    EXPECT_THAT(err, HasSubstr(cause)) << arguments;
  }
}

TEST(ReplayCommand, RunsEachExample) {
  for (const char* name : {"data-parallel", "fsdp", "tensor-parallel", "expert-parallel"}) {
    const auto [status, out, err] = test::run_lockstep(
        fmt::format("replay {}/{}.workload --machine mi300x --nodes 2 --proto simple",
                    in_repository("datasets/workloads"), name));
    EXPECT_EQ(status, 0) << err;
    EXPECT_THAT(out, AllOf(HasSubstr("# step "), HasSubstr("exposed"), HasSubstr("bottleneck: ")));
  }
}

TEST(ReplayCommand, ACallTakesWhatSimSays) {
  const std::string shape = " --machine mi300x --nodes 2 --ranks-per-node 2";
  EXPECT_EQ(
      column_from("replay " + in_repository("tests/sim/samples/calls.log") + shape, "alone_us")
          .at(0),
      column_from("sim allreduce --bytes 4M" + shape, "time_us").at(0));
}

TEST(ReplayCommand, NonBreakingSpacesAreSpaces) {
  const std::string log = in_repository("tests/sim/samples/calls.log");
  const std::string text = read_file(log, 1_MiB);
  const test::Scratch scratch;
  const std::string pasted =
      scratch.write("pasted.log", fmt::format("{}", fmt::join(split_list(text, ' '), "\u00a0")));
  const std::string replay = "replay --machine mi300x --nodes 2 --ranks-per-node 2 ";
  EXPECT_EQ(column_from(replay + pasted, "exposed_us"), column_from(replay + log, "exposed_us"));
}

TEST(ReplayCommand, ReadsTheRuntimesDump) {
  const test::Scratch scratch;
  const auto [status, out, err] =
      test::run_lockstep("bench allgather --backend cpu --ranks 2 --bytes 64K -n 2",
                         "LOCKSTEP_DUMP_FILE=" + scratch.path("calls"));
  ASSERT_EQ(status, 0) << err;
  const std::string replay = fmt::format(
      "replay {}-*-rank0.workload --machine mi300x --ranks-per-node 2", scratch.path("calls"));
  EXPECT_THAT(column_from(replay, "bytes"), testing::Contains(65536));
}

TEST(ReplayCommand, RefusesAJobOfAnotherSize) {
  const auto [status, out, err] =
      test::run_lockstep("replay " + in_repository("tests/sim/samples/version-1.workload") +
                         " --machine mi300x --nodes 2");
  EXPECT_EQ(status, 2);
  EXPECT_THAT(err, HasSubstr("is for 8 ranks, and the job has 16"));
}

}  // namespace
}  // namespace lockstep
