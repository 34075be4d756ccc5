#include "tasks/task.hpp"

namespace lockstep::tasks {

std::span<const Task* const> all_tasks() {
  static constexpr std::array kAll{
      &kCalibrateTask, &kExplainTask, &kImportTask, &kPlanTask, &kTuneTask, &kVerifyTask,
#ifdef LOCKSTEP_SIM
      &kReplayTask,    &kSimTask,     &kStepTask,
#endif
  };
  return kAll;
}

const Task& task_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Task* task : all_tasks()) {
    if (task->name == name) return *task;
    names.push_back(task->name);
  }
  throw BadInput("this build of Lockstep has no task '{}': it has {}", name, fmt::join(names, " "));
}

void add_format_option(CLI::App& app, Format& format) {
  app.add_option_function<std::string>(
      "--format", [&format](const std::string& name) { format = parse<Format>(name); },
      "table (default), csv or json");
}

}  // namespace lockstep::tasks
