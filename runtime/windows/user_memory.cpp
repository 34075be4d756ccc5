#include "runtime/windows/user_memory.hpp"

#include <atomic>
#include <map>

#include "base/forks.hpp"

namespace lockstep::runtime {
namespace {

struct UserAllocation {
  std::shared_ptr<backend::Device> device;
  backend::Memory memory;
  int made_at_depth = fork_depth();
};

struct UserAllocations {
  std::mutex mutex;
  std::map<const std::byte*, std::shared_ptr<const UserAllocation>> by_address;
  std::atomic<std::uint64_t> frees = 0;
};

}  // namespace

std::byte* allocate_for_user(std::shared_ptr<backend::Device> device, Bytes size) {
  backend::Memory memory = device->allocate(size, backend::MemoryKind::device);
  std::byte* const address = memory.device;
  auto allocation =
      std::make_shared<const UserAllocation>(UserAllocation{std::move(device), std::move(memory)});
  auto& all = process_state<UserAllocations>();
  const std::scoped_lock lock(all.mutex);
  std::swap(all.by_address[address], allocation);
  return address;
}

bool free_for_user(const void* address) {
  auto& all = process_state<UserAllocations>();
  std::unique_lock lock(all.mutex);
  const auto found = all.by_address.find(static_cast<const std::byte*>(address));
  if (found == all.by_address.end()) return false;
  // A forked child cannot use its parent's GPU runtime, even to free.
  if (found->second->made_at_depth != fork_depth()) return true;
  std::shared_ptr<const UserAllocation> allocation = std::move(found->second);
  all.by_address.erase(found);
  lock.unlock();
  // The lease ends, and that is counted, before the address can come back.
  const UserAllocation doomed = *std::exchange(allocation, nullptr);
  ++all.frees;
  return true;
}

std::uint64_t user_frees() { return process_state<UserAllocations>().frees; }

Lease::Lease(const std::byte* address) {
  auto& all = process_state<UserAllocations>();
  const std::scoped_lock lock(all.mutex);
  const auto after = all.by_address.upper_bound(address);
  if (after == all.by_address.begin()) return;
  const auto& [start, allocation] = *std::prev(after);
  if (std::less()(address, start + allocation->memory.size.count)) allocation_ = allocation;
}

}  // namespace lockstep::runtime
