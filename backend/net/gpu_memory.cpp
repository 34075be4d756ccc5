#include "backend/net/gpu_memory.hpp"

namespace lockstep::net {

DmaBufUse dma_buf_use_on_amd(std::optional<bool> enabled, std::string_view kernel_config) {
  const auto has = [&](std::string_view option) {
    return kernel_config.find(option) != std::string_view::npos;
  };
  const bool suits = has("CONFIG_PCI_P2PDMA=y") && has("CONFIG_DMABUF_MOVE_NOTIFY=y");
  if (!enabled) return suits ? DmaBufUse::second : DmaBufUse::never;
  return *enabled && (suits || kernel_config.empty()) ? DmaBufUse::first : DmaBufUse::never;
}

std::unique_ptr<Region> register_gpu_memory(Nic& nic, Memory memory, DmaBufUse dma_buf) {
  std::array ways{Access::peer_memory, Access::dma_buf};
  if (dma_buf == DmaBufUse::first) std::swap(ways[0], ways[1]);
  for (const Access way : ways) {
    if (way == Access::dma_buf && (dma_buf == DmaBufUse::never || memory.dma_buf < 0)) continue;
    memory.access = way;
    if (std::unique_ptr<Region> region = nic.register_memory(memory)) return region;
  }
  return nullptr;
}

std::string_view describe(Access access) {
  switch (access) {
    case Access::dma_buf: return "dma-buf";
    case Access::peer_memory: return "peer memory";
    default: return "host memory";
  }
}

}  // namespace lockstep::net
