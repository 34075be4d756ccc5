// A training step as a workload, for the simulator to play.
#pragma once

#include "model/workload/workload.hpp"
#include "training/roofline.hpp"

namespace lockstep::training {

struct StepWorkload {
  Workload workload;
  std::vector<Work> work;           ///< [operation]: what a computation consists of
  std::vector<bool> between_nodes;  ///< [operation]: which of the two slowdowns a call has
};

/// `machine.compute` must hold its figures. Throws BadInput if the layout has a flaw.
StepWorkload step_workload(const Transformer& model, const Layout& layout, const Machine& machine,
                           int ranks_per_node);

/// No step can be shorter: some stage must compute for this long, or wait for earlier ones to.
Time least_step(const Transformer& model, const Layout& layout, const Machine& machine);

/// A pipeline whose passes have been timed, with all that happens inside a stage. Each list has one
/// time for all chunks, one for the chunks of each stage, or one for each chunk.
struct TimedPasses {
  std::vector<Time> forward;
  std::vector<Time> backward;
  Bytes message;  ///< that a rank sends to the next stage
};

/// Throws BadInput.
Workload pipeline_workload(const TimedPasses& passes, const Layout& layout);

}  // namespace lockstep::training
