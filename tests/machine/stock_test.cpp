#include <gmock/gmock.h>

#include "model/cost/overlap.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/program.hpp"
#include "tuner/select/job.hpp"
#include "tuner/stock/library.hpp"

namespace lockstep::tuner {
namespace {

Job stock_job(const Machine& machine, int nodes, int each, JobOptions options = {},
              Settings settings = {}) {
  options.stock = true;
  return {{machine, nodes, each}, options.applied_to(std::move(settings)), options};
}

/// "ring/ll x4"
std::string chosen(const Job& job, Bytes size, Collective collective = Collective::allreduce) {
  const Choice choice = job.choice(collective, size);
  return fmt::format("{} x{}", describe(choice), choice.channels);
}

// The channels are those of RCCL's debug log on these nodes.
TEST(Stock, ChoosesAsRcclDidOnOneMi355xNode) {
  const Job job = stock_job(preset("mi355x"), 1, 8);
  EXPECT_EQ(chosen(job, 16_KiB), "ring/ll x1");
  EXPECT_EQ(chosen(job, 32_KiB), "ring/ll x2");
  EXPECT_EQ(chosen(job, 256_KiB), "ring/ll x16");
  EXPECT_THAT(chosen(job, 512_KiB), testing::StartsWith("ring/simple"));
  EXPECT_THAT(chosen(job, 8_MiB, Collective::allgather), testing::StartsWith("direct/simple"));
  EXPECT_THAT(chosen(job, 16_MiB, Collective::allgather), testing::StartsWith("ring/simple"));
}

// At these sizes the default's time in datasets/measurements is that of one forced choice.
TEST(Stock, ChoosesAsRcclDidOnTwoMi355xNodes) {
  const Job job = stock_job(preset("mi355x"), 2, 8);
  EXPECT_EQ(chosen(job, 256_KiB), "tree/ll x64");
  EXPECT_EQ(chosen(job, 512_KiB), "tree/ll128 x64");
  EXPECT_EQ(chosen(job, 32_MiB), "tree/ll128 x64");
  EXPECT_EQ(chosen(job, 64_MiB), "ring/ll128 x64");
  EXPECT_EQ(chosen(job, 128_MiB), "ring/simple x64");
  EXPECT_EQ(chosen(job, 2_MiB, Collective::reducescatter), "ring/ll128 x32");
  EXPECT_EQ(chosen(job, 16_MiB, Collective::alltoall), "direct/simple x4");
  // The thresholds of a broadcast are for each rank. Its measured time doubles between these sizes.
  EXPECT_EQ(chosen(job, 32_KiB, Collective::broadcast), "ring/ll x1");
  EXPECT_THAT(chosen(job, 64_KiB, Collective::broadcast), testing::StartsWith("ring/ll128"));
}

TEST(Stock, OnlyRcclHalvesTheChunksOfABroadcast) {
  const auto slice_on = [](const char* name, Bytes size) {
    const Job job = stock_job(preset(name), 1, 8, {"ring", "simple", 1});
    return job.plan(Collective::broadcast, size, Rank{0}).loops.front().slice;
  };
  EXPECT_EQ(slice_on("mi355x", 256_KiB), 32_KiB);
  EXPECT_EQ(slice_on("mi355x", 2_MiB), 128_KiB);
  EXPECT_EQ(slice_on("mi355x", 32_MiB), 512_KiB);
  EXPECT_EQ(slice_on("a100", 2_MiB), 512_KiB);
}

// A launch takes 5 us and a step 0.5.
TEST(Stock, BroadcastsInARowHideTheirLatencyIfTheyFollowOneRing) {
  const Topology job(test::mesh_machine(4), 4, 4);
  const auto alone_and_in_a_row = [&](Collective collective, int channels, Time fault = {}) {
    const Call call = benchmark_call(collective, 8_KiB, DataType::uint8, job.ranks(), Rank{0});
    const Choice choice{Algorithm::ring, Protocol::simple, channels};
    const Time alone = predict(job, call, choice).time + fault;
    return std::pair(alone.count(), time_in_a_row(job, call, choice, alone).count());
  };
  const auto [alone, in_a_row] = alone_and_in_a_row(Collective::broadcast, 1);
  EXPECT_GT(alone, 40);
  EXPECT_NEAR(in_a_row, 5 + 0.5 + 0.33 + 1, 0.3);
  EXPECT_NEAR(alone_and_in_a_row(Collective::broadcast, 1, Time{100}).second, in_a_row + 100, 1e-6);
  for (const auto& [one, many] :
       {alone_and_in_a_row(Collective::broadcast, 2), alone_and_in_a_row(Collective::allreduce, 1)})
    EXPECT_EQ(one, many);
}

TEST(Stock, SendsThroughOnlyTheNicsThatTheLibraryUses) {
  Machine machine = preset("a100");
  machine.performance = test::mesh_machine(1).performance;
  machine.performance.gpu_link_rate = Rate::gb_per_s(300);
  machine.stock.nics = 2;
  // On 8 nodes both algorithms send about twice the message from each node.
  for (const char* algorithm : {"ring", "tree"}) {
    const Job job = stock_job(machine, 8, 8, {algorithm, "simple"});
    const Time time = job.explain(Collective::allreduce, 4_GiB).cost.time;
    EXPECT_NEAR((8_GiB / time).gb_per_s(), 2 * 25, 5) << algorithm;
  }
}

TEST(Stock, TakesNvlsOnlyOnASwitchThatReducesAndOnlyWhereItPays) {
  const Machine h100 = preset("h100");
  EXPECT_EQ(chosen(stock_job(h100, 1, 8), 1_GiB), "nvls/simple x16");
  EXPECT_EQ(chosen(stock_job(h100, 2, 8), 1_GiB), "nvls_tree/simple x16");
  EXPECT_EQ(chosen(stock_job(h100, 1, 4), 1_GiB), "ring/simple x24");
  EXPECT_EQ(chosen(stock_job(h100, 1, 8, {.op = Operator::prod}), 1_GiB), "ring/simple x24");
  EXPECT_EQ(chosen(stock_job(preset("a100"), 1, 8), 1_GiB), "ring/simple x24");
}

TEST(Stock, HasNvlsForAllGatherAndReduceScatterInOneNodeButPrefersARing) {
  for (const Collective collective : {Collective::allgather, Collective::reducescatter}) {
    const Job nvls = stock_job(preset("h100"), 1, 8, {.algorithms = "nvls"});
    EXPECT_EQ(chosen(nvls, 1_GiB, collective), "nvls/simple x16");
    // A GPU's port carries the whole message, its own block included.
    const Machine& machine = nvls.topology().machine();
    EXPECT_GT(nvls.explain(collective, 8_GiB).cost.time, 8_GiB / machine.performance.gpu_link_rate);
    EXPECT_EQ(chosen(stock_job(machine, 1, 8), 1_GiB, collective), "ring/simple x24");
    EXPECT_THROW(stock_job(machine, 2, 8, {.algorithms = "nvls"}).choice(collective, 1_GiB),
                 BadInput);
  }
}

TEST(Stock, SendsKeepTheirProtocolAndTheirFewChannelsWhateverIsForced) {
  const Job job = stock_job(preset("a100x4"), 4, 4, {.protocols = "ll", .channels = 8});
  EXPECT_EQ(chosen(job, 4_KiB, Collective::alltoall), "direct/simple x1");
  EXPECT_EQ(chosen(job, 1_GiB, Collective::alltoall), "direct/simple x2");
  EXPECT_NE(job.explain(Collective::alltoall, 1_GiB).protocol_by, Decider::forced);
}

TEST(Stock, TakesNoMoreChannelsThanItsVersionHas) {
  Machine machine = preset("a100x4");
  EXPECT_EQ(chosen(stock_job(machine, 2, 4, {"ring", "simple", 100}), 1_GiB), "ring/simple x32");
  machine.stock.library = "nccl-2.29";
  EXPECT_EQ(chosen(stock_job(machine, 2, 4, {"ring", "simple", 100}), 1_GiB), "ring/simple x64");
}

TEST(Stock, NvlsCarriesLessOnEachPortThanARing) {
  const auto time_of = [](const char* algorithm) {
    return stock_job(preset("h100"), 1, 8, {.algorithms = algorithm})
        .explain(Collective::allreduce, 8_GiB)
        .cost.time;
  };
  // NCCL's published bus bandwidths are about 480 and 365 GB/s.
  EXPECT_NEAR(time_of("ring") / time_of("nvls"), 480.0 / 365, 0.1);
}

TEST(Stock, TheVersionAndTheSetupChangeTheChoice) {
  Machine machine = preset("a100x4");
  EXPECT_EQ(chosen(stock_job(machine, 8, 4), 1_MiB), "ring/ll x4");
  machine.stock.library = "nccl-2.18";
  EXPECT_EQ(chosen(stock_job(machine, 8, 4), 1_MiB), "tree/simple x4");
  machine.stock.network_ll128 = true;
  EXPECT_EQ(chosen(stock_job(machine, 8, 4), 1_MiB), "tree/ll128 x4");
}

TEST(Stock, FollowsFlagsVariablesAndATunerTable) {
  const Machine machine = preset("mi355x");
  EXPECT_EQ(chosen(stock_job(machine, 2, 8, {.algorithms = "ring"}), 1_MiB), "ring/ll128 x64");
  EXPECT_EQ(chosen(stock_job(machine, 2, 8, {"tree", "simple", 8}), 64_MiB), "tree/simple x8");
  EXPECT_EQ(chosen(stock_job(machine, 2, 8, {"tree", "simple", 8}), 64_KiB), "tree/simple x2");
  EXPECT_EQ(
      chosen(stock_job(machine, 2, 8, {}, Settings::from({{"NCCL_MAX_NCHANNELS", "4"}})), 1_GiB),
      "ring/simple x4");
  Settings tuned;
  tuned.table = std::make_shared<Table>(
      parse_table_csv("allreduce,0,1048576,ring,simple,12,-1,-1\n", "tuner.csv"));
  EXPECT_EQ(chosen(stock_job(machine, 2, 8, {}, tuned), 1_MiB), "ring/simple x12");
}

TEST(Stock, EveryVersionHasARightPlanForEveryCollective) {
  for (const char* name : {"mi250x", "mi300x", "mi350p", "a100", "h100"}) {
    Machine machine = preset(name);
    for (const std::string& library : stock_libraries_for(machine.capabilities.arch)) {
      machine.stock.library = library;
      const Job job = stock_job(machine, 2, 3, {.channels = 2});
      for (const Collective collective : every<Collective>()) {
        EXPECT_NO_THROW(job.prove(collective, 3_MiB))
            << name << ' ' << library << ' ' << name_of(collective);
      }
    }
  }
}

TEST(Stock, RefusesWhatTheLibraryLacks) {
  const test::Scratch scratch;
  const std::string other =
      scratch.write("m.toml", "version = 1\npreset = 'h100'\nstock.library = 'rccl-2.28'\n");
  for (const auto& [flags, message] :
       {std::pair<std::string, const char*>{"mi355x --nodes 2 --algo hierarchical",
                                            "rccl-2.28 has no hierarchical"},
        {"a100 --algo nvls", "nccl-2.29 has no nvls"},
        {"cpu", "neither RCCL nor NCCL runs on cpu"},
        {other, "expected one of nccl-2.29 nccl-2.21"}}) {
    const test::Outcome outcome =
        test::run_lockstep("explain allreduce --bytes 1M --stock --machine " + flags);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, testing::HasSubstr(message));
  }
}

}  // namespace
}  // namespace lockstep::tuner
