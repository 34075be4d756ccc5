// The buffers of one transfer that lie on this node: filled before it, and checked after it.
#pragma once

#include "backend/check/patterns.hpp"
#include "probe/real/host.hpp"

namespace lockstep::probe {

/// Offsets into every source and every sink.
struct CopyRange {
  Bytes from;
  Bytes to;
  Bytes bytes;
};

/// A missing source or sink is replaced by a tile in the engine's own memory, small enough to stay
/// in its cache. So a transfer that only reads or only writes can be checked too.
class Payload {
 public:
  /// All nodes must give the same seed. Throws Failure.
  Payload(const Host& host, const Transfer& transfer, std::uint64_t seed);

  std::vector<Buffer> sources;
  std::vector<Buffer> sinks;
  std::vector<std::vector<CopyRange>> sub_executors;  ///< the work of each, in order

  /// The 4-byte words of the sinks that are not the sum of the sources.
  std::uint64_t count_wrong() const;

 private:
  void deal(const Transfer& transfer);
  void fill(const Buffer& source, Rank term) const;

  check::Pattern pattern_;
  bool overwrites_;  ///< each sub-executor's stretches all go to its one tile
};

}  // namespace lockstep::probe
