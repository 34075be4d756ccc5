// Allocations, registrations and IPC.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "backend/shared_memory.hpp"
#include "tests/hip_double/hip_double.hpp"
#include "tests/hip_double/state.hpp"

namespace hip_double {
namespace {

using lockstep::Bytes;
using lockstep::backend::Memory;
using lockstep::backend::MemoryHandle;

/// The parts of a MemoryHandle that fit in HIP's, and what the importer should know of the range.
struct PackedHandle {
  std::uint64_t process;
  Bytes size;
  Bytes offset;
  std::array<std::byte, 38> key;
  Kind kind;
  std::uint8_t gpu;
};

bool holds(const std::byte* first, Bytes size, const void* address) {
  return first != nullptr && address >= first && address < first + size.count;
}

class Ranges {
 public:
  void* add(Range range) {
    const std::scoped_lock lock(mutex_);
    std::byte* start = range.memory.device;
    ranges_.emplace(start, std::move(range));
    return start;
  }

  void remove(const Range& range) {
    const std::scoped_lock lock(mutex_);
    require(ranges_.erase(range.memory.device) == 1);
  }

  std::optional<Range> on_device(const void* address) {
    const std::scoped_lock lock(mutex_);
    const auto after = ranges_.upper_bound(static_cast<const std::byte*>(address));
    if (after == ranges_.begin()) return std::nullopt;
    const auto& [start, range] = *std::prev(after);
    return holds(start, range.memory.size, address) ? std::optional(range) : std::nullopt;
  }

  std::optional<Range> on_host(const void* address) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [start, range] : ranges_) {
      if (holds(range.memory.host, range.memory.size, address)) return range;
    }
    return std::nullopt;
  }

  int count() {
    const std::scoped_lock lock(mutex_);
    return static_cast<int>(ranges_.size());
  }

 private:
  std::mutex mutex_;
  std::map<const std::byte*, Range> ranges_;
};

Ranges& ranges() {
  static auto* const all = new Ranges;
  return *all;
}

/// Of a large allocation only the two ends get garbage, so that the rest takes no memory.
void* allocate(std::size_t size, Kind kind) {
  require_no_capture();
  require(size < std::size_t{192} << 30U, hipErrorOutOfMemory);
  const bool on_gpu = kind != Kind::pinned;
  const std::size_t skew = on_gpu ? 256 : 0;
  Memory memory = lockstep::backend::allocate_shared(Bytes{size + skew});
  memory.device += skew;
  memory.size = Bytes{size};
  if (on_gpu) memory.host = nullptr;
  const std::size_t garbage = std::min<std::size_t>(size, 1U << 16U);
  std::memset(memory.device, 0xcd, garbage);
  std::memset(memory.device + size - garbage, 0xcd, garbage);
  return ranges().add({memory, kind, on_gpu ? current_gpu() : -1});
}

/// A second address for the same pages. Private pages have to be made shared first.
Memory second_mapping(std::byte* host, std::size_t size) {
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(host) % getpagesize();
  std::byte* pages = host - skew;
  const std::size_t length = skew + size;
  void* second = mremap(pages, 0, length, MREMAP_MAYMOVE);
  if (second == MAP_FAILED) {
    require(skew == 0 && size % getpagesize() == 0, hipErrorNotSupported);
    const int file = memfd_create("registered", MFD_CLOEXEC);
    require(ftruncate(file, static_cast<off_t>(length)) == 0, hipErrorOutOfMemory);
    second = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    std::memcpy(second, pages, length);
    require(mmap(pages, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == pages);
    close(file);
  }
  return {static_cast<std::byte*>(second) + skew, host, Bytes{size},
          std::shared_ptr<void>(second, [length](void* start) { munmap(start, length); })};
}

/// `fits` tells whether `function` is the one that releases a range.
hipError_t release(const char* function, const void* address, bool (*fits)(const Range&)) {
  return enter(function, [&] {
    require_no_capture();
    std::optional<Range> range = ranges().on_device(address);
    if (!range) range = ranges().on_host(address);
    require(range && fits(*range) &&
            address == (range->gpu < 0 ? range->memory.host : range->memory.device));
    finish_streams_of(range->mapped_for);
    ranges().remove(*range);
  });
}

bool is_own_gpu_memory(const Range& range) { return range.gpu >= 0 && !range.imported; }

}  // namespace

