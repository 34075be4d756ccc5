#include "runtime/discovery/peer_access.hpp"

#include <algorithm>

#include "backend/hip/gpu_device.hpp"

namespace lockstep::runtime {
namespace {

struct MemorySample {
  backend::MemoryHandle handle;
  Name bus_id;
};

}  // namespace

bool agree_on_peer_access(Mesh& mesh, backend::Device& device, std::span<const Rank> neighbours,
                          bool wanted, const Log& log) {
  const backend::Memory own = device.allocate(4_KiB, backend::MemoryKind::uncached);
  const std::vector<Packet> samples = mesh.all_gather(
      "sharing GPU memory",
      pack(MemorySample{device.export_memory(own.device, own.size), Name(device.info().bus_id)}));
  const auto reaches = [&](Rank peer) {
    const auto sample = unpack<MemorySample>(samples[index(peer)]);
    const std::string bus_id(sample.bus_id.text());
    if (backend::gpu_at(bus_id) && !device.can_access(bus_id)) return false;
    try {
      device.import_memory(sample.handle);
      return true;
    } catch (const Failure& failure) {
      log.warn(
          "{} cannot map the GPU memory of {}, so FIFOs go in host memory, which is slower: {}",
          mesh.describe(mesh.rank()), mesh.describe(peer), failure.what());
      return false;
    }
  };
  const bool reaches_all = wanted && std::ranges::all_of(neighbours, reaches);
  return std::ranges::all_of(mesh.all_gather("comparing peer access", pack(reaches_all)),
                             unpack<bool>);
}

}  // namespace lockstep::runtime
