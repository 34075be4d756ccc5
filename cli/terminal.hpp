// The program's session: settings come from the environment, results go to standard output, and
// warnings and progress to standard error.
#pragma once

#include "tasks/session.hpp"

namespace lockstep::cli {

/// The program has only the one.
tasks::Session& terminal();

/// Takes the progress bar off the screen, for what does not print through the session.
void clear_progress();

}  // namespace lockstep::cli
