// A child that is forked from a rank, such as a data loader's worker, gets a copy of the library's
// memory and descriptors but none of its threads. These keep that copy from doing harm.
#pragma once

#include <mutex>

namespace lockstep {

/// Closes the socket in every child, whether or not it calls exec. Otherwise it would stay open
/// when this process dies, and peers would not see the death. Closing it here needs no further
/// call.
void keep_from_children(int socket);

/// Makes fork wait for the mutex, so that no child gets it locked by a thread that it does not
/// have. The mutex must never be destroyed, and its holders must take no other such mutex.
void hold_during_forks(std::mutex& mutex);

/// It is higher in a child than in its parent, so an object that keeps it can tell that it was
/// inherited. Unlike getpid, it makes no system call.
int fork_depth();

/// State of the whole process, with a member `mutex`. It is never destroyed, since programs call
/// the library from their own static destructors.
template <typename State>
State& process_state() {
  static State* const state = [] {
    auto* made = new State;
    hold_during_forks(made->mutex);
    return made;
  }();
  return *state;
}

}  // namespace lockstep
