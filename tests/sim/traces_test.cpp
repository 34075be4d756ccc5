#include <gmock/gmock.h>

#include <protozero/pbf_writer.hpp>

#include "model/machine/machine_file.hpp"
#include "sweep/replayed_step.hpp"
#include "tests/support/program.hpp"
#include "traces/trace_dataset.hpp"
#include "traces/trace_workload.hpp"

namespace lockstep::traces {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Writes the events of one rank of a two-rank job, as PyTorch's profiler would.
class KinetoWriter {
 public:
  explicit KinetoWriter(int rank) : rank_(rank) {}

  void event(std::string_view category, std::string_view name, int begin, int end,
             std::string_view more = "") {
    events_.push_back(fmt::format(
        R"({{"ph": "X", "cat": "{}", "name": "{}", "tid": 1, "ts": {}, "dur": {}, "args": {{{}"rank": {}}}}})",
        category, name, 1'700'000'000'000'000 + begin, end - begin, more, rank_));
  }
  void runtime(std::string_view name, int begin, int end) {
    event("cuda_runtime", name, begin, end, fmt::format(R"("correlation": {}, )", ++correlation_));
  }
  void kernel(std::string_view name, int stream, int launched, int begin, int end,
              std::string_view more = "") {
    runtime("hipLaunchKernel", launched, launched);
    event("kernel", name, begin, end,
          fmt::format(R"({}"stream": {}, "device": {}, "correlation": {}, )", more, stream, rank_,
                      correlation_));
  }

  std::string events() const { return fmt::format("{}", fmt::join(events_, ",\n")); }
  std::string file() const {
    return fmt::format(R"({{"deviceProperties": [{{"id": 0, "name": "AMD Instinct MI300X"}}],
        "distributedInfo": {{"rank": {}, "world_size": 2}}, "traceEvents": [{}]}})",
                       rank_, events());
  }

 private:
  int rank_;
  int correlation_ = 0;
  std::vector<std::string> events_;
};

constexpr std::string_view kAllReduceArguments =
    R"("Collective name": "allreduce", "In msg nelems": 4194304, "dtype": "Float", "Group size": 2, "Process Group Ranks": "[0, 1]", )";

/// Rank 0 computes for 2 ms and rank 1 for 5. Their all-reduce ends 3 ms later, and then each has a
/// kernel of 1 ms, which the host waits for before it works for another 0.5 ms.
KinetoWriter data_parallel_step(int rank, std::string_view call = kAllReduceArguments) {
  KinetoWriter trace(rank);
  const int computed = rank == 0 ? 2000 : 5000;
  trace.event("user_annotation", "ProfilerStep#3", 0, 9500);
  trace.event("gpu_user_annotation", "ProfilerStep#3", 0, 9000);
  trace.kernel("Cijk_Ailk_Bljk", 0, 0, 0, computed);
  trace.runtime("hipStreamWaitEvent", 10, 11);
  if (call.empty())
    trace.event("user_annotation", "nccl:all_reduce", 15, 25,
                R"("Input Dims": [[2048, 2048]], "Input type": ["float"], )");
  trace.kernel("ncclDevKernel_Generic", 4, 20, computed, 8000, call);
  trace.runtime("hipStreamWaitEvent", 30, 31);
  trace.kernel("elementwise", 0, 40, 8000, 9000);
  trace.runtime("hipDeviceSynchronize", 50, 9000);
  return trace;
}

class Traces : public testing::Test {
 protected:
  Profile profile_of(const std::vector<std::string>& texts,
                     std::string_view ending = "json") const {
    std::vector<std::string> paths;
    paths.reserve(texts.size());
    for (const std::string& text : texts)
      paths.push_back(scratch_.write(fmt::format("t.{}.{}", paths.size(), ending), text));
    return load_profile(paths);
  }
  Profile both_ranks(std::string_view call = kAllReduceArguments) const {
    return profile_of({data_parallel_step(0, call).file(), data_parallel_step(1, call).file()});
  }

  sim::JobReplay play(const Profile& profile, int ranks = 2, const char* machine = "mi300x") {
    workload_ = workload_of(profile, preset(machine), ranks);
    const tuner::Job job({preset(machine), 1, ranks}, tuner::Settings::from({}), {});
    return sweep::replay(job, workload_, {}).replay.jobs[0];
  }

