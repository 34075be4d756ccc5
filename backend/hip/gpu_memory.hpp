// The memory functions of backend/device.hpp for one GPU.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backend/hip/gpu_scope.hpp"

namespace lockstep::backend {

class GpuMemory {
 public:
  explicit GpuMemory(Gpu gpu) : gpu_(gpu) {}

  Memory allocate(Bytes size, MemoryKind kind);
  /// `keep` is released after the registration.
  Memory register_host(std::byte* host, Bytes size, std::shared_ptr<void> keep);
  MemoryHandle export_memory(const std::byte* address, Bytes size);
  Memory import_memory(const MemoryHandle& handle);
  void copy_now(const Copy& copy);

 private:
  struct HostRange {
    std::byte* host;
    Bytes size;
    std::weak_ptr<void> owner;
  };

  Memory allocate_on_device(Bytes size, MemoryKind kind);
  Memory allocate_pinned(Bytes size);
  Memory map_host(std::byte* host, Bytes size, std::shared_ptr<void> owner);
  /// The host's address for a device address, or null if that is device memory.
  std::byte* host_address(const std::byte* address);

  Gpu gpu_;
  std::mutex mutex_;
  std::map<const std::byte*, HostRange> host_ranges_;  ///< by device address
};

}  // namespace lockstep::backend
