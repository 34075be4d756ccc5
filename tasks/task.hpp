// A *task* is one piece of work that a user can ask for, such as a simulation or a calibration: its
// options, their checks, the work, and the columns of its result. The program offers each task as a
// subcommand, and the C++ API and the Python package as a function. All three set the options that
// the task declares and then run it in a Session of their own, so they cannot come to differ.
#pragma once

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <functional>
#include <span>
#include <string_view>

#include "tasks/session.hpp"

namespace lockstep::tasks {

enum class Exit { fine = 0, finding = 1, bad_input = 2 };

/// Does the work once the options are set. It may also throw BadInput or Failure.
using Work = std::function<Exit(Session&)>;

/// How Ctrl-C ends the program. A task that prints rows for a long time, or has workers to stop,
/// winds down: it must then call stop_if_interrupted() often.
enum class OnCtrlC : std::uint8_t { ends_at_once, winds_down };

struct Task {
  std::string_view name;
  std::string_view summary;
  std::string_view example;    ///< a whole command line, for --help
  Work (*declare)(CLI::App&);  ///< adds the options
  OnCtrlC on_ctrl_c = OnCtrlC::ends_at_once;
};

extern const Task kCalibrateTask, kExplainTask, kImportTask, kPlanTask, kTuneTask, kVerifyTask;
extern const Task kReplayTask, kSimTask, kStepTask;

/// Those that this build has.
std::span<const Task* const> all_tasks();
/// Throws BadInput.
const Task& task_named(std::string_view name);

}  // namespace lockstep::tasks
