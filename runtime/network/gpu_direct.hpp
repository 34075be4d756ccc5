// Letting a NIC read and write a GPU's memory.
#pragma once

#include "backend/device.hpp"
#include "backend/net/gpu_memory.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::runtime {

/// By NCCL_DMABUF_ENABLE, the GPU's vendor and how this host's Linux was built.
net::DmaBufUse dma_buf_use(const tuner::Settings& settings, const backend::Device& device);

/// Registers a range of `device`'s own memory. Null if the NIC cannot reach it.
std::unique_ptr<net::Region> register_device_memory(net::Nic& nic, backend::Device& device,
                                                    std::byte* start, Bytes size,
                                                    net::DmaBufUse dma_buf, bool relaxed = true);

/// Gives the NIC a word of the GPU's memory for its flushes. False if it cannot reach that memory.
bool attach_gpu(net::Nic& nic, backend::Device& device, net::DmaBufUse dma_buf);

}  // namespace lockstep::runtime
