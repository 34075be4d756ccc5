#include <gmock/gmock.h>

#include "base/files.hpp"
#include "base/tokens.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/program.hpp"
#include "training/fit.hpp"
#include "training/search.hpp"

namespace lockstep::training {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Rings with the Simple protocol, which are quick to choose and to simulate.
StepPredictor predictor_on(const char* machine, std::vector<sim::Fault> faults = {}) {
  const tuner::JobOptions simple{.protocols = "simple", .channels = 8};
  return StepPredictor({.machine = preset(machine),
                        .settings = simple.applied_to(tuner::Settings::from({})),
                        .choice = simple,
                        .simulation = {.faults = std::move(faults)}});
}

Transformer small_model() {
  return Transformer{.layers = 8, .hidden = 2048, .heads = 16, .vocab = 32768}.completed();
}

/// The bytes of the first rank's calls, by what they are.
std::map<std::string, double> traffic_of(const Transformer& model, const Layout& layout) {
  std::map<std::string, double> bytes;
  const StepWorkload step = step_workload(model, layout, preset("h100"), 8);
  for (const WorkloadOperation& call : step.workload.operations) {
    if (call.collective && call.on == 1)
      bytes[call.call_name()] += static_cast<double>(call.bytes.count) * call.calls;
  }
  return bytes;
}

TEST(Model, PresetsHaveTheirPublishedSizes) {
  for (const auto& [name, billions] : {std::pair{"llama3-8b", 8.03},
                                       {"Llama-3.1-70B", 70.55},
                                       {"llama3-405b", 405.85},
                                       {"gpt3-175b", 174.6},
                                       {"mixtral-8x7b", 46.7},
                                       {"mixtral-8x22b", 140.6},
                                       {"deepseek-v3", 671.0}}) {
    EXPECT_NEAR(parameters(load_model(name).completed()) / 1e9 / billions, 1, 0.002) << name;
  }
  // DeepSeek-V3 uses 37 billion for each token, its embedding included.
  EXPECT_NEAR(flops_per_token(load_model("deepseek-v3").completed(), 0) / 6e9, 36.6, 0.2);
}

TEST(Model, AConfigOfAnotherFamilyIsRead) {
  const Transformer gpt2 = parse_model_config(
      R"({"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "n_inner": null, "vocab_size": 50257})",
      "c");
  EXPECT_NEAR(parameters(gpt2.completed()) / 1e6, 123.5, 0.1);
  for (const auto& bad : {std::pair{"{}", "c: there is no 'num_hidden_layers'"},
                          {R"({"n_layer": "many"})", "c: 'n_layer' must be a whole number"},
                          {"{", "c: parse error at line 1"}}) {
    EXPECT_THAT([&] { parse_model_config(bad.first, "c"); },
                ThrowsMessage<BadInput>(HasSubstr(bad.second)));
  }
}

TEST(Pipeline, ABalancedBubbleIsTheTextbooks) {
  StepPredictor predictor = predictor_on("h100");
  for (const int chunks : {1, 2, 4}) {
    const Time forward{1e6 / chunks};
    const StepPrediction step =
        predictor.predict(TimedPasses{{forward}, {2 * forward}},
                          {.gpus = 8, .pp = 8, .vpp = chunks, .global_batch = 16});
    const sim::Breakdown& parts = step.job().breakdown;
    EXPECT_NEAR(parts.computation.count(), 16 * 3e6, 0.1);
    EXPECT_NEAR(parts.bubble / parts.computation, (8 - 1) / (16.0 * chunks), 1e-8);
    EXPECT_LT(parts.communication, Time{2000});
  }
}

