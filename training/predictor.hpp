// How fast a model trains on a machine: the step is written as a workload, and the simulator plays
// it.
#pragma once

#include "model/machine/placement.hpp"
#include "sweep/replayed_step.hpp"
#include "training/memory.hpp"
#include "training/step_workload.hpp"

namespace lockstep::training {

/// Where steps run. Each takes as many nodes as its layout has GPUs for.
struct Platform {
  Machine machine;
  tuner::Settings settings;
  tuner::JobOptions choice;
  sim::RunOptions simulation;
  std::optional<int> ranks_per_node;  ///< by default one for each GPU
  Placement placement = Placement::block;
  std::optional<std::uint64_t> seed;
  std::vector<sim::Fault> known_faults;  ///< that the job plans for: see sim::adapted_to
};

struct StepPrediction {
  Layout layout;
  std::shared_ptr<const StepWorkload> step;  ///< which `replayed` points into
  sweep::ReplayedStep replayed;
  // These are 0 or empty for timed passes, which have no model.
  double tokens_per_s = 0;
  double utilisation = 0;         ///< the model's FLOPs, over the GPUs' 16-bit peak
  std::vector<MemoryUse> memory;  ///< [stage]
  bool fits = true;

  const sim::JobReplay& job() const { return replayed.replay.jobs[0]; }
  Time time() const { return job().step; }
  MemoryUse peak_memory() const;
};

/// Remembers the calls that it has simulated, so later predictions are quicker.
class StepPredictor {
 public:
  /// Throws BadInput if the machine has no compute figures.
  explicit StepPredictor(Platform platform);

  /// With its compute figures, and without the settings.
  const Machine& machine() const { return platform_.machine; }
  void set_figures(const ComputeFigures& figures) { platform_.machine.compute = figures; }
  int ranks_per_node() const;

  /// `seeds` is as for sweep::replay, but by default 1. Throws as that does, and BadInput for a
  /// layout with a flaw.
  StepPrediction predict(const Transformer& model, const Layout& layout,
                         std::optional<int> seeds = 1, Trace* trace = nullptr);
  StepPrediction predict(const TimedPasses& passes, const Layout& layout,
                         std::optional<int> seeds = 1, Trace* trace = nullptr);

 private:
  StepPrediction play(StepWorkload step, const Layout& layout, Range computation,
                      std::optional<int> seeds, Trace* trace);

  Platform platform_;
  sim::Replayer replayer_;
  std::optional<Topology> topology_;  ///< of the last step
};

}  // namespace lockstep::training
