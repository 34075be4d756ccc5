// From slow transfers to the fewest devices that explain them.
#pragma once

#include "probe/survey.hpp"

namespace lockstep::probe {

struct Finding {
  /// "node 1 NIC 3 (mlx5_3)", "node 0 link between GPU 2 and GPU 5", "node 4". Suspects that the
  /// readings cannot tell apart are joined by " or ".
  std::string culprit;
  std::string symptom;  ///< "runs at 25% of the usual rate in 31 transfers"
  std::string fault;    ///< the --fault that plants it in the simulator, if there is one
  std::optional<DegradedPart> part;  ///< for a machine file, if it is one NIC or GPU link
};

/// A transfer is slow if it is more than `tolerance` under the usual rate for its kind. Sets each
/// reading's culprit.
std::vector<Finding> diagnose(std::span<Series> series, const Site& site, double tolerance);

}  // namespace lockstep::probe