  test::Scratch scratch_;
  Workload workload_;
};

TEST_F(Traces, KeepComputationAndGapsAndLoseTheWaiting) {
  const sim::JobReplay step = play(both_ranks());
  ASSERT_EQ(step.lines.size(), 1U);
  EXPECT_EQ(step.lines[0].operation->bytes, 16_MiB);
  EXPECT_EQ(step.lines[0].measured, Time{3000});
  EXPECT_EQ(workload_.measured, Time{9500});
  EXPECT_NEAR((step.step - step.lines[0].alone).count(), 6500, 0.01);
  EXPECT_EQ(step.breakdown.straggler, Rank{1});
  EXPECT_THAT(workload_.notes, testing::IsEmpty());
}

TEST_F(Traces, GiveTheSameStepHoweverTheyAreStored) {
  const Time expected = play(both_ranks()).step;
  ASSERT_EQ(
      test::run_shell(
          fmt::format(
              "cd {} && mkdir gz && tar czf all.tar.gz t.*.json && gzip t.*.json && mv t.*.gz gz",
              scratch_.path("")))
          .status,
      0);
  for (const char* name : {"all.tar.gz", "gz"}) {
    ASSERT_TRUE(is_trace(scratch_.path(name)));
    EXPECT_EQ(play(load_profile(std::array{scratch_.path(name)})).step, expected) << name;
  }
  const std::string merged =
      fmt::format(R"({{"traceEvents": [{}, {}]}})", data_parallel_step(1).events(),
                  data_parallel_step(0).events());
  EXPECT_EQ(play(profile_of({merged})).step, expected);
  EXPECT_THAT(workload_.notes, Contains(HasSubstr("does not name its GPU")));
  EXPECT_EQ(play(both_ranks("")).step, expected);
  EXPECT_THAT(workload_.notes, Contains(HasSubstr("does not say which ranks")));
}

TEST_F(Traces, OneRankStandsForAllAndSaysSo) {
  const sim::JobReplay step = play(profile_of({data_parallel_step(0).file()}));
  EXPECT_NEAR((step.step - step.lines[0].alone).count(), 3500, 0.01);
  EXPECT_THAT(workload_.notes, Contains(HasSubstr("every rank replays rank 0")));
}

TEST_F(Traces, ACallWithNoSizeKeepsItsTime) {
  EXPECT_EQ(play(both_ranks(R"("grid": [1, 1, 1], )")).step, Time{9500});
  EXPECT_THAT(workload_.notes, Contains(HasSubstr("2 communication kernels with no size")));
}

TEST_F(Traces, AnswerWhatIf) {
  EXPECT_EQ(play(both_ranks(), 6).lines.at(0).ranks, 6);
  const sim::JobReplay newer = play(both_ranks(), 2, "mi355x");
  EXPECT_NEAR((newer.step - newer.lines[0].alone).count(),
              5000 * 1307.0 / 2517 + 1000 * 5300.0 / 8000 + 500, 0.01);
}

TEST_F(Traces, AnUnevenExchangeKeepsItsSplits) {
  const auto exchange = [](int rank, const char* splits) {
    return data_parallel_step(
               rank,
               fmt::format(
                   R"("Collective name": "all_to_allv", "In msg nelems": 300, "dtype": "Half", "In split size": "{}", )",
                   splits))
        .file();
  };
  const sim::JobReplay step =
      play(profile_of({exchange(0, "[100, 200]"), exchange(1, "[300, 0]")}));
  EXPECT_EQ(*step.lines.at(0).operation->counts, (SendCounts{{200_B, 400_B}, {600_B, 0_B}}));
}

TEST_F(Traces, OfAllRanksMakeADataset) {
  const tuner::Dataset dataset = dataset_of(both_ranks());
  ASSERT_EQ(dataset.rows.size(), 1U);
  EXPECT_EQ(tuner::job_name(dataset.rows[0]), "allreduce, 2 ranks on 1 node");
  EXPECT_EQ(dataset.rows[0].time, Time{3000});
  EXPECT_EQ(dataset.rows[0].gpu, "mi300x");
  const test::Outcome one = test::run_lockstep("import " + scratch_.path("t.0.json"));
  EXPECT_EQ(one.status, 2);
  EXPECT_THAT(one.err, HasSubstr("need the traces of all ranks, and there is 1 of 2"));
}

