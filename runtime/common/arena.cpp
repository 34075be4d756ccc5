#include "runtime/common/arena.hpp"

#include <bit>

namespace lockstep::runtime {

void Arena::reserve(Bytes size) {
  if (!slabs_.empty() && used_ + size <= slabs_.back().size) return;
  slabs_.push_back(device_.allocate(std::max(size, slab_size_), kind_));
  used_ = {};
}

Allocation Arena::take(Bytes size) {
  size = round_up(size, 256_B);
  if (const auto spare = spare_.extract(size)) return spare.mapped();
  reserve(size);
  const Allocation allocation{slabs_.back().on_device<std::byte>(used_), size, slabs_.size() - 1};
  used_ += size;
  return allocation;
}

Allocation Arena::store(std::span<const std::byte> contents) {
  // Few distinct sizes, so that what is given back gets used again.
  const Allocation allocation = take(Bytes{std::bit_ceil(contents.size())});
  device_.copy_now({allocation.address, contents.data(), Bytes{contents.size()}});
  return allocation;
}

}  // namespace lockstep::runtime
