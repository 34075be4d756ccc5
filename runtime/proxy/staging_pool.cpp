#include "runtime/proxy/staging_pool.hpp"

#include "backend/net/huge_pages.hpp"
#include "backend/net/page_budget.hpp"
#include "runtime/network/gpu_direct.hpp"

namespace lockstep::runtime {

StagingBuffer StagingPool::take(Bytes bytes) {
  const auto [number, offset] = layout_.place(bytes);
  while (slabs_.size() <= number) {
    const Bytes size = layout_.slabs()[slabs_.size()];
    std::optional<Slab> slab = on_gpu(size);
    if (!slab) slab = on_huge_pages(size);
    const net::Memory& memory =
        slabs_.emplace_back(slab ? std::move(*slab) : on_pinned_pages(size)).region->memory();
    log_.info(Subsystem::net, "{}: {} of staging registered as {}, in {} page-table entries",
              nic_name_, readable(size), net::describe(memory.access), net::page_entries(memory));
  }
  const Slab& slab = slabs_[number];
  return {{slab.region.get(), offset, bytes}, slab.mapping.on_device<std::byte>(offset)};
}

std::optional<StagingPool::Slab> StagingPool::on_gpu(Bytes bytes) {
  backend::Device* gpu = options_.gpu;
  if (gpu == nullptr) return std::nullopt;
  const backend::Memory memory = gpu->allocate(bytes, backend::MemoryKind::staging);
  Slab slab{memory.owner, memory,
            register_device_memory(nic_, *gpu, memory.device, bytes, options_.dma_buf)};
  if (!slab.region) {
    log_.info(Subsystem::net,
              "{} reaches GPU memory neither by dma-buf nor by peer memory: staging on the host",
              nic_name_);
    options_.gpu = nullptr;
    return std::nullopt;
  }
  if (gpu != options_.kernel_device) {
    slab.mapping = options_.kernel_device->import_memory(gpu->export_memory(memory.device, bytes));
  }
  return slab;
}

std::optional<StagingPool::Slab> StagingPool::on_huge_pages(Bytes bytes) {
  if (!options_.huge_pages) return std::nullopt;
  std::shared_ptr<net::HugePages> pages;
  backend::Memory mapping;
  try {
    pages = std::make_shared<net::HugePages>(bytes);
    mapping = options_.kernel_device->register_host(
        static_cast<std::byte*>(pages->memory().address), bytes, pages);
  } catch (const Failure& failure) {
    log_.info(Subsystem::net, "{}; using ordinary pinned memory", failure.what());
    return std::nullopt;
  }
  log_.info(Subsystem::net, "{}: huge pages cover {} of {}", nic_name_, readable(pages->coverage()),
            readable(bytes));
  return Slab{pages, mapping, nic_.register_memory(pages->memory())};
}

StagingPool::Slab StagingPool::on_pinned_pages(Bytes bytes) {
  const backend::Memory memory =
      options_.kernel_device->allocate(bytes, backend::MemoryKind::pinned);
  return {memory.owner, memory, nic_.register_memory({memory.host, bytes})};
}

}  // namespace lockstep::runtime