int live_ranges() { return ranges().count(); }

std::optional<Range> range_at(const void* address) { return ranges().on_device(address); }

}  // namespace hip_double

using hip_double::enter;
using hip_double::Kind;
using hip_double::Range;
using hip_double::require;

hipError_t hipMalloc(void** address, size_t size) {
  return enter(__func__, [&] { *address = hip_double::allocate(size, Kind::ordinary); });
}

hipError_t hipExtMallocWithFlags(void** address, size_t size, unsigned flags) {
  return enter(__func__, [&] {
    constexpr unsigned kUncached = 3;  // later than this header
    require(flags == hipDeviceMallocFinegrained || flags == kUncached);
    *address = hip_double::allocate(size, flags == kUncached ? Kind::uncached : Kind::fine_grained);
  });
}

hipError_t hipHostMalloc(void** address, size_t size, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == (hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent));
    *address = hip_double::allocate(size, Kind::pinned);
  });
}

hipError_t hipHostRegister(void* host, size_t size, unsigned flags) {
  return enter(__func__, [&] {
    hip_double::require_no_capture();
    require(flags == (hipHostRegisterPortable | hipHostRegisterMapped));
    require(!hip_double::ranges().on_host(host), hipErrorHostMemoryAlreadyRegistered);
    hip_double::ranges().add(
        {hip_double::second_mapping(static_cast<std::byte*>(host), size), Kind::registered, -1});
  });
}

hipError_t hipFree(void* address) {
  return hip_double::release(__func__, address, hip_double::is_own_gpu_memory);
}
hipError_t hipHostFree(void* host) {
  return hip_double::release(__func__, host,
                             [](const Range& range) { return range.kind == Kind::pinned; });
}
hipError_t hipHostUnregister(void* host) {
  return hip_double::release(__func__, host,
                             [](const Range& range) { return range.kind == Kind::registered; });
}
hipError_t hipIpcCloseMemHandle(void* address) {
  return hip_double::release(__func__, address, [](const Range& range) { return range.imported; });
}

hipError_t hipHostGetDevicePointer(void** address, void* host, unsigned flags) {
  return enter(__func__, [&] {
    const auto range = hip_double::ranges().on_host(host);
    require(range && flags == 0);
    *address = range->memory.device + (static_cast<std::byte*>(host) - range->memory.host);
  });
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t* base, size_t* size, hipDeviceptr_t address) {
  return enter(__func__, [&] {
    const auto range = hip_double::range_at(address);
    require(range.has_value(), hipErrorNotFound);
    *base = range->memory.device;
    *size = range->memory.size.count;
  });
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* base) {
  return enter(__func__, [&] {
    const auto range = hip_double::range_at(base);
    require(range && hip_double::is_own_gpu_memory(*range) && range->memory.device == base);
    const auto whole = lockstep::backend::export_host(range->memory.device, range->memory.size);
    hip_double::PackedHandle packed{whole.process, whole.size,
                                    whole.offset,  {},
                                    range->kind,   static_cast<std::uint8_t>(range->gpu)};
    std::copy_n(whole.key.begin(), packed.key.size(), packed.key.begin());
    static_assert(sizeof packed == sizeof *handle);
    std::memcpy(handle, &packed, sizeof packed);
  });
}

/// A handle may be opened again, and is then closed as many times.
hipError_t hipIpcOpenMemHandle(void** address, hipIpcMemHandle_t handle, unsigned flags) {
  return enter(__func__, [&] {
    hip_double::require_no_capture();
    require(flags == 1);  // hipIpcMemLazyEnablePeerAccess in ROCm 6; older headers have 0
    const auto packed = std::bit_cast<hip_double::PackedHandle>(handle);
    hip_double::MemoryHandle whole{.process = packed.process,
                                   .size = packed.size,
                                   .offset = packed.offset,
                                   .route = hip_double::MemoryHandle::Route::file};
    std::ranges::copy(packed.key, whole.key.begin());
    require(!lockstep::backend::is_from_this_process(whole), hipErrorInvalidContext);
    Range range{lockstep::backend::import_host(whole), packed.kind, packed.gpu, /*imported=*/true};
    range.memory.host = nullptr;
    *address = hip_double::ranges().add(range);
  });
}