TEST(Pipeline, ASlowGpuIsAStragglerAndNoBubble) {
  StepPredictor predictor = predictor_on("h100", {sim::parse_fault("slow-gpu:0:2:0.5")});
  const sim::Breakdown parts =
      predictor
          .predict(TimedPasses{{Time{1e6}}, {Time{2e6}}}, {.gpus = 4, .pp = 4, .global_batch = 16})
          .job()
          .breakdown;
  EXPECT_EQ(parts.straggler, Rank{2});
  // One of its forward passes runs while the first micro-batch is at the last stage.
  EXPECT_NEAR(parts.straggling.count(), 16 * 3e6 - 1e6, 1);
  EXPECT_LE(parts.bubble, Time{3 * 3e6 + 1});
}

TEST(Pipeline, UnevenChunksSpareTheEnds) {
  const std::vector<Chunk> chunks = chunks_of(126, 16);
  EXPECT_EQ(chunks.front().layers, 7);
  EXPECT_EQ(chunks[1].layers, 8);
  EXPECT_EQ(chunks.back().layers, 7);
  EXPECT_EQ(chunks.back().first_layer, 119);
}

TEST(StepWorkload, EachKindOfParallelismSendsWhatItShould) {
  using testing::Pair;
  using testing::UnorderedElementsAre;
  Transformer model = small_model();
  const double weights = 2 * parameters(model);
  const double block = 2.0 * 1024 * 2048;  // a micro-batch between two blocks
  const Layout data{.gpus = 4, .seq = 1024, .global_batch = 12};
  const auto with = [&](const auto& change) {
    Layout layout = data;
    change(layout);
    return traffic_of(model, layout);
  };
  EXPECT_THAT(with([](Layout& l) { l.sharding = Sharding::none; }),
              UnorderedElementsAre(Pair("allreduce of gradients", weights)));
  EXPECT_THAT(traffic_of(model, data),
              UnorderedElementsAre(Pair("allgather of weights", weights),
                                   Pair("reducescatter of gradients", weights)));
  EXPECT_THAT(with([](Layout& l) { l.sharding = Sharding::full; }),
              UnorderedElementsAre(Pair("allgather of weights", 3 * 2 * weights),
                                   Pair("reducescatter of gradients", 3 * weights)));
  EXPECT_THAT(
      with([](Layout& l) { l.tp = 4, l.seq_parallel = false, l.recompute = Recompute::full; }),
      UnorderedElementsAre(Pair("allreduce of activations", 12 * (8 * 6 + 2) * block)));
  EXPECT_THAT(with([](Layout& l) { l.tp = 4; }),
              UnorderedElementsAre(Pair("allgather of activations", 12 * (8 * 6 + 2) * block),
                                   Pair("reducescatter of activations", 12 * (8 * 4 + 2) * block)));
  EXPECT_EQ(with([](Layout& l) { l.cp = 4; })["sendrecv of keys"],
            12 * 8 * 3 * 3 * (2 * block / 4));
  EXPECT_EQ(with([](Layout& l) { l.pp = 4, l.vpp = 2; })["send of activations"], 12 * 2 * block);
  model.experts = 8;
  model.top_k = 2;
  EXPECT_EQ(with([](Layout& l) { l.ep = 4; })["alltoall of tokens"], 3 * 8 * 4 * 2 * block);
}

TEST(StepWorkload, ItsFileReplaysToTheSameStep) {
  StepPredictor predictor = predictor_on("h100");
  Transformer model = small_model();
  model.experts = 4;
  model.top_k = 2;
  const StepPrediction step = predictor.predict(model, {.gpus = 8,
                                                        .tp = 2,
                                                        .pp = 2,
                                                        .vpp = 2,
                                                        .ep = 2,
                                                        .seq = 1024,
                                                        .global_batch = 8,
                                                        .expert_skew = 1.5});
  EXPECT_GT(step.job().breakdown.straggling, Time{});
  const tuner::JobOptions simple{.protocols = "simple", .channels = 8};
  const tuner::Job job({preset("h100"), 1, 8}, simple.applied_to(tuner::Settings::from({})),
                       simple);
  const Workload saved = parse_workload(workload_text(step.step->workload), "saved");
  EXPECT_NEAR(sweep::replay(job, saved, {}).replay.step() / step.time(), 1, 1e-6);
}

