// The subcommands that are tasks, and so functions of the C++ API and of Python too.
#include <deque>

#include "cli/command.hpp"
#include "cli/terminal.hpp"

namespace lockstep::cli {
namespace {

Exit run_in_terminal(const tasks::Work& work) {
  struct ClearsProgress {
    ~ClearsProgress() { clear_progress(); }
  } const on_leaving;
  return work(terminal());
}

Action declare_task(const tasks::Task& task, CLI::App& app) {
  const tasks::Work work = task.declare(app);
  // A library call hands back what it has made. The program has only a file to leave it in.
  if (CLI::Option* output = app.get_option_no_throw("--output")) output->required();
  if (task.on_ctrl_c == tasks::OnCtrlC::ends_at_once)
    return [work] { return run_in_terminal(work); };
  return [work] {
    Exit status = Exit::fine;
    run_interruptibly([&] { status = run_in_terminal(work); });
    return status;
  };
}

const std::deque<Command> kTaskCommands = [] {
  std::deque<Command> commands;
  for (const tasks::Task* task : tasks::all_tasks()) {
    commands.emplace_back(task->name, task->summary, task->example,
                          [task](CLI::App& app) { return declare_task(*task, app); });
  }
  return commands;
}();

}  // namespace
}  // namespace lockstep::cli
