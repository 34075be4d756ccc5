#include "backend/device.hpp"

namespace lockstep::backend {

Memory Device::counted(Memory memory, MemoryKind kind) {
  if (kind == MemoryKind::pinned || kind == MemoryKind::shared_host) return memory;
  *allocated_ += memory.size.count;
  void* const address = memory.owner.get();
  auto release = [total = allocated_, size = memory.size,
                  owner = std::move(memory.owner)](void*) mutable {
    *total -= size.count;
    owner.reset();  // a deleter lives for as long as any weak pointer does
  };
  memory.owner = std::shared_ptr<void>(address, std::move(release));
  return memory;
}

}  // namespace lockstep::backend
