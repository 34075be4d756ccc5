// A schedule from a file, as an algorithm. It has its own channels and its own division of the
// call.
#include "model/algorithms/algorithm.hpp"
#include "model/names.hpp"
#include "model/schedule/translation.hpp"

namespace lockstep {
namespace {

std::optional<std::string> schedule_obstacle(const Task& task) {
  const Schedule* schedule = task.choice.schedule;
  if (schedule == nullptr) return "needs a file: give --schedule, or set LOCKSTEP_SCHEDULES";
  std::optional<std::string> why = schedule->misfit(task.call, task.topology.ranks());
  if (!why) why = machine_obstacle(*schedule, task.topology);
  if (!why && task.choice.protocol != schedule->protocol)
    why = fmt::format("has the protocol {}", schedule->protocol);
  if (!why) return std::nullopt;
  return fmt::format("{} {}", schedule->origin, *why);
}

void emit_from_schedule(const Channel& channel, PlanBuilder& builder) {
  const Schedule& schedule = *channel.choice.schedule;
  translate(schedule, channel.topology, channel.call, channel.rank, builder);
}

}  // namespace

const AlgorithmDefinition kFromSchedule{can_be_scheduled,
                                        schedule_obstacle,
                                        [](const Task&) { return Division{.has_channels = false}; },
                                        emit_from_schedule,
                                        {.from_file = true}};

}  // namespace lockstep
