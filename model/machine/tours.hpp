// Packs a graph of links with closed tours, so that rings along them load every link alike.
#pragma once

#include <vector>

namespace lockstep {

/// [from][to]: how many parallel links join two vertices.
using LinkWidths = std::vector<std::vector<int>>;

/// Every vertex once, starting from vertex 0. The last has a link back to the first.
using Tour = std::vector<int>;

/// As many tours as fit, for the load that they put on the busiest link; none if the graph has no
/// tour. A full mesh of eight gives seven tours that use each link once. Meshes of four and six
/// have no such cover (Tillson, 1980), and get twice the tours, using each link twice.
std::vector<Tour> balanced_tours(const LinkWidths& widths);

}  // namespace lockstep
