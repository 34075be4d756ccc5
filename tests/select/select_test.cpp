#include <nlohmann/json.hpp>

#include "model/algorithms/planner.hpp"
#include "tests/select/selection.hpp"
#include "tests/support/program.hpp"

namespace lockstep::tuner {
namespace {

using test::refusal_of;
using test::Selection;
using testing::AllOf;
using testing::HasSubstr;
using enum Collective;

Selection under_table(std::string_view csv, const Variables& variables = {}) {
  return {preset("mi300x"), 1, 8, test::with_table(parse_table_csv(csv, "mine.csv"), variables)};
}

TEST(Select, ARuleHoldsForItsSizesAndNoOthers) {
  const Selection with = under_table("allreduce,1048576,2097152,tree,ll128,3,-1,-1");
  const Selection without("mi300x");
  for (const Bytes size : {1_MiB, 2_MiB})
    EXPECT_EQ(with.select(allreduce, size), (Choice{Algorithm::tree, Protocol::ll128, 3}));
  for (const Bytes size : {1_MiB - 4_B, 2_MiB + 4_B, 4_MiB, 1_GiB}) {
    const Call call = with.call(allreduce, size);
    EXPECT_EQ(hash(plan(with.topology(), call, with.select(call), Rank{0})),
              hash(plan(without.topology(), call, without.select(call), Rank{0})));
  }
}

TEST(Select, AReplacingTableTurnsTheShippedOnesOff) {
  const Selection job(preset("mi300x"), 1, 8, test::with_table({.replace = true}));
  EXPECT_EQ(job.explain(allgather, 1_MiB).algorithm_by, Decider::model);
  EXPECT_EQ(Selection("mi300x").explain(allgather, 1_MiB).algorithm_by, Decider::table);
}

TEST(Select, TheFirstRuleThatCanRunWins) {
  const Selection job = under_table(
      "allreduce,0,9999,nvls,simple,4,-1,-1\nallreduce,0,9999,ring,ll128,-1,-1,-1\n"
      "allreduce,0,9999,tree,ll,2,-1,-1");
  EXPECT_EQ(job.select(allreduce, 4_KiB), (Choice{Algorithm::ring, Protocol::ll128}));
  EXPECT_THAT(job.reasons(job.call(allreduce, 4_KiB)), HasSubstr("which cannot run here"));
}

TEST(Select, TheModelTakesTheFastestThatIsLeft) {
  const Selection job("h100", 2, 8, {{"NCCL_ALGO", "Ring,Tree,NVLS"}});
  for (const Bytes size : {1_KiB, 1_MiB, 1_GiB}) {
    const Explanation told = job.explain(allreduce, size);
    EXPECT_EQ(describe(told.choice), describe(job.select(allreduce, size)));
    for (const Candidate& candidate : told.candidates) {
      if (candidate.choice.algorithm > Algorithm::tree) continue;
      EXPECT_LE(told.cost.time, candidate.cost.value().time);
    }
  }
  EXPECT_NE(job.select(allreduce, 1_KiB), job.select(allreduce, 1_GiB));
}

TEST(Select, MeteredCostsDecideTheVariantAndTheChannels) {
  for (const char* machine : {"mi300x", "mi355x"}) {
    const Selection job(machine);
    EXPECT_EQ(job.select(allreduce, 16_KiB).variant, Variant::oneshot);
    EXPECT_EQ(job.select(allreduce, 256_KiB).variant, Variant::twoshot);
  }
  Machine coarse = preset("mi355x");
  coarse.capabilities.channel_grain = {1_MiB, 1_MiB, 1_MiB};
  const auto channels = [&] {
    const Selection job(coarse, 1, 8, Settings::from({{"NCCL_ALGO", "direct"}}));
    const Call call = job.call(allreduce, 256_KiB);
    return channels_used(job.topology(), call, job.select(call));
  };
  EXPECT_GE(channels(), 8);
  coarse.capabilities.thread_blocks_take_turns = true;
  EXPECT_LE(channels(), 2);
  coarse.capabilities.thread_blocks_take_turns = false;
  coarse.performance.metered.reset();
  EXPECT_LE(channels(), 2);
}

TEST(Explain, SaysWhereTheStepCostsComeFrom) {
  const auto explained = [](std::string_view options) {
    return test::run_lockstep(fmt::format("explain allreduce --bytes 1K {}", options)).out;
  };
  const auto metered = testing::HasSubstr("emulator's meter");
  EXPECT_THAT(explained("--machine mi300x"), metered);
  for (const char* options : {"--machine mi300x --stock", "--machine h100"}) {
    EXPECT_THAT(explained(options),
                testing::AllOf(testing::HasSubstr("step costs: "), testing::Not(metered)));
  }
}

TEST(Select, ListsApplyByCollective) {
  const Selection job(
      "mi300x", 2, 8,
      {{"NCCL_ALGO", "ring;AllReduce:tree"}, {"NCCL_PROTO", "^LL,Simple;sendrecv:ll"}});
  EXPECT_EQ(describe(job.select(allreduce, 1_GiB)), "tree/ll128");
  EXPECT_EQ(describe(job.select(allgather, 1_KiB)), "ring/ll128");
  EXPECT_EQ(describe(job.select(sendrecv, 1_GiB)), "direct/ll");
  EXPECT_THAT(job.reasons(job.call(alltoall, 1_MiB)), HasSubstr("does not apply to alltoall"));
}

TEST(Select, AVariableThatLeavesNothingToRunIsPassedOver) {
  for (const auto& [collective, list] :
       {std::pair(allgather, "tree"), {allreduce, "NVLS"}, {alltoall, "alltoall:ring"}}) {
    const Selection job("mi300x", 1, 8, {{"NCCL_ALGO", list}, {"NCCL_PROTO", "LL"}});
    const Choice choice = job.select(collective, 64_MiB);
    EXPECT_EQ(choice.protocol, Protocol::ll);
    EXPECT_THAT(job.reasons(job.call(collective, 64_MiB)), HasSubstr("passed over"));
    EXPECT_THAT(unheeded_setting(job.selector().settings(), collective, choice),
                testing::Optional(HasSubstr(fmt::format("NCCL_ALGO={}", list))));
  }
  const Selection small("cpu", 1, 8, {{"NCCL_MIN_NCHANNELS", "100"}});
  EXPECT_LT(small.select(allreduce, 64_MiB).channels, 100);
}

TEST(Select, WhatAFlagOrReproducibleModeForcesIsHonouredOrRefused) {
  const auto refusal = [](const char* machine, Collective collective, const Variables& variables) {
    return refusal_of([&] { Selection(machine, 1, 8, variables).select(collective, 64_MiB); });
  };
  Settings flagged;
  flagged.algorithms = Forced::by_flag("--algo", "tree", parse_algorithms);
  EXPECT_THAT(
      refusal_of([&] { Selection(preset("mi300x"), 1, 8, flagged).select(allgather, 1_MiB); }),
      AllOf(HasSubstr("--algo tree"), HasSubstr("has only")));
  EXPECT_THAT(refusal("mi300x", allreduce, {{"NCCL_ALGO", "ring"}, {"LOCKSTEP_REPRODUCIBLE", "1"}}),
              HasSubstr("LOCKSTEP_REPRODUCIBLE"));
}

TEST(Select, ChannelBoundsHoldOverTheTableAndThePlanner) {
  const auto channels = [](std::string_view csv, Bytes size, const Variables& variables) {
    return under_table(csv, variables).explain(allreduce, size).choice.channels;
  };
  constexpr std::string_view kSixteen = "allreduce,0,-1,ring,simple,16,-1,-1";
  EXPECT_EQ(channels(kSixteen, 1_GiB, {{"NCCL_MAX_NCHANNELS", "4"}}), 4);
  EXPECT_EQ(channels(kSixteen, 1_GiB, {{"NCCL_MIN_CTAS", "20"}}), 20);
  EXPECT_EQ(channels("", 1_GiB, {{"NCCL_MAX_CTAS", "5"}}), 5);
  EXPECT_EQ(channels("", 1_GiB, {{"NCCL_MIN_NCHANNELS", "112"}}), 112);
  EXPECT_EQ(channels("", 8_KiB, {{"NCCL_MIN_NCHANNELS", "32"}}), 32);

  const Selection small(preset("cpu"), 1, 2,
                        test::with_table(parse_table_csv("allreduce,0,-1,ring,ll,100,-1,-1", "t")));
  EXPECT_THAT(small.reasons(small.call(allreduce, 1_MiB)), HasSubstr("has thread blocks for only"));
}

TEST(Select, ReproducibleModeOutranksEveryTable) {
  const Selection job =
      under_table("allreduce,0,-1,ring,ll,-1,-1,-1", {{"LOCKSTEP_REPRODUCIBLE", "1"}});
  for (const Collective collective : {allreduce, reducescatter, reduce}) {
    for (const Bytes size : {64_B, 1_MiB, 1_GiB})
      EXPECT_TRUE(traits_of(job.select(collective, size).algorithm).reduces_in_rank_order);
  }
  EXPECT_EQ(job.select(allgather, 1_GiB).algorithm, Algorithm::ring);
}

TEST(Select, EachMessageGetsItsOwnProtocol) {
  const Selection job("mi300x");
  Call call{.collective = sendrecv,
            .sends = {{.peer = Rank{1}, .bytes = 1_KiB}, {.peer = Rank{0}, .bytes = 1_KiB}},
            .receives = {{.peer = Rank{1}, .bytes = 1_MiB}}};
  job.selector().select(call, Rank{0});
  EXPECT_EQ(call.sends[0].choice.value().protocol, Protocol::ll);
  EXPECT_EQ(call.sends[1].choice.value().protocol, Protocol::simple);
  EXPECT_EQ(call.receives[0].choice.value().protocol, Protocol::simple);
  call.sends[0].peer = Rank{8};
  EXPECT_THAT(refusal_of([&] { job.select(call); }), HasSubstr("peer 8"));
}

TEST(Explain, ShowsAnImpossibleRuleAndTheSettingThatWon) {
  const test::Scratch scratch;
  const std::string table = scratch.write("t.csv", "allgather,0,-1,tree,ll,-1,-1,-1\n");
  const test::Outcome run = test::run_lockstep(
      "explain all_gather_perf --machine mi300x --bytes 1M --format json --table " + table,
      "NCCL_ALGO=ring NCCL_PROTO=LL128");
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.err, HasSubstr("t.csv:1: the rule is unreachable"));
  const auto json = nlohmann::json::parse(run.out);
  EXPECT_EQ(json["algo"], "ring");
  EXPECT_EQ(json["proto"], "ll128");
  EXPECT_GT(json["channels"], 0);
  EXPECT_NE(json["limit"], "");
  EXPECT_EQ(json["sources"]["algo"], "forced");
  EXPECT_THAT(json["reason"], AllOf(HasSubstr("NCCL_ALGO=ring"),
                                    HasSubstr("asks for tree/ll, which cannot run here"),
                                    HasSubstr("the settings overrule it")));
  ASSERT_EQ(json["candidates"].size(), choices_for(allgather).size());
  for (const auto& candidate : json["candidates"]) {
    const bool chosen = candidate["algo"] == "ring" && candidate["proto"] == "ll128";
    EXPECT_EQ(candidate["dropped"].is_null(), chosen) << candidate;
    if (candidate["algo"] == "ring" || candidate["algo"] == "direct")
      EXPECT_GT(candidate["predicted_us"], 0);
  }
}

TEST(Select, WithoutPxnKeepsToTheRailsWhereItCan) {
  const Selection with_pxn("mi355x", 2, 8, {{"NCCL_CROSS_NIC", "0"}, {"LOCKSTEP_TABLE", "rccl"}});
  const Selection without(
      "mi355x", 2, 8,
      {{"NCCL_CROSS_NIC", "0"}, {"NCCL_PXN_DISABLE", "1"}, {"LOCKSTEP_TABLE", "rccl"}});
  EXPECT_EQ(with_pxn.select(allgather, 1_KiB).algorithm, Algorithm::direct);
  EXPECT_NE(without.select(allgather, 1_KiB).algorithm, Algorithm::direct);
  EXPECT_EQ(without.select(alltoall, 1_MiB).algorithm, Algorithm::rail);
  EXPECT_EQ(without.select(gather, 1_MiB).algorithm, Algorithm::direct);
}

TEST(Explain, BadChoicesExitWith2) {
  for (const char* flags : {"--algo ring", "--algo rung", "--proto ,", "--channels 0",
                            "--dtype big", "--table /absent"}) {
    const test::Outcome run =
        test::run_lockstep(fmt::format("explain alltoall --machine mi300x --bytes 1M {}", flags));
    EXPECT_EQ(run.status, 2) << flags;
    EXPECT_EQ(run.out, "");
  }
}

TEST(Explain, TimesAWholeAllToAllV) {
  const Selection job("mi355x", 2, 8);
  const Explanation told = job.explain(alltoallv, 1_GiB);
  // Half of each rank's bytes cross its NIC, at 50 GB/s. No message is over 1.5 times the even
  // share.
  EXPECT_GT(told.cost.time, 512_MiB / Rate::gb_per_s(50));
  EXPECT_LT(told.cost.time, 1.5 * job.explain(alltoall, 1_GiB).cost.time);
}

TEST(Explain, TakesTheNetworksProtocolForASmallAllToAllV) {
  EXPECT_EQ(Selection("mi355x", 2, 8).explain(alltoallv, 4_KiB).choice.protocol, Protocol::simple);
}

TEST(Explain, SaysHowFarTheChoiceIsFromTheBound) {
  const auto json = nlohmann::json::parse(
      test::run_lockstep("explain alltoall --machine mi355x --nodes 2 --bytes 1G --format json")
          .out);
  EXPECT_NEAR(json["bound_us"].get<double>(), (512_MiB / Rate::gb_per_s(50)).count(), 1);
  EXPECT_EQ(json["bound_by"], "the NICs of node 0");
  EXPECT_GT(json["over_bound"], 1);
  EXPECT_DOUBLE_EQ(json["over_bound"].get<double>() * json["bound_us"].get<double>(),
                   json["predicted_us"].get<double>());
}

TEST(Bands, AreFourToADoublingAndEndAtEachPowerOfTwo) {
  EXPECT_EQ(band_top(0_B), 16_B);
  EXPECT_EQ(band_top(1_MiB), 1_MiB);
  EXPECT_EQ(band_top(1_MiB + 1_B), 1280_KiB);
  EXPECT_EQ(band_top(2_MiB - 1_B), 2_MiB);
}

TEST(Bands, AreWorkedOutOnceAndInAnyOrder) {
  const Topology topology(preset("mi355x"), 2, 8);
  const std::vector<Choice> rivals{{Algorithm::ring}, {Algorithm::butterfly, Protocol::ll}};
  const SizeBands bands(topology);
  const auto standings = [&](const SizeBands& of, std::uint64_t count) {
    return &of.standings({.count = count}, rivals, 1);
  };
  EXPECT_EQ(standings(bands, 1030), standings(bands, 1280));
  EXPECT_NE(standings(bands, 1030), standings(bands, 1281));
  const SizeBands of_another_rank(topology);
  EXPECT_EQ(standings(of_another_rank, 1200)->back().score, standings(bands, 1030)->back().score);
}

TEST(Bands, GiveACallTheChannelsThatTheyWerePricedWith) {
  // The planner gives 15 channels' worth only 8, to load the rails evenly.
  const Selection job("mi355x", 2, 8, {{"NCCL_ALGO", "tree"}, {"NCCL_PROTO", "LL128"}});
  EXPECT_EQ(job.explain(broadcast, 113_KiB).choice.channels,
            job.explain(broadcast, 128_KiB).choice.channels);
}

TEST(Select, TakesFewHopsForSmallCallsOnManyNodes) {
  const Selection job("mi355x", 48, 8);
  const auto time = [&](Collective collective, Bytes size) {
    return job.explain(collective, size).cost.time;
  };
  EXPECT_LE(time(broadcast, 8_B), time(allreduce, 8_B));
  EXPECT_LE(time(allgather, 24_KiB), 1.25 * time(allreduce, 24_KiB));
  EXPECT_EQ(job.select(alltoall, 24_KiB).algorithm, Algorithm::rail);
}

TEST(Select, WeighsTheChannelsOfTheOneChoiceThatATableLeaves) {
  // On this machine each further channel slows the proxy.
  EXPECT_THAT(Selection("a100x4", 2, 4).select(Collective::scatter, 8_MiB).channels,
              testing::AnyOf(1, 2));
}

TEST(Select, OfTwoChoicesThatAreAsFastTakesTheOneWithFewerConnections) {
  Machine machine = preset("h100");
  machine.performance.launch = Time{1e6};
  EXPECT_EQ(Selection(machine, 8, 8, {}).select(reducescatter, 1_KiB).algorithm, Algorithm::ring);
  EXPECT_NE(Selection("h100", 8, 8).select(reducescatter, 1_KiB).algorithm, Algorithm::ring);
}

TEST(Select, KeepsSmallCollectivesOffLlBetweenNodesOnlyIfAsked) {
  for (const Collective collective : {alltoall, gather, scatter}) {
    const auto protocol = [&](const Variables& variables) {
      return Selection("mi355x", 2, 8, variables).select(collective, 4_KiB).protocol;
    };
    EXPECT_NE(protocol({}), Protocol::simple) << name_of(collective);
    const Explanation large = Selection("mi355x", 2, 8).explain(collective, 512_KiB * 16);
    EXPECT_EQ(large.choice.protocol, Protocol::simple);
    EXPECT_EQ(large.protocol_by, Decider::table);
    EXPECT_EQ(protocol({{"LOCKSTEP_TABLE", "rccl"}}), Protocol::simple);
    EXPECT_EQ(protocol({{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "0"}}), Protocol::simple);
  }
}

TEST(Select, FollowsRcclsRulesBetweenNodesOnlyIfAsked) {
  const auto algorithm = [](const Settings& settings) {
    return Selection(preset("mi355x"), 2, 8, settings).select(allgather, 4_MiB).algorithm;
  };
  EXPECT_EQ(algorithm({}), Algorithm::hierarchical);
  EXPECT_EQ(algorithm(Settings::from({{"LOCKSTEP_TABLE", "rccl"}})), Algorithm::direct);
  EXPECT_EQ(algorithm(Settings::from({{"RCCL_DIRECT_ALLGATHER_DISABLE", "0"}})), Algorithm::direct);
  EXPECT_EQ(algorithm(Settings::from({{"RCCL_DIRECT_ALLGATHER_THRESHOLD", "4194304"}})),
            Algorithm::direct);
}

}  // namespace
}  // namespace lockstep::tuner
