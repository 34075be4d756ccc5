#include "runtime/proxy/user_buffers.hpp"

#include <bit>

namespace lockstep::runtime {
namespace {

int size_class(Bytes size) { return static_cast<int>(std::bit_width(size.count)); }

std::uintptr_t as_number(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}

}  // namespace

void UserBuffers::add(const std::byte* start, Bytes size, Regions regions) {
  const std::scoped_lock lock(mutex_);
  Buffer& buffer = by_size_[size_class(size)][{as_number(start), size}];
  ++buffer.registrations;
  buffer.regions = std::move(regions);
}

void UserBuffers::remove(const std::byte* start, Bytes size) {
  const std::scoped_lock lock(mutex_);
  Buffers& buffers = by_size_[size_class(size)];
  const auto found = buffers.find({as_number(start), size});
  if (found != buffers.end() && --found->second.registrations == 0) buffers.erase(found);
}

bool UserBuffers::reaches(const std::byte* start, Bytes size) const {
  const std::scoped_lock lock(mutex_);
  return holder_of(start, size) != nullptr;
}

std::shared_ptr<const net::Region> UserBuffers::region_of(const std::byte* start, Bytes size,
                                                          int nic) const {
  const std::scoped_lock lock(mutex_);
  const Buffer* buffer = holder_of(start, size);
  return buffer != nullptr ? buffer->regions[nic] : nullptr;
}

/// A buffer of class c is under 2^c bytes long, so only those that start less than that before the
/// range's end can hold it. Unless they overlap, that is two at most.
const UserBuffers::Buffer* UserBuffers::holder_of(const std::byte* start, Bytes size) const {
  const std::uintptr_t end = as_number(start) + size.count;
  for (auto of_size = by_size_.lower_bound(size_class(size)); of_size != by_size_.end();
       ++of_size) {
    const auto& [bits, buffers] = *of_size;
    for (auto at = buffers.lower_bound({as_number(start) + 1, 0_B}); at != buffers.begin();) {
      const auto& [range, buffer] = *--at;
      if (size_class(Bytes{end - range.first}) > bits) break;
      if (end - range.first <= range.second.count && !buffer.regions.empty()) return &buffer;
    }
  }
  return nullptr;
}

}  // namespace lockstep::runtime
