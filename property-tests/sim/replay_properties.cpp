#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/support/machines.hpp"
#include "training/predictor.hpp"

namespace lockstep::training {
namespace {

template <typename Value>
Value one_of(std::initializer_list<Value> values) {
  return *rc::gen::noShrink(rc::gen::elementOf(std::vector(values)));
}

Layout any_layout() {
  Layout layout{.tp = one_of({1, 2}),
                .pp = one_of({1, 2, 3, 4}),
                .cp = one_of({1, 1, 2}),
                .seq = 256,
                .sharding = one_of(
                    {Sharding::none, Sharding::optimizer, Sharding::gradients, Sharding::full}),
                .recompute = one_of({Recompute::none, Recompute::selective, Recompute::full}),
                .overlap = one_of({false, true}),
                .seq_parallel = one_of({false, true})};
  const int dp = one_of({1, 2});
  layout.gpus = layout.tp * layout.pp * layout.cp * dp;
  layout.vpp = layout.pp > 1 ? one_of({1, 2}) : 1;
  layout.ep = one_of({1, dp});
  layout.expert_skew = one_of({1.0, 1.5});
  layout.global_batch = dp * one_of({1, 2, 3, 5, 7});
  return layout;
}

/// Its links are slow enough to be fought over. It is kept, so that no call is simulated twice.
StepPredictor& predictor_for(FabricKind fabric, int gpus, bool unfolded) {
  static std::map<std::tuple<FabricKind, int, bool>, StepPredictor> known;
  Platform platform{test::mesh_machine(2), tuner::Settings::from({{"NCCL_PROTO", "simple"}})};
  platform.machine.capabilities.channels = 1;
  platform.machine.compute = {.matrix_tflops = 100, .memory_gib = 80, .host_us = 1};
  platform.machine.fabric = {.kind = fabric, .nodes_per_leaf = 2, .oversubscription = 2};
  for (Nic& nic : platform.machine.nics) nic.rate = Rate::gb_per_s(5);
  // Starts that differ by too little to matter still tell the ranks apart.
  for (int rank = 0; unfolded && rank < gpus; ++rank) {
    platform.simulation.faults.push_back(
        {.kind = sim::Fault::Kind::late_rank, .rank = Rank{rank}, .delay = Time{1e-5 * rank}});
  }
  return known.try_emplace({fabric, unfolded ? gpus : 0, unfolded}, platform).first->second;
}

RC_GTEST_PROP(Step, AnyLayoutRunsAndFoldingChangesNothing, ()) {
  const Layout layout = any_layout();
  const Transformer model = Transformer{.layers = 7,
                                        .hidden = 128,
                                        .heads = 4,
                                        .vocab = 512,
                                        .tied_embeddings = one_of({false, true}),
                                        .experts = 2,
                                        .top_k = 1,
                                        .dense_layers = 2}
                                .completed();
  const FabricKind fabric = one_of({FabricKind::single_switch, FabricKind::fat_tree});
  StepPredictor& folding = predictor_for(fabric, layout.gpus, false);
  const StepPrediction folded = folding.predict(model, layout);
  const StepPrediction whole = predictor_for(fabric, layout.gpus, true).predict(model, layout);
  RC_ASSERT(whole.replayed.replay.ranks_played == layout.gpus);
  RC_ASSERT(std::abs(folded.time() / whole.time() - 1) < 1e-4);
  RC_ASSERT(least_step(model, layout, folding.machine()).count() <= folded.time().count());
  const sim::Breakdown& parts = folded.job().breakdown;
  const Time sum =
      parts.computation + parts.idle + parts.bubble + parts.straggling + parts.communication;
  RC_ASSERT(std::abs(sum / folded.time() - 1) < 1e-4);
}

RC_GTEST_PROP(Step, AnyPipelineRunsToItsEndNoSoonerThanTheTextbooks, ()) {
  const int stages = *rc::gen::inRange(2, 7);
  const Layout layout{.gpus = stages,
                      .pp = stages,
                      .vpp = *rc::gen::inRange(1, 4),
                      .global_batch = *rc::gen::inRange(1, 16),
                      .overlap = one_of({false, true})};
  const Time step = predictor_for(FabricKind::single_switch, stages, false)
                        .predict(TimedPasses{{Time{1e4}}, {Time{2e4}}}, layout)
                        .time();
  RC_ASSERT(step.count() >= 3e4 * (layout.global_batch * layout.vpp + stages - 1));
}

}  // namespace
}  // namespace lockstep::training
