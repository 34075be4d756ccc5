// Small pieces of device memory, cut from a few large allocations. Nothing goes back to the device
// before the arena ends.
#pragma once

#include <map>
#include <vector>

#include "backend/device.hpp"

namespace lockstep::runtime {

struct Allocation {
  std::byte* address = nullptr;  ///< on the device, at a 256-byte boundary
  Bytes size;
  std::size_t slab = 0;
};

/// Not safe for several threads.
class Arena {
 public:
  Arena(backend::Device& device, backend::MemoryKind kind, Bytes slab_size)
      : device_(device), kind_(kind), slab_size_(slab_size) {}

  /// Allocates now, so that taking this much later needs no call to the device.
  void reserve(Bytes size);
  /// Zeroed, unless it has been given back before.
  Allocation take(Bytes size);
  /// Takes room for `contents` and copies them there.
  Allocation store(std::span<const std::byte> contents);
  /// It serves a later request for the same size.
  void give_back(const Allocation& allocation) { spare_.emplace(allocation.size, allocation); }

  const backend::Memory& slab_of(const Allocation& allocation) const {
    return slabs_[allocation.slab];
  }

 private:
  backend::Device& device_;
  backend::MemoryKind kind_;
  Bytes slab_size_;
  std::vector<backend::Memory> slabs_;
  Bytes used_;  ///< of the last slab
  std::multimap<Bytes, Allocation> spare_;
};

}  // namespace lockstep::runtime
