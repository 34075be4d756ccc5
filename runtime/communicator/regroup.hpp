// New jobs from the ranks of an old one.
#pragma once

#include "runtime/communicator/communicator.hpp"

namespace lockstep::runtime {

/// Collective. The ranks that gave this colour, by key and then by rank; none for a negative
/// colour.
std::vector<Rank> split_members(Mesh& mesh, int colour, int key);

/// The ranks that are not excluded. Throws BadInput if this one is.
std::vector<Rank> shrink_members(const Mesh& mesh, std::span<const int> excluded);

/// Each of `members` calls it, and no other rank need be alive.
Admission admit_to_child(Communicator& parent, const std::vector<Rank>& members,
                         const tuner::Settings& settings);

}  // namespace lockstep::runtime
