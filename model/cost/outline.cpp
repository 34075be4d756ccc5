#include "model/cost/outline.hpp"

#include <algorithm>

#include "model/algorithms/planner.hpp"
#include "model/cost/each_instruction.hpp"
#include "model/cost/stage.hpp"

namespace lockstep {

Outline outline_of(const Topology& topology, const Call& call, Choice choice) {
  if (is_point_to_point(call.collective) || traits_of(choice.algorithm).on_engines) return {};
  const Plan plan = plan_channels(topology, call, choice, call.root, 0, 1);
  const int channels = channels_used(topology, call, choice);
  Occupancy occupancy = occupancy_of(topology, plan);
  occupancy.thread_blocks *= channels;
  occupancy.messages *= std::max(channels / channel_period(topology, call, choice), 1);

  const Performance& performance = topology.machine().performance;
  std::vector<Time> busy(plan.thread_blocks.size() + 1);
  cost::each_instruction(topology, plan, [&](const Cursor& at, int thread_block, cost::Ordinals) {
    const std::uint64_t full_steps =
        std::max<std::uint64_t>(cost::SliceCounts::of(at.loop()).steps - 1, 1);
    busy[thread_block] += head_time(performance, step_work(topology, at, plan.rank), occupancy) *
                          static_cast<double>(full_steps * at.instruction().repeat);
  });

  std::vector<std::pair<FifoId, bool>> ends;
  for (const FifoUse& use : fifo_uses(plan)) ends.emplace_back(use.fifo, use.sends);
  std::ranges::sort(ends);
  const auto distinct =
      static_cast<std::uint64_t>(std::ranges::unique(ends).begin() - ends.begin());
  return {launch_time(performance, occupancy.kernel) + std::ranges::max(busy), distinct * channels};
}

}  // namespace lockstep
