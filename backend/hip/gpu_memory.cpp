#include "backend/hip/gpu_memory.hpp"

#include <algorithm>
#include <utility>

#include "backend/hip/gpu_streams.hpp"
#include "backend/hip/releases.hpp"
#include "backend/shared_memory.hpp"
#include "model/names.hpp"

namespace lockstep::backend {
namespace {

constexpr std::chrono::seconds kWaitForFreedMemory{5};

/// `keep` is released after the memory.
std::shared_ptr<void> own_memory(Gpu gpu, const Driver::Call<void*>& release, void* address,
                                 std::shared_ptr<void> keep = {}) {
  return {address, [gpu, &release, keep = std::move(keep)](void* owned) mutable {
            release_in_background([gpu, &release, owned, kept = std::move(keep)] {
              release_handle(gpu, release, owned);
            });
          }};
}

}  // namespace

Memory GpuMemory::allocate(Bytes size, MemoryKind kind) {
  if (kind == MemoryKind::shared_host) {
    Memory shared = allocate_shared(size);
    return register_host(shared.host, size, std::move(shared.owner));
  }
  for (bool retried = false;; retried = true) {
    try {
      return kind == MemoryKind::pinned ? allocate_pinned(size) : allocate_on_device(size, kind);
    } catch (const Failure& failure) {
      // The room may be in memory that is still on its way back.
      if (!retried && await_releases(kWaitForFreedMemory)) continue;
      throw Failure("cannot allocate {} for GPU {}: {}", readable(size), gpu_.ordinal,
                    failure.what());
    }
  }
}

Memory GpuMemory::allocate_on_device(Bytes size, MemoryKind kind) {
  // The drivers promise only 256 bytes of alignment.
  constexpr Bytes kAlignment = 4_KiB;
  const Bytes padded = round_up(size, 4_B) + kAlignment;
  const RelaxedScope scope(gpu_);
  const Driver& driver = gpu_.driver;
  void* base = nullptr;
  if (kind != MemoryKind::device) {
    base = driver.allocate_uncached(padded);
  } else {
    driver.malloc(&base, padded.count);
  }
  std::shared_ptr<void> owner = own_memory(gpu_, driver.free, base);
  if (kind != MemoryKind::staging && !driver.clear_without_stream(base, padded)) {
    driver.memset(base, 0, padded.count, helper_stream(gpu_));
    driver.stream_synchronize(helper_stream(gpu_));
  }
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
  return map_host(static_cast<std::byte*>(host), size, own_memory(gpu_, driver.host_free, host));
}

Memory GpuMemory::register_host(std::byte* host, Bytes size, std::shared_ptr<void> keep) {
  const RelaxedScope scope(gpu_);
  const Driver& driver = gpu_.driver;
  const bool uncached =
      driver.vendor == Vendor::amd &&
      driver.host_register.attempt(host, size.count,
                                   codes::kPortableAndMapped | codes::kHipRegisterUncached) == 0;
  if (!uncached) driver.host_register(host, size.count, codes::kPortableAndMapped);
  return map_host(host, size, own_memory(gpu_, driver.host_unregister, host, std::move(keep)));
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
  handle.refusal = gpu_.driver.ipc_export.attempt(&key, base);
  if (handle.refusal != 0) return handle;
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
  try {
    gpu_.driver.ipc_export.check(handle.refusal);
  } catch (const Failure& failure) {
    throw Failure("in the process that owns the memory, {}{}", failure.what(),
                  gpu_.driver.vendor == Vendor::amd
                      ? "; HSA_ENABLE_IPC_MODE_LEGACY must suit the host's amdgpu driver"
                      : "");
  }
  if (handle.route != MemoryHandle::Route::ipc) {
    throw Failure("another process cannot map this GPU memory: allocate it with ncclMemAlloc");
  }
  // Both drivers count how often an allocation has been opened.
  void* base = nullptr;
  gpu_.driver.ipc_open(&base, {handle.key}, codes::kIpcLazyPeerAccess);
  return {static_cast<std::byte*>(base) + handle.offset.count, nullptr, handle.size,
          own_memory(gpu_, gpu_.driver.ipc_close, base)};
}

void GpuMemory::copy_now(const Copy& copy) {
  if (copy.bytes == 0_B || gpu_.driver.copy_without_stream(copy)) return;
  const RelaxedScope scope(gpu_);
  gpu_.driver.copy(copy, helper_stream(gpu_));
  gpu_.driver.stream_synchronize(helper_stream(gpu_));
}

}  // namespace lockstep::backend
