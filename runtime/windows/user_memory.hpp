// The memory that ncclMemAlloc gives out. Allocators free it without deregistering it, and its
// address then comes back with other pages behind it. A registration must not outlive that.
#pragma once

#include <optional>

#include "backend/device.hpp"

namespace lockstep::runtime {

std::byte* allocate_for_user(std::shared_ptr<backend::Device> device, Bytes size);
/// False if `address` is not one that the function above has given.
bool free_for_user(const void* address);
/// It changes with each free, so that a holder of many leases need not look at them until then.
std::uint64_t user_frees();

/// Tells whether the allocation that an address lay in has been freed since. For memory from
/// elsewhere it never says so.
class Lease {
 public:
  Lease() = default;
  explicit Lease(const std::byte* address);

  bool has_ended() const { return allocation_ && allocation_->expired(); }

 private:
  std::optional<std::weak_ptr<const void>> allocation_;
};

}  // namespace lockstep::runtime
