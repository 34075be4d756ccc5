// The buffers that users have registered, as the NICs know them.
#pragma once

#include <map>
#include <mutex>

#include "backend/net/transport.hpp"

namespace lockstep::runtime {

/// Ranges may overlap or repeat. Any thread may look one up, in logarithmic time.
class UserBuffers {
 public:
  /// One for each of the job's NICs; null for those that this rank does not use.
  using Regions = std::vector<std::shared_ptr<const net::Region>>;

  /// With no regions, it records a buffer that the NICs cannot reach.
  void add(const std::byte* start, Bytes size, Regions regions);
  /// Removes one registration of exactly this range.
  void remove(const std::byte* start, Bytes size);

  /// Whether one registration that the NICs reach holds the whole range.
  bool reaches(const std::byte* start, Bytes size) const;
  /// That registration's region on one NIC, or null.
  std::shared_ptr<const net::Region> region_of(const std::byte* start, Bytes size, int nic) const;

 private:
  struct Buffer {
    int registrations = 0;
    Regions regions;  ///< of the latest
  };
  using Buffers = std::map<std::pair<std::uintptr_t, Bytes>, Buffer>;  ///< by start and size

  const Buffer* holder_of(const std::byte* start, Bytes size) const;

  mutable std::mutex mutex_;
  std::map<int, Buffers> by_size_;  ///< by the bits that their sizes take
};

}  // namespace lockstep::runtime