TEST_F(Traces, AreReplayedOnTheirOwnRanksAndNeverOverwritten) {
  both_ranks();
  const std::string replay = fmt::format("replay {} --machine ", scratch_.path(""));
  const auto [status, out, err] = test::run_lockstep(replay + "mi300x,h100 --format csv");
  EXPECT_EQ(status, 0) << err;
  EXPECT_THAT(out, testing::ContainsRegex(",step,,,2,.*,9500,.*,h100,1,"));
  EXPECT_THAT(test::run_lockstep(replay + "mi300x --trace " + scratch_.path("t.0.json")).err,
              HasSubstr("holds measurements"));
}

TEST_F(Traces, BadOnesAreRefusedWithTheCause) {
  const std::string good = data_parallel_step(0).file();
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{good.substr(0, good.size() / 2)}, "the JSON is cut short"},
      {{R"({"traceEvents": [} ])"}, "at byte 17"},
      {{R"({"traceEvents": )" + std::string(9999, '[')}, "nested too deeply"},
      {{R"({"traceEvents": []})"}, "there are no GPU kernels"},
      {{good, good}, "an earlier file is of rank 0 too"},
  };
  for (const auto& bad : cases)
    EXPECT_THAT([&] { profile_of(bad.first); }, ThrowsMessage<BadInput>(HasSubstr(bad.second)));
}

TEST_F(Traces, APublishedOneOfFourMi300xReplaysWithinTenPercent) {
  const auto path = test::shared_path("traces/mi300x-ddp-resnet-4of4ranks-merged.json.gz");
  if (!path) GTEST_SKIP() << "the published traces are not beside the checkout";
  const sim::JobReplay step = play(load_profile(std::array{path->string()}), 4);
  EXPECT_NEAR(workload_.measured.count(), 46'700, 500);
  EXPECT_NEAR(step.step / workload_.measured, 1, 0.1);
  EXPECT_EQ(step.lines.size(), 7U);
}

/// A Chakra trace, from nodes of: type, microseconds, the ids needed, and attributes.
using ChakraSample = std::tuple<int, int, std::vector<std::uint64_t>, std::map<std::string, int>>;
std::string chakra_file(const std::vector<ChakraSample>& nodes) {
  std::string file =
      "\x07\x0a\x05"
      "1.0.2";
  for (int id = 0; const auto& [type, duration, needs, attributes] : nodes) {
    std::string message;
    protozero::pbf_writer node(message);
    node.add_uint64(1, id++);
    node.add_enum(3, type);
    node.add_packed_uint64(5, needs.begin(), needs.end());
    node.add_uint64(7, duration);
    for (const auto& [name, value] : attributes) {
      protozero::pbf_writer attribute(node, 10);
      attribute.add_string(1, name);
      attribute.add_int64(9, value);
    }
    protozero::add_varint_to_buffer(&file, message.size());
    file += message;
  }
  return file;
}

TEST_F(Traces, ChakraNodesFollowTheirDependences) {
  const std::map<std::string, int> gather{{"comm_type", 2}, {"comm_size", 1 << 20}};
  const std::string sender = chakra_file({{4, 700, {}, {}},
                                          {7, 9999, {2}, gather},
                                          {5, 0, {0}, {{"comm_dst", 1}, {"comm_size", 64}}}});
  const std::string receiver = chakra_file({{6, 0, {}, {{"comm_src", 0}, {"comm_size", 64}}},
                                            {4, 300, {0}, {}},
                                            {7, 9999, {1}, gather}});
  const sim::JobReplay step = play(profile_of({sender, receiver}, "et"));
  EXPECT_NEAR((step.step - step.breakdown.communication).count(), 1000, 0.01);
  EXPECT_LT(step.step, Time{1200});
  EXPECT_THAT(workload_.operations, Contains(testing::Field(&WorkloadOperation::bytes, 2_MiB)));
  EXPECT_THAT([&] { profile_of({sender.substr(0, sender.size() - 3)}, "et"); },
              ThrowsMessage<BadInput>(HasSubstr("cut short")));
  EXPECT_THAT([&] { profile_of({chakra_file({{4, 1, {1}, {}}, {4, 1, {0}, {}}})}, "et"); },
              ThrowsMessage<BadInput>(HasSubstr("cycle")));
}

}  // namespace
}  // namespace lockstep::traces
