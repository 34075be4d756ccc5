// Copies and fills: HIP's, which take their turn on a stream, and HSA's, which do not.
#include <sys/mman.h>

#include <cstring>

#include "tests/hip_double/state.hpp"

namespace hip_double {
namespace {

void require_mapped(const void* address, std::size_t size) {
  require(range_at(address) && range_at(static_cast<const std::byte*>(address) + size - 1),
          hipErrorIllegalAddress);
}

/// Whole pages of zeros go back to the system, so that a large allocation costs nothing.
void fill_range(void* address, unsigned char value, std::size_t size) {
  constexpr std::size_t kPage = 4096;
  auto* const start = static_cast<std::byte*>(address);
  const std::size_t head = std::min(size, -reinterpret_cast<std::uintptr_t>(start) % kPage);
  std::size_t pages = (size - head) / kPage * kPage;
  if (value != 0 || madvise(start + head, pages, MADV_REMOVE) != 0) pages = 0;
  std::memset(start, value, head);
  std::memset(start + head + pages, value, size - head - pages);
}

void enqueue_copy(void* to, const void* from, std::size_t size, hipStream_t stream) {
  enqueue(stream, [=] { std::memmove(to, from, size); });
  const bool pageable = !range_at(to) || !range_at(from);
  if (pageable && !is_capturing(stream)) finish_stream(stream);
}

}  // namespace
}  // namespace hip_double

using hip_double::enter;
using hip_double::require;

hipError_t hipMemcpyAsync(void* to, const void* from, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
  return enter(__func__, [&] {
    require(kind == hipMemcpyDefault);
    hip_double::enqueue_copy(to, from, size, stream);
  });
}

hipError_t hipMemsetD8Async(hipDeviceptr_t address, unsigned char value, size_t size,
                            hipStream_t stream) {
  return enter(__func__, [&] {
    hip_double::require_mapped(address, size);
    hip_double::enqueue(stream, [=] { hip_double::fill_range(address, value, size); });
  });
}

// HIP's header has none of these: the first is from ROCm 7.1, and the rest are from HSA, on which
// HIP is built.
#pragma GCC visibility push(default)
extern "C" {

hipError_t hipMemcpyBatchAsync(void** to, void** from, size_t* sizes, size_t count,
                               void* /*attributes*/, size_t* /*starts*/, size_t attributes,
                               size_t* /*failed*/, hipStream_t stream) {
  return enter(__func__, [&] {
    require(count > 0 && attributes == 0 && stream != nullptr);
    require(!hip_double::is_capturing(stream), hipErrorStreamCaptureUnsupported);
    for (size_t i = count; i-- > 0;) hip_double::enqueue_copy(to[i], from[i], sizes[i], stream);
  });
}

int hsa_amd_memory_fill(void* address, std::uint32_t value, size_t words) {
  return enter(__func__, [&] {
    require(value == 0 && reinterpret_cast<std::uintptr_t>(address) % sizeof value == 0);
    hip_double::require_mapped(address, words * sizeof value);
    hip_double::fill_range(address, 0, words * sizeof value);
  });
}

int hsa_memory_copy(void* to, const void* from, size_t size) {
  return enter(__func__, [&] { std::memmove(to, from, size); });
}

/// `info` is the start of an hsa_amd_pointer_info_t: the structure's size, and the pointer's type.
int hsa_amd_pointer_info(const void* address, std::uint32_t* info, void* /*allocator*/,
                         std::uint32_t* /*agent_count*/, void* /*agents*/) {
  enum Type : std::uint8_t { unknown = 0, allocated = 1, locked = 2, ipc = 4 };
  return enter(__func__, [&] {
    require(info[0] >= 2 * sizeof *info);
    const auto range = hip_double::range_at(address);
    info[1] = !range                                        ? unknown
              : range->imported                             ? ipc
              : range->kind == hip_double::Kind::registered ? locked
                                                            : allocated;
  });
}

}  // extern "C"
#pragma GCC visibility pop
