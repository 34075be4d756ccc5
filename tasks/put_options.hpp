// What `bench` and `sim` share for the putsignal pattern.
#pragma once

#include <CLI/App.hpp>

#include "tasks/choice_options.hpp"

namespace lockstep::tasks {

inline void add_uneven_flag(CLI::App& app, bool& uneven) {
  app.add_flag("--uneven", uneven,
               "For putsignal: put 3/8, 9/8 or 12/8 of the even share to each peer");
}

/// Throws BadInput for flags that would have no effect on the pattern.
inline void check_put_flags(Collective pattern, const tuner::JobOptions& choice, bool uneven) {
  if (pattern != Collective::putsignal) {
    if (uneven) throw BadInput("--uneven is for putsignal, not {}", pattern);
  } else if (!choice.schedule.empty() ||
             !(choice.algorithms.empty() ||
               find_named<Algorithm>(choice.algorithms) == Algorithm::ce) ||
             !(choice.protocols.empty() ||
               find_named<Protocol>(choice.protocols) == Protocol::simple)) {
    throw BadInput("putsignal has only the algorithm ce and the protocol simple");
  }
}

}  // namespace lockstep::tasks
