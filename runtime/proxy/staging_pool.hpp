// Where the slots of FIFOs between hosts lie: memory that both a kernel and a NIC reach.
#pragma once

#include "backend/device.hpp"
#include "backend/net/gpu_memory.hpp"
#include "backend/net/pool_layout.hpp"
#include "backend/net/transport.hpp"
#include "base/log.hpp"

namespace lockstep::runtime {

struct StagingBuffer {
  net::Local for_nic;
  std::byte* for_kernel;
};

class StagingPool {
 public:
  struct Options {
    backend::Device* kernel_device;
    /// The GPU beside the NIC, which under PXN is not the kernel's. Null keeps the pool on the
    /// host, where it also goes if the NIC cannot reach that GPU's memory.
    backend::Device* gpu = nullptr;
    bool huge_pages = true;
    net::DmaBufUse dma_buf{};
  };

  StagingPool(net::Nic& nic, std::string nic_name, Options options, Log log)
      : nic_(nic), nic_name_(std::move(nic_name)), options_(options), log_(std::move(log)) {}

  /// Not cleared, since a header orders every step of these FIFOs. Throws Failure if the NIC will
  /// not register more memory.
  StagingBuffer take(Bytes bytes);

 private:
  struct Slab {
    std::shared_ptr<void> storage;
    backend::Memory mapping;  ///< for the kernel
    std::unique_ptr<net::Region> region;
  };

  std::optional<Slab> on_gpu(Bytes bytes);
  std::optional<Slab> on_huge_pages(Bytes bytes);
  Slab on_pinned_pages(Bytes bytes);

  net::Nic& nic_;
  std::string nic_name_;
  Options options_;
  Log log_;
  net::PoolLayout layout_;
  std::vector<Slab> slabs_;
};

}  // namespace lockstep::runtime
