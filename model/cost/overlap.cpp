#include "model/cost/overlap.hpp"

#include <algorithm>

#include "model/cost/cost.hpp"
#include "model/cost/plan_sample.hpp"

namespace lockstep {
namespace {

/// nccl-tests and rccl-tests run 20 calls, and average over the ranks. The chain fills once for all
/// of those calls, and the mean rank waits for half of that.
constexpr double kShareOfFilling = 0.5 / 20;

/// The launch, and then the work of the busiest thread block or link.
Time pace_of(const Topology& topology, const Call& call, Choice choice) {
  const cost::PlanSample sample(topology, call, choice);
  const cost::StepCosts& costs = sample.costs();
  Time busiest = costs.of(sample.traffic());
  for (cost::Stage stage : sample.stages()) {
    // The factors for streams are those of trees, whose two directions share the threads. And the
    // plan's short steps stand for lines that are passed on, so they count as one.
    stage.work.streams = false;
    const double slices = static_cast<double>(stage.slicing.steps - 1) + stage.slicing.tail;
    busiest = std::max(busiest, costs.in_thread_block(stage, slices));
  }
  return launch_time(topology.machine().performance, KernelKind::interpreter) + busiest;
}

}  // namespace

bool overlaps_in_a_row(const Topology& topology, const Call& call, Choice choice) {
  return (call.collective == Collective::broadcast || call.collective == Collective::reduce) &&
         choice.algorithm == Algorithm::ring && call.count > 0 && topology.ranks() > 1 &&
         (choice.channels == 1 || topology.balanced_rings() == 1);
}

Time time_in_a_row(const Topology& topology, const Call& call, Choice choice, Time alone) {
  if (!overlaps_in_a_row(topology, call, choice)) return alone;
  const Time modelled = predict(topology, call, choice).time;
  const double filling = std::max(1 - pace_of(topology, call, choice) / modelled, 0.0);
  return alone - std::min(alone, modelled) * filling * (1 - kShareOfFilling);
}

Time time_to_issue(const Topology& topology, int gpus_per_thread) {
  if (gpus_per_thread == 1) return {};
  if (const int most = topology.most_members(); gpus_per_thread > most)
    throw BadInput("a thread cannot drive {} GPUs: a node has {} at most", gpus_per_thread, most);
  return topology.machine().performance.enqueue * gpus_per_thread;
}

}  // namespace lockstep