// SimuMax (Moore Threads, Apache-2.0) measured these on eight B200: 12 layers of Llama 3 70B.
TEST(Memory, IsCloseToMegatronsOnThreeLayouts) {
  Transformer model = load_model("llama3-70b").completed();
  model.layers = 12;
  for (const auto& [tp, pp, gib] : {std::tuple{8, 1, 28.29}, {2, 1, 60.68}, {1, 2, 66.55}}) {
    const Layout layout{
        .gpus = 8, .tp = tp, .pp = pp, .seq = 4096, .global_batch = 32, .fp32_gradients = true};
    EXPECT_NEAR(static_cast<double>(memory_of(model, layout)[0].total().count) / 0x1p30 / gib, 1,
                0.05);
  }
}

TEST(Search, PruningLosesNothingAndKeepsWhatFits) {
  StepPredictor predictor = predictor_on("h100");
  ComputeFigures figures = predictor.machine().compute;
  figures.memory_gib = 3;
  predictor.set_figures(figures);
  const Layout start{.gpus = 4, .seq = 1024, .global_batch = 8};
  const SearchResult all = search_layouts(predictor, small_model(), start, {}, 1000);
  const SearchResult few = search_layouts(predictor, small_model(), start, {}, 2);
  EXPECT_LT(all.fitting, all.layouts);
  EXPECT_EQ(all.played, all.fitting);
  EXPECT_LT(few.played, all.played);
  ASSERT_EQ(few.best.size(), 2U);
  EXPECT_NEAR(few.best[1].time() / all.best[1].time(), 1, 1e-6);
  EXPECT_TRUE(std::ranges::all_of(all.best, &StepPrediction::fits));
}

TEST(Runs, AreReadHoweverTheyWereSaved) {
  const TrainingRuns file = parse_runs(
      "\xEF\xBB\xBFOur runs\r\n\r\nLayers;Hidden;Heads;Vocab;Seq;GPUs;TP;Global "
      "Batch;Step_S;Notes\r\n"
      "24;2.048;16;50.257;1.024;8;2;64;1,25;a\r\n;;;\r\n24;2048;16;50257;1024;8;1;64;;b\r\n",
      "runs");
  ASSERT_EQ(file.runs.size(), 2U);
  EXPECT_EQ(file.runs[0].model.hidden, 2048);
  EXPECT_EQ(file.runs[0].layout.micro_batches(), 16);
  EXPECT_EQ(file.runs[0].measured, Time{1.25e6});
  EXPECT_EQ(file.runs[1].measured, std::nullopt);
  EXPECT_THAT(file.notes, testing::Contains(HasSubstr("runs:4: there is no recompute")));
  EXPECT_THAT(
      [] { parse_runs("layers,hidden,heads,seq,gpus,tp\n2,64,4,8,8,3\n", "runs"); },
      ThrowsMessage<BadInput>(HasSubstr("runs:2: tp x pp x cp is 3, which does not divide 8")));
}

TEST(Fit, ToSmallModelsPredictsTheLargeOnesOfAMeasuredCluster) {
  std::vector<TrainingRun> small;
  std::vector<TrainingRun> large;
  for (const TrainingRun& run :
       load_runs(test::source_path("datasets/training/runs.csv"), "mpt-a100_40gb").runs) {
    if (run.layout.gpus == 8 && run.layout.seq % 4096 == 0)
      (run.model.hidden < 4096 ? small : large).push_back(run);
  }
  StepPredictor predictor = predictor_on("a100");
  ComputeFigures wrong = predictor.machine().compute;
  wrong.matrix_efficiency *= 0.8;
  wrong.attention_efficiency *= 1.5;
  predictor.set_figures(wrong);
  const ComputeFit fit = fit_figures(predictor, small);
  EXPECT_GT(fit.error_before, 0.1);
  EXPECT_LT(fit.error_after, 0.05);
  EXPECT_EQ(fit.after.fp8_efficiency, wrong.fp8_efficiency);
  ASSERT_EQ(large.size(), 5U);
  for (const TrainingRun& run : large)
    EXPECT_NEAR(predict_run(predictor, run).time() / *run.measured, 1, 0.1) << run.where;
}

