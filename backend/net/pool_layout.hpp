// How a staging pool grows. The proxy allocates by it, and `lockstep budget` predicts by it.
#pragma once

#include <span>
#include <vector>

#include "base/units.hpp"

namespace lockstep::net {

/// A pool is a list of slabs, each a whole number of huge pages and registered once. FIFOs are cut
/// from them as they are first used, and last as long as the pool.
class PoolLayout {
 public:
  struct Spot {
    std::size_t slab;
    Bytes offset;
  };

  /// Adds a slab if none has room.
  Spot place(Bytes bytes);

  std::span<const Bytes> slabs() const { return slabs_; }
  Bytes bytes() const { return total_; }

 private:
  std::vector<Bytes> slabs_;
  std::vector<Bytes> used_;
  Bytes total_;
};

}  // namespace lockstep::net
