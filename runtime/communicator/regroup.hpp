// New jobs from the ranks of an old one.
#pragma once

#include "runtime/communicator/communicator.hpp"

namespace lockstep::runtime {

/// The ranks that are not excluded. Throws BadInput if this one is.
std::vector<Rank> survivors_of(const Mesh& mesh, std::span<const int> excluded);

// Of `child`, these two need only the settings and the stop source. If a peer fails them, they name
// it by its rank in the parent.

/// Collective. The communicator of the ranks that gave this colour, ordered by key and then by
/// rank; null for a negative colour.
std::shared_ptr<Communicator> split(Communicator& parent, int colour, int key, Admission child);

/// Each of the survivors calls it, and no other rank need be alive.
std::shared_ptr<Communicator> shrink(Communicator& parent, Team survivors, Admission child);

}  // namespace lockstep::runtime