TEST(StepCommand, ASavedFitPredictsAsTheFitDid) {
  const test::Scratch scratch;
  const std::string runs =
      scratch.write("runs.csv",
                    "layers,hidden,heads,vocab,seq,gpus,global_batch,step_s\n"
                    "8,1024,8,32000,2048,1,4,0.05\n8,2048,16,32000,2048,1,4,\n");
  const std::string step = "step --format csv --runs " + runs;
  const test::Outcome fitted = test::run_lockstep(
      fmt::format("{} --machine mi300x --fit {} --save {}", step, runs, scratch.path("mine.toml")));
  ASSERT_EQ(fitted.status, 0) << fitted.err;
  const auto predicted = [](const std::string& csv) {
    std::vector<double> seconds;
    Lines lines(csv);
    const Tokens header = split_list(*lines.next(), ',');
    const auto column = std::ranges::find(header, "predicted_s") - header.begin();
    while (const auto line = lines.next())
      seconds.push_back(*number_in<double>(split_list(*line, ',').at(column)));
    return seconds;
  };
  EXPECT_THAT(predicted(fitted.out),
              testing::ElementsAre(testing::DoubleNear(0.05, 0.001), testing::Gt(0.05)));
  EXPECT_THAT(predicted(test::run_lockstep(step + " --machine " + scratch.path("mine.toml")).out),
              testing::Pointwise(testing::DoubleNear(1e-5), predicted(fitted.out)));
  EXPECT_EQ(load_machine(scratch.path("mine.toml")).compute.fitted_runs, 1);
}

TEST(StepCommand, ShowsTheSpreadOfEcmpAndATimeline) {
  const test::Scratch scratch;
  const std::string machine =
      scratch.write("thin.toml",
                    "version = 1\npreset = \"h100\"\n[fabric]\nkind = \"fat-tree\"\nnodes_per_leaf "
                    "= 1\noversubscription = 2\n");
  const auto [status, out, err] =
      test::run_lockstep(fmt::format("step --forward 1ms --backward 2ms --message-bytes 64M --pp 2 "
                                     "--gpus 16 --machine {} --report {}",
                                     machine, scratch.path("step.html")));
  ASSERT_EQ(status, 0) << err;
  EXPECT_THAT(out, testing::AllOf(HasSubstr("over 5 draws of ECMP's paths"),
                                  HasSubstr("NCCL_IB_QPS"), HasSubstr("bound by leaf")));
  EXPECT_THAT(read_file(scratch.path("step.html"), 4_MiB), HasSubstr(">rank 0 sendforward<"));
}

TEST(StepCommand, BadInputNamesItsCause) {
  for (const auto& [flags, cause] :
       {std::pair{"", "give --model"},
        {"--model llama9", "unknown model 'llama9'"},
        {"--layers 2 --hidden 64 --heads 4 --vocab 9", "the sequence length is not given"},
        {"--model llama3-8b --gpus 24 --tp 3", "tp 3 does not divide the 32 heads"},
        {"--model llama3-8b --global-batch 12", "12 is no multiple of dp 8"},
        {"--model llama3-8b --precision fp8", "has no fp8"},
        {"--forward 1ms,2ms --backward 1ms --pp 4", "there are 2 times of forward passes"}}) {
    const auto [status, out, err] =
        test::run_lockstep(fmt::format("step --machine a100 {}", flags));
    EXPECT_EQ(status, 2) << flags;
    EXPECT_THAT(err, HasSubstr(cause));
  }
}

}  // namespace
}  // namespace lockstep::training
