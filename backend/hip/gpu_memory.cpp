#include "backend/hip/gpu_memory.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "backend/shared_memory.hpp"
#include "model/names.hpp"

namespace lockstep::backend {
namespace {

/// A process may open an allocation only once for each GPU, however many ranges of it it imports.
class OpenAllocations {
 public:
  std::shared_ptr<void> open(Gpu gpu, const MemoryHandle& handle) {
    const Name name{gpu.ordinal, handle.process, handle.key};
    const std::scoped_lock lock(mutex_);
    auto entry = open_.find(name);
    if (entry == open_.end()) {
      void* base = nullptr;
      gpu.driver.ipc_open(&base, {handle.key}, codes::kIpcLazyPeerAccess);
      entry = open_.emplace(name, Opened{base}).first;
    }
    ++entry->second.users;
    return {entry->second.base, [this, gpu, entry](void* base) {
              const std::scoped_lock closing(mutex_);
              if (--entry->second.users > 0) return;
              open_.erase(entry);
              release_handle(gpu, gpu.driver.ipc_close, base);
            }};
  }

 private:
  using Name = std::tuple<int, std::uint64_t, decltype(MemoryHandle::key)>;
  struct Opened {
    void* base;
    int users = 0;
  };

  std::mutex mutex_;
  std::map<Name, Opened> open_;
};

OpenAllocations& open_allocations() {
  static auto* const allocations = new OpenAllocations;
  return *allocations;
}

}  // namespace

Memory GpuMemory::allocate(Bytes size, MemoryKind kind) {
  if (kind == MemoryKind::shared_host) {
    Memory shared = allocate_shared(size);
    return register_host(shared.host, size, std::move(shared.owner));
  }
  try {
    return kind == MemoryKind::pinned ? allocate_pinned(size) : allocate_on_device(size, kind);
  } catch (const Failure& failure) {
    throw Failure("cannot allocate {} for GPU {}: {}", readable(size), gpu_.ordinal,
                  failure.what());
  }
}

Memory GpuMemory::allocate_on_device(Bytes size, MemoryKind kind) {
  // The drivers promise only 256 bytes of alignment.
  constexpr Bytes kAlignment = 4_KiB;
  const Bytes padded = size + kAlignment;
  const RelaxedScope scope(gpu_);
  const Driver& driver = gpu_.driver;
  void* base = nullptr;
  if (kind == MemoryKind::uncached) {
    base = driver.allocate_uncached(padded);
  } else {
    driver.malloc(&base, padded.count);
  }
  std::shared_ptr<void> owner = own_handle(gpu_, driver.free, base);
  driver.memset(base, 0, padded.count, stream_.get());
  driver.stream_synchronize(stream_.get());
  const Bytes start = round_up({reinterpret_cast<std::uintptr_t>(base)}, kAlignment);
  return {reinterpret_cast<std::byte*>(start.count), nullptr, size, std::move(owner)};
}

Memory GpuMemory::allocate_pinned(Bytes size) {
  const RelaxedScope scope(gpu_);
  const Driver& driver = gpu_.driver;
  const unsigned coherent = driver.vendor == Vendor::amd ? codes::kHipHostCoherent : 0;
  void* host = nullptr;
  driver.host_malloc(&host, std::max(size, 4_KiB).count, codes::kPortableAndMapped | coherent);
  std::fill_n(static_cast<std::byte*>(host), size.count, std::byte{});
  return map_host(static_cast<std::byte*>(host), size, own_handle(gpu_, driver.host_free, host));
}

Memory GpuMemory::register_host(std::byte* host, Bytes size, std::shared_ptr<void> keep) {
  const RelaxedScope scope(gpu_);
  const Driver& driver = gpu_.driver;
  const bool uncached =
      driver.vendor == Vendor::amd &&
      driver.host_register.attempt(host, size.count,
                                   codes::kPortableAndMapped | codes::kHipRegisterUncached) == 0;
  if (!uncached) driver.host_register(host, size.count, codes::kPortableAndMapped);
  std::shared_ptr<void> owner(host, [gpu = gpu_, keep = std::move(keep)](void* range) mutable {
    release_handle(gpu, gpu.driver.host_unregister, range);
    keep.reset();
  });
  return map_host(host, size, std::move(owner));
}

Memory GpuMemory::map_host(std::byte* host, Bytes size, std::shared_ptr<void> owner) {
  void* device = nullptr;
  gpu_.driver.device_address(&device, host, 0);
  const std::scoped_lock lock(mutex_);
  std::erase_if(host_ranges_, [](const auto& entry) { return entry.second.owner.expired(); });
  if (owner) host_ranges_[static_cast<std::byte*>(device)] = {host, size, owner};
  return {static_cast<std::byte*>(device), host, size, std::move(owner)};
}

std::byte* GpuMemory::host_address(const std::byte* address) {
  const std::scoped_lock lock(mutex_);
  const auto after = host_ranges_.upper_bound(address);
  if (after == host_ranges_.begin()) return nullptr;
  const auto& [start, range] = *std::prev(after);
  const auto offset = static_cast<std::uint64_t>(address - start);
  return offset < range.size.count && !range.owner.expired() ? range.host + offset : nullptr;
}

MemoryHandle GpuMemory::export_memory(const std::byte* address, Bytes size) {
  if (const std::byte* host = host_address(address)) return export_host(host, size);
  const RelaxedScope scope(gpu_);
  MemoryHandle handle = local_handle(address, size);
  handle.ordinal = gpu_.ordinal;
  // A key names a whole allocation. Managed and virtual memory have none.
  void* base = nullptr;
  std::size_t allocated = 0;
  IpcKey key{};
  if (gpu_.driver.address_range.attempt(&base, &allocated, address) != 0) return handle;
  handle.offset = {static_cast<std::uint64_t>(address - static_cast<std::byte*>(base))};
  if (handle.offset + size > Bytes{allocated}) return handle;
  if (gpu_.driver.ipc_export.attempt(&key, base) != 0) return handle;
  handle.route = MemoryHandle::Route::ipc;
  handle.key = key.bytes;
  return handle;
}

Memory GpuMemory::import_memory(const MemoryHandle& handle) {
  const RelaxedScope scope(gpu_);
  const bool is_local = is_from_this_process(handle);
  if (handle.ordinal < 0) {
    Memory mapped = import_host(handle);
    return is_local ? map_host(mapped.host, handle.size, nullptr)
                    : register_host(mapped.host, handle.size, std::move(mapped.owner));
  }
  if (is_local) {
    if (handle.ordinal != gpu_.ordinal) gpu_.driver.enable_peer_access(handle.ordinal);
    return {reinterpret_cast<std::byte*>(handle.address), nullptr, handle.size};
  }
  if (handle.route != MemoryHandle::Route::ipc) {
    throw Failure("another process cannot map this GPU memory: allocate it with ncclMemAlloc");
  }
  std::shared_ptr<void> base = open_allocations().open(gpu_, handle);
  std::byte* address = static_cast<std::byte*>(base.get()) + handle.offset.count;
  return {address, nullptr, handle.size, std::move(base)};
}

void GpuMemory::copy_now(const Copy& copy) {
  const RelaxedScope scope(gpu_);
  gpu_.driver.copy(copy, stream_.get());
  gpu_.driver.stream_synchronize(stream_.get());
}

}  // namespace lockstep::backend
