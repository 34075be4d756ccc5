#include <gmock/gmock.h>
#include <netinet/in.h>
#include <unistd.h>

#include <set>

#include "model/algorithms/planner.hpp"
#include "tests/support/program.hpp"
#include "tuner/data/import.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Rows = std::vector<tuner::Measurement>;

constexpr std::string_view kOnLoopback = "NCCL_SOCKET_IFNAME==lo LOCKSTEP_TIMEOUT_MS=120000 ";

std::string bench_command(const std::string& arguments) {
  return fmt::format("'{}' bench {} -n 1 -w 0 --format csv", lockstep_program().string(),
                     arguments);
}

Outcome run_bench(const std::string& arguments, const std::string& prefix = "") {
  return run_shell(std::string(kOnLoopback) + prefix + " " + bench_command(arguments));
}

Rows right_rows(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  Rows rows = tuner::parse_dataset(outcome.out, "bench.csv").rows;
  for (const tuner::Measurement& row : rows) {
    EXPECT_EQ(row.wrong, 0U) << tuner::choice_name(row);
    EXPECT_GT(row.time, Time{0});
  }
  return rows;
}

std::set<std::string> choices_in(const Rows& rows) {
  std::set<std::string> names;
  for (const tuner::Measurement& row : rows) names.insert(tuner::choice_name(row));
  return names;
}

TEST(Bench, GivesARowForEachSizeOfEachCollective) {
  for (const Collective collective : every<Collective>()) {
    const Rows rows = right_rows(
        run_bench(fmt::format("{} --backend cpu --ranks 3 -b 72 -e 1M -f 4096", collective)));
    ASSERT_EQ(rows.size(), 2U) << name_of(collective);
    EXPECT_EQ(rows[1].collective, collective);
    EXPECT_EQ(rows[1].bytes, 288_KiB) << name_of(collective);
    EXPECT_EQ(rows[1].ranks, 3);
  }
}

TEST(Bench, AllChoicesSweepsAlgorithmsProtocolsAndChannels) {
  const Rows rows = right_rows(run_bench(
      "allreduce --backend cpu --ranks 2 --bytes 64K --all-choices --algo ring,tree,direct"));
  EXPECT_THAT(choices_in(rows),
              testing::IsSupersetOf({"ring/ll", "ring/ll128", "ring/simple", "tree/ll",
                                     "oneshot/ll128", "twoshot/simple"}));
  EXPECT_THAT(rows, testing::Contains(testing::Field(&tuner::Measurement::channels, 4)));
}

TEST(Bench, RunsInPlaceInWindowsAndInGraphs) {
  for (const char* flags : {"--in-place --dtype bfloat16 --op avg", "--registered", "--graph"}) {
    EXPECT_EQ(right_rows(run_bench(fmt::format(
                             "reducescatter --backend cpu --ranks 3 --bytes 300K {}", flags)))
                  .size(),
              1U);
  }
}

TEST(Bench, RanksAreNotHeldToTheSoftLimitOnOpenFiles) {
  const std::string job = bench_command("alltoall --backend cpu --ranks 6 --bytes 1K");
  EXPECT_EQ(right_rows(run_shell(fmt::format("ulimit -Sn 64; {}{}", kOnLoopback, job))).size(), 1U);
}

TEST(Bench, RunsOnGpusThroughTheHipDouble) {
  for (const char* flags : {"", "--graph --registered"}) {
    const Rows rows =
        right_rows(run_bench(fmt::format("allreduce --backend gpu --ranks 2 --bytes 16K {}", flags),
                             "LD_LIBRARY_PATH=" HIP_DOUBLE_FOLDER));
    ASSERT_EQ(rows.size(), 1U);
    EXPECT_NE(rows[0].gpu, "CPU");
  }
}

TEST(Bench, MeasuresAnotherLibraryUnderItsStockChoices) {
  const Rows rows =
      right_rows(run_bench("allreduce --backend cpu --bytes 4K --all-choices --proto ll --channels "
                           "1 --library " LOCKSTEP_LIBRARY));
  EXPECT_THAT(choices_in(rows),
              testing::AllOf(testing::IsSupersetOf({"ring/ll", "tree/ll"}), testing::SizeIs(3)));
}

TEST(Bench, FindsOneWrongElementOnEachRankButTheFirst) {
  const auto [status, out, err] =
      run_bench("allreduce --backend cpu --ranks 3 --bytes 1M --library " FAULTY_LIBRARY);
  EXPECT_EQ(status, 1);
  EXPECT_THAT(out, testing::EndsWith(",2\n"));
  EXPECT_THAT(err, HasSubstr("2 wrong values"));
}

TEST(Bench, BadInputExitsWithTwoAndNamesTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"allreduce --backend tpu", "unknown backend 'tpu'"},
      {"allreduce --backend cpu --ranks 0", "--ranks"},
      {"allreduce --backend cpu --ranks 5000", "mpirun"},
      {"allreduce --backend cpu --bytes 900G", "memory"},
      {"alltoall --backend cpu --in-place", "in place"},
      {"gather --backend cpu --algo tree", "tree"},
      {"broadcast --backend cpu --ranks 2 --root 2", "root"},
      {"allreduce --backend cpu --library /no/librccl.so", "/no/librccl.so"},
      {"allreduce --backend cpu --library libm.so.6", "has no nccl"}};
  for (const auto& [arguments, cause] : cases) {
    const auto [status, out, err] = run_bench(arguments);
    EXPECT_EQ(status, 2) << arguments;
    EXPECT_EQ(out, "") << arguments;
    EXPECT_THAT(err, HasSubstr(cause)) << arguments;
  }
}

constexpr const char* kLaunchedJob = "allgather --backend cpu --bytes 96K";

/// Only rank 0 may print, and nothing may be left in the folder.
void expect_one_job_of_three(const std::string& launch) {
  const Scratch folder;
  const Rows rows = right_rows(
      run_shell(fmt::format("cd '{}' && export {} && {}", folder.path(""), kOnLoopback, launch)));
  EXPECT_THAT(rows, ElementsAre(testing::Field(&tuner::Measurement::ranks, 3)));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path("")));
}

/// Starts three processes with the variables that a launcher would give them.
std::string three_ranks_with(const std::string& variables) {
  return fmt::format("printf '2\\n1\\n0\\n' | xargs -P 3 -I @ env {} {}", variables,
                     bench_command(kLaunchedJob));
}

int free_port() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size);
  close(probe);
  return ntohs(address.sin_port);
}

TEST(Launchers, OpenMpi) {
  if (run_shell("command -v mpirun.openmpi").status != 0) GTEST_SKIP() << "needs Open MPI";
  expect_one_job_of_three(
      "mpirun.openmpi -n 3 --allow-run-as-root --oversubscribe --bind-to none "
      "--mca oob_tcp_if_include lo " +
      bench_command(kLaunchedJob));
}

TEST(Launchers, SlurmsVariables) {
  expect_one_job_of_three(
      three_ranks_with("SLURM_PROCID=@ SLURM_LOCALID=@ SLURM_STEP_NUM_TASKS=3 SLURM_JOB_ID=7"));
}

TEST(Launchers, TorchrunsVariables) {
  expect_one_job_of_three(three_ranks_with(fmt::format(
      "RANK=@ LOCAL_RANK=@ WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT={}", free_port() - 1)));
}

}  // namespace
}  // namespace lockstep::test
