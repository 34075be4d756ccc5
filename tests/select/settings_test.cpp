#include <unistd.h>

#include "base/files.hpp"
#include "tests/select/selection.hpp"
#include "tests/support/planned_job.hpp"
#include "tests/support/program.hpp"

namespace lockstep::tuner {
namespace {

using test::refusal_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(Settings, AMalformedValueOfOurOwnIsAnErrorThatNamesItsVariable) {
  const Variables malformed{{"LOCKSTEP_BACKEND", "tpu"},         {"LOCKSTEP_TIMEOUT_MS", "0"},
                            {"LOCKSTEP_REPRODUCIBLE", "yes"},    {"LOCKSTEP_NET_OFFLOAD", "2"},
                            {"LOCKSTEP_NIC_PAGE_ENTRIES", "4x"}, {"LOCKSTEP_TABLE", "/absent"}};
  for (const auto& variable : malformed) {
    EXPECT_THAT(refusal_of([&] { Settings::from({variable}); }),
                HasSubstr(variable.first + "=" + variable.second));
  }
}

TEST(Settings, NoValueOfAnRcclOrNcclVariableStopsAJob) {
  for (const std::string_view name : variable_names()) {
    if (name.starts_with("LOCKSTEP_")) continue;
    for (const char* text :
         {"0", "1", "-1", "-2", "-7", "60", "100000", "0x400000", "0x", "4x", "1.5",
          "99999999999999999999", "true", "^", ":", ";,", "a:b:c", "/absent"}) {
      SCOPED_TRACE(fmt::format("{}={}", name, text));
      EXPECT_NO_THROW(test::Selection("mi300x", 2, 2, {{std::string(name), text}})
                          .select(Collective::allgather, 64_KiB));
    }
  }
}

TEST(Settings, AValueThatIsNotUsedAsWrittenIsCorrectedAsNcclDoes) {
  struct Correction {
    const char* name;
    const char* written;
    const char* meant;
  };
  for (const auto& [name, written, meant] :
       std::initializer_list<Correction>{{"NCCL_ALGO", "rng,tree", "tree"},
                                         {"NCCL_ALGO", "ring;allgatherv:ring", "ring"},
                                         {"NCCL_PROTO", "ll;simple", "ll"},
                                         {"NCCL_MIN_NCHANNELS", "4x", "4"},
                                         {"NCCL_MIN_NCHANNELS", "224", "128"},
                                         {"NCCL_MAX_NCHANNELS", "0", "1"},
                                         {"NCCL_MAX_CTAS", "0", ""},
                                         {"NCCL_BUFFSIZE", "100", "2K"},
                                         {"NCCL_P2P_DISABLE", "yes", "0"},
                                         {"NCCL_P2P_DISABLE", "2", "0"},
                                         {"NCCL_IB_DISABLE", "2", "1"},
                                         {"NCCL_NET", "AWS Libfabric", ""},
                                         {"RCCL_DDA_THRESHOLD", "lots", ""},
                                         {"NCCL_TUNER_CONFIG_FILE", "/absent", ""},
                                         {"NCCL_IB_QPS_PER_CONNECTION", "129", "128"}}) {
    const Settings settings = Settings::from({{name, written}});
    EXPECT_EQ(settings.shared(), Settings::from({{name, meant}}).shared()) << name;
    EXPECT_THAT(settings.corrections, ElementsAre(HasSubstr(fmt::format("{}={}", name, written))));
  }
  EXPECT_EQ(Settings::from({{"NCCL_IB_TIMEOUT", "60"}}).ib_timeout, 0);
  EXPECT_EQ(Settings::from({{"NCCL_DEBUG", "debug"}}).log.level, Settings{}.log.level);
  EXPECT_EQ(Settings::from({{"NCCL_TOPO_FILE", "/absent"}}).topo_file, "");
}

TEST(Settings, ChannelBoundsThatCrossAreSettledAsInNccl) {
  const auto bounds = [](const Variables& variables) {
    const Settings settings = Settings::from(variables);
    EXPECT_EQ(settings.corrections.size(), 1);
    return std::pair(settings.min_channels().value_or(0), settings.max_channels().value_or(0));
  };
  EXPECT_EQ(bounds({{"NCCL_MIN_CTAS", "8"}, {"NCCL_MAX_CTAS", "4"}}), std::pair(4, 4));
  EXPECT_EQ(bounds({{"NCCL_MIN_NCHANNELS", "112"}, {"NCCL_MAX_CTAS", "4"}}), std::pair(112, 112));
}

TEST(Settings, OtherSpellingsThatNcclKnowsNeedNoCorrection) {
  const Settings settings = Settings::from({{"NCCL_IB_TC", "-1"},
                                            {"NCCL_IB_SL", "-1"},
                                            {"NCCL_DEBUG", "ABORT"},
                                            {"NCCL_BUFFSIZE", "0x400000"},
                                            {"NCCL_LL_BUFFSIZE", "-2"},
                                            {"NCCL_MAX_NRINGS", "6"},
                                            {"NCCL_NET", "Socket"},
                                            {"NCCL_P2P_LEVEL", "LOC"},
                                            {"NCCL_NET_GDR_LEVEL", "PXN"}});
  EXPECT_THAT(settings.corrections, ElementsAre());
  EXPECT_EQ(settings.ib_traffic_class, 0);
  EXPECT_EQ(settings.log.level, LogLevel::info);
  EXPECT_EQ(settings.buffsize, 4_MiB);
  EXPECT_EQ(settings.ll_buffsize, std::nullopt);
  EXPECT_EQ(settings.max_channels(), 6);
  EXPECT_TRUE(settings.ib_disable && settings.p2p_disable);
  EXPECT_EQ(settings.net_gdr_level, GdrLevel::pxb);
  EXPECT_EQ(Settings::from({{"NCCL_NET_GDR_LEVEL", "NVL"}}).net_gdr_level, GdrLevel::loc);
}

TEST(Settings, ValuesAreReadAsNcclWritesThem) {
  const Settings settings = Settings::from({{"NCCL_BUFFSIZE", "8388608"},
                                            {"NCCL_IB_TC", "0x60"},
                                            {"NCCL_IB_HCA", "^=mlx5_0:1,mlx5_1"},
                                            {"NCCL_NET_GDR_LEVEL", "5"},
                                            {"NCCL_MAX_NCHANNELS", "256"},
                                            {"NCCL_MAX_CTAS", " 8 "},
                                            {"LOCKSTEP_BACKEND", "CPU"},
                                            {"LOCKSTEP_TIMEOUT_MS", "2500"}});
  EXPECT_EQ(settings.applied_to(preset("mi300x")).capabilities.fifo_bytes.simple, 8_MiB);
  EXPECT_EQ(settings.ib_traffic_class, 96);
  EXPECT_EQ(settings.net_gdr_level, GdrLevel::sys);
  EXPECT_EQ(settings.max_channels(), 8);
  EXPECT_EQ(settings.backend, BackendKind::cpu);
  EXPECT_EQ(settings.timeout.count(), 2500);
  EXPECT_THAT(settings.warnings, ElementsAre());
}

TEST(Settings, EmptyIsUnset) {
  Variables empty{{"NCCL_NVLS_ENABLE", ""}};
  for (const std::string_view name : variable_names()) empty.emplace(name, "");
  EXPECT_EQ(Settings::from(empty).shared(), Settings{}.shared());
  EXPECT_THAT(Settings::from(empty).warnings, ElementsAre());
}

TEST(Settings, TheManualListsEveryVariable) {
  const std::string manual = read_file(test::source_path("docs/settings.md"), 1_MiB);
  for (const std::string_view name : variable_names()) {
    EXPECT_TRUE(manual.find(fmt::format("`{}`", name)) != std::string::npos) << name;
  }
}

TEST(Settings, RanksCompareMeaningsAndNameTheVariable) {
  const auto differ = [](const Variables& a, const Variables& b) {
    return disagreement(Rank{0}, Settings::from(a).shared(), Rank{3}, Settings::from(b).shared())
        .value_or("");
  };
  EXPECT_EQ(
      differ({{"NCCL_ALGO", "Tree,Ring"}, {"NCCL_BUFFSIZE", "1M"}, {"NCCL_IB_HCA", "a"}},
             {{"NCCL_ALGO", "ring,tree"}, {"NCCL_BUFFSIZE", "1048576"}, {"NCCL_P2P_DISABLE", "0"}}),
      "");
  EXPECT_EQ(differ({{"NCCL_PROTO", "allreduce:^LL"}}, {}),
            "NCCL_PROTO is 'allreduce:^ll' on rank 0 but unset on rank 3");
  EXPECT_THAT(differ({}, {{"NCCL_P2P_LL_THRESHOLD", "4096"}}), HasSubstr("NCCL_P2P_LL_THRESHOLD"));

  const test::Scratch scratch;
  const Variables::value_type table{"LOCKSTEP_TABLE",
                                    scratch.write("a.csv", "allreduce,0,9,ring,ll,-1,-1,-1\n")};
  EXPECT_EQ(differ({table}, {{"NCCL_TUNER_CONFIG_FILE",
                              scratch.write("b.csv", "# same\nallreduce,0,9,ring,ll,-1,-1,-1")}}),
            "");
  EXPECT_THAT(differ({table}, {{"LOCKSTEP_TABLE",
                                scratch.write("c.csv", "allreduce,0,8,ring,ll,-1,-1,-1")}}),
              HasSubstr("LOCKSTEP_TABLE"));
}

TEST(Settings, AConfigurationFileIsReadAsPeopleWriteIt) {
  EXPECT_EQ(parse_configuration("\xEF\xBB\xBF# cluster\r\n\r\nNCCL_ALGO = ring # for now\r\nexport "
                                "NCCL_IB_HCA=\"=mlx5\"\r\n",
                                "f"),
            (Variables{{"NCCL_ALGO", "ring"}, {"NCCL_IB_HCA", "=mlx5"}}));
  std::vector<std::string> skipped;
  EXPECT_EQ(parse_configuration("\nNCCL_ALGO ring\nNCCL_PROTO=LL", "f", &skipped),
            (Variables{{"NCCL_PROTO", "LL"}}));
  EXPECT_THAT(skipped, ElementsAre(HasSubstr("f:2: expected NAME=VALUE")));
}

TEST(Settings, TheEnvironmentWinsOverTheFileAndFlagsOverBoth) {
  const test::Scratch scratch;
  const std::string file = scratch.write(".nccl.conf", "NCCL_ALGO=tree\nNCCL_PROTO=ll128\n");
  const auto explained = [](std::string_view flags, const std::string& environment) {
    return test::run_lockstep(
        fmt::format("explain allreduce --machine mi300x --bytes 1M {}", flags), environment);
  };
  EXPECT_THAT(explained("", "HOME=" + scratch.path("")).out,
              HasSubstr("choice: tree (forced), ll128 (forced)"));
  EXPECT_THAT(explained("--proto simple", "NCCL_ALGO=ring NCCL_CONF_FILE=" + file).out,
              HasSubstr("choice: ring (forced), simple (forced)"));
  const test::Outcome absent = explained("", "NCCL_CONF_FILE=/absent");
  EXPECT_EQ(absent.status, 0);
  EXPECT_THAT(absent.err, HasSubstr("NCCL_CONF_FILE"));
}

TEST(Settings, TheLogNamesVariablesWithNoEffectAndObeysItsFilters) {
  const test::Scratch scratch;
  const Settings settings = Settings::from({{"NCCL_DEBUG", "info"},
                                            {"NCCL_DEBUG_SUBSYS", "^NET,COLL"},
                                            {"NCCL_DEBUG_FILE", scratch.path("log.%p")},
                                            {"NCCL_NVLS_ENABLE", "0"}});
  settings.open_log().info(Subsystem::tuning, "first {}", "communicator");
  const Log log = settings.open_log();
  log.info(Subsystem::net, "filtered by subsystem");
  log.write(LogLevel::trace, Subsystem::tuning, "filtered by level");
  EXPECT_THAT(read_file(scratch.path(fmt::format("log.{}", getpid())), 1_MiB),
              AllOf(HasSubstr("WARN NCCL_NVLS_ENABLE is set, but has no effect"),
                    HasSubstr("INFO first communicator"), Not(HasSubstr("filtered"))));
}

TEST(Settings, AMillionByteFifoGivesRightResults) {
  const test::Outcome run = test::run_lockstep(
      "bench allreduce --backend cpu --ranks 3 --bytes 3000004 --algo ring --proto simple "
      "--channels 1 -n 1 -w 0 --format csv",
      "NCCL_BUFFSIZE=1000000 NCCL_NTHREADS=192");
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, AllOf(HasSubstr(",wrong\n"), testing::EndsWith(",0\n")));
}

TEST(Settings, AFifoOfAnySizeGivesProvedPlans) {
  for (const char* size : {"1000000", "2048", "3001"}) {
    const Settings settings = Settings::from({{"NCCL_BUFFSIZE", size},
                                              {"NCCL_LL_BUFFSIZE", size},
                                              {"NCCL_LL128_BUFFSIZE", size},
                                              {"NCCL_NTHREADS", "192"}});
    EXPECT_THAT(settings.warnings, ElementsAre(HasSubstr("NCCL_NTHREADS")));
    for (const Protocol protocol : every<Protocol>()) {
      const test::PlannedJob job({settings.applied_to(preset("mi300x")), 1, 3},
                                 Collective::allreduce, 9'999'996_B,
                                 {Algorithm::ring, protocol, 2});
      EXPECT_NO_THROW(job.prove()) << size << name_of(protocol);
    }
  }
}

}  // namespace
}  // namespace lockstep::tuner
