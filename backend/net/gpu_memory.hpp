// The ways in which a NIC may reach GPU memory, and which to try first.
#pragma once

#include "backend/net/transport.hpp"

namespace lockstep::net {

/// Beside the other way, which is the peer-memory driver.
enum class DmaBufUse : std::uint8_t { never, second, first };

/// amdgpu gives a NIC a dma-buf even on a Linux that cannot leave it on the GPU, by moving it to
/// host memory. So it takes NCCL_DMABUF_ENABLE=1 to prefer it, as in RCCL, and it is never used if
/// `kernel_config` lacks what it needs. That is the text of /boot/config-*, or empty if unknown.
DmaBufUse dma_buf_use_on_amd(std::optional<bool> enabled, std::string_view kernel_config);

/// Null if neither way works, and the data must be staged on the host.
std::unique_ptr<Region> register_gpu_memory(Nic& nic, Memory memory, DmaBufUse dma_buf);

std::string_view describe(Access access);

}  // namespace lockstep::net
