// The paths that a connection tries when its own has broken.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace lockstep::runtime {

/// A NIC of this rank and one of its peer, by number.
struct NicPath {
  int own = 0;
  int far = 0;

  friend auto operator<=>(NicPath, NicPath) = default;
};

/// Every path but `home`, in batches of up to `width` that are tried at once. Rails come first,
/// since every fabric joins the two ends of a rail. Connections with different `turn`s begin at
/// different ones.
std::vector<std::vector<NicPath>> detours_from(NicPath home, int nics, bool crosses_rails,
                                               int width, std::uint64_t turn);

}  // namespace lockstep::runtime
