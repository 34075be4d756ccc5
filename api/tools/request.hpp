// From a caller's arguments to the options that a task declares.
#pragma once

#include "api/tools/states.hpp"

namespace lockstep {

/// Sets the task's options as its subcommand's flags would, with the same checks, and runs it. A
/// handle goes into the session under a name, which the option then gives in place of a path.
/// Throws BadInput, and what the task throws.
void run_request(tasks::Session& session, const std::string& task, const api::Argument& operands,
                 const api::Options& options);

}  // namespace lockstep
