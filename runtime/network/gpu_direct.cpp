#include "runtime/network/gpu_direct.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace lockstep::runtime {
namespace {

/// Empty where there is none to read, as in most containers.
const std::string& running_kernel_config() {
  static const std::string config = [] {
    utsname system{};
    uname(&system);
    std::ostringstream text;
    text << std::ifstream(fmt::format("/boot/config-{}", system.release)).rdbuf();
    return text.str();
  }();
  return config;
}

}  // namespace

net::DmaBufUse dma_buf_use(const tuner::Settings& settings, const backend::Device& device) {
  if (device.info().arch.starts_with("gfx")) {
    return net::dma_buf_use_on_amd(settings.dmabuf_enable, running_kernel_config());
  }
  return settings.dmabuf_enable.value_or(true) ? net::DmaBufUse::first : net::DmaBufUse::never;
}

std::unique_ptr<net::Region> register_device_memory(net::Nic& nic, backend::Device& device,
                                                    std::byte* start, Bytes size,
                                                    net::DmaBufUse dma_buf, bool relaxed) {
  if (!device.info().is_gpu()) return nic.register_memory({start, size});
  net::Memory memory{.address = start, .bytes = size, .page = net::kHugePage, .relaxed = relaxed};
  const std::optional<backend::DmaBuf> exported =
      dma_buf != net::DmaBufUse::never ? device.export_dma_buf(start, size) : std::nullopt;
  if (!exported) return net::register_gpu_memory(nic, memory, dma_buf);
  const auto closer = [](const int* descriptor) { close(*descriptor); };
  const std::unique_ptr<const int, decltype(closer)> owner(&exported->descriptor, closer);
  memory.dma_buf = exported->descriptor;
  memory.dma_buf_offset = exported->offset;
  return net::register_gpu_memory(nic, memory, dma_buf);
}

bool attach_gpu(net::Nic& nic, backend::Device& device, net::DmaBufUse dma_buf) {
  if (!device.info().is_gpu()) return true;
  struct FlushWord {
    backend::Memory memory;
    std::unique_ptr<net::Region> region;
  };
  const auto word = std::make_shared<FlushWord>();
  word->memory = device.allocate(net::kSmallPage, backend::MemoryKind::staging);
  word->region = register_device_memory(nic, device, word->memory.device, word->memory.size,
                                        dma_buf, /*relaxed=*/false);
  if (word->region) nic.flush_through({word, word->region.get()});
  return word->region != nullptr;
}

}  // namespace lockstep::runtime
