#include "runtime/failover/detours.hpp"

#include <algorithm>

namespace lockstep::runtime {

std::vector<std::vector<NicPath>> detours_from(NicPath home, int nics, bool crosses_rails,
                                               int width, std::uint64_t turn) {
  std::vector<std::vector<NicPath>> batches;
  // No two paths with the same shift share a NIC.
  for (int shift = 0; shift < (crosses_rails ? nics : 1); ++shift) {
    std::vector<NicPath> paths;
    paths.reserve(nics);
    for (int own = 0; own < nics; ++own) paths.push_back({own, (own + shift) % nics});
    std::erase(paths, home);
    for (std::size_t i = 0; i < paths.size(); ++i) {
      if (i % width == 0) batches.emplace_back();
      batches.back().push_back(paths[(turn + i) % paths.size()]);
    }
  }
  return batches;
}

}  // namespace lockstep::runtime
