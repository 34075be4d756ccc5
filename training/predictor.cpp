#include "training/predictor.hpp"

#include <algorithm>

#include "backend/sim/adaptation.hpp"
#include "sweep/step_range.hpp"

namespace lockstep::training {

MemoryUse StepPrediction::peak_memory() const {
  return memory.empty()
             ? MemoryUse{}
             : std::ranges::max(memory, {}, [](const MemoryUse& use) { return use.total().count; });
}

StepPredictor::StepPredictor(Platform platform)
    : platform_(std::move(platform)),
      replayer_(sweep::planner_for(platform_.settings, platform_.choice), platform_.simulation) {
  set_figures(compute_figures_of(platform_.machine));
}

int StepPredictor::ranks_per_node() const {
  return platform_.ranks_per_node.value_or(static_cast<int>(machine().gpus.size()));
}

StepPrediction StepPredictor::play(StepWorkload step, const Layout& layout, Range computation,
                                   std::optional<int> seeds, Trace* trace) {
  if (!topology_ || topology_->ranks() != layout.gpus) {
    const Topology ranks = placed(filled_with(machine(), layout.gpus, ranks_per_node()),
                                  platform_.placement, platform_.seed);
    topology_ = platform_.settings.applied_to(sim::adapted_to(ranks, platform_.known_faults));
  }
  StepPrediction prediction{layout, std::make_shared<const StepWorkload>(std::move(step))};
  prediction.replayed =
      sweep::replay(replayer_, *topology_, prediction.step->workload, computation, seeds, trace);
  return prediction;
}

StepPrediction StepPredictor::predict(const Transformer& model, const Layout& layout,
                                      std::optional<int> seeds, Trace* trace) {
  const Transformer whole = model.completed();
  StepPrediction prediction = play(step_workload(whole, layout, machine(), ranks_per_node()),
                                   layout, sweep::kernel_range(machine().compute), seeds, trace);
  prediction.tokens_per_s = layout.tokens_in_step() / (prediction.time().count() * 1e-6);
  prediction.utilisation = prediction.tokens_per_s * flops_per_token(whole, layout.seq) /
                           (layout.gpus * machine().compute.matrix_tflops * 1e12);
  prediction.memory = memory_of(whole, layout);
  prediction.fits = fits_in(prediction.memory, machine().compute.memory_gib);
  return prediction;
}

StepPrediction StepPredictor::predict(const TimedPasses& passes, const Layout& layout,
                                      std::optional<int> seeds, Trace* trace) {
  return play({pipeline_workload(passes, layout)}, layout, Range{}, seeds, trace);
}

}  // namespace lockstep::training
