// The parts of a cluster that can make a transfer slow.
#pragma once

#include <map>
#include <set>

#include "model/machine/cluster.hpp"
#include "probe/transfer.hpp"

namespace lockstep::probe {

struct Suspect {
  /// From the widest to the narrowest.
  enum class Kind : std::uint8_t { node, nic, gpu, pcie, numa, path, link, memory };
  /// A device can be slow in one direction. For a path or a link, `out` is from `a` to `b`.
  enum class Way : std::uint8_t { both, out, in };

  Kind kind;
  int node;
  int a = 0;  ///< the device; for a path, the other node
  int b = 0;  ///< the GPU at a link's other end
  Way way = Way::both;

  friend auto operator<=>(const Suspect&, const Suspect&) = default;
};

std::string suspect_name(const Suspect& suspect, const Site& site);

/// The --fault that multiplies its rate by `factor`; empty if the simulator has none.
std::string planting(const Suspect& suspect, double factor);

/// Nothing unless it is a NIC or a GPU link that the site's machine has.
std::optional<DegradedPart> as_degraded(const Suspect& suspect, const Site& site, double factor);

class SuspectFinder {
 public:
  explicit SuspectFinder(const Machine& machine);

  /// Each that the transfer passes: in the direction that it goes, and as a whole.
  std::set<Suspect> suspects_in(const Transfer& transfer) const;

 private:
  Cluster cluster_;  ///< one node
  std::map<Resource, std::pair<int, int>> links_;
};

}  // namespace lockstep::probe
