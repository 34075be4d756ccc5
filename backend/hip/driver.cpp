#include "backend/hip/driver.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/error.hpp"

namespace lockstep::backend {
namespace {

/// A copy that the program has loaded comes first: its streams mean nothing to any other.
void* open_library(std::initializer_list<const char*> names) {
  for (const int only_loaded : {RTLD_NOLOAD, 0}) {
    for (const char* name : names) {
      if (void* library = dlopen(name, RTLD_LAZY | RTLD_LOCAL | only_loaded)) return library;
    }
  }
  return nullptr;
}

FoundDriver open_driver(Vendor vendor) {
  void* library = vendor == Vendor::amd
                      ? open_library({"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so",
                                      "/opt/rocm/lib/libamdhip64.so"})
                      : open_library({"libcuda.so.1"});
  if (library == nullptr) {
    throw Failure("cannot load {}", vendor == Vendor::amd ? "libamdhip64.so" : "libcuda.so.1");
  }
  auto driver = std::make_unique<Driver>(vendor, library);
  int gpus = 0;
  if (vendor == Vendor::nvidia) driver->init(0);
  driver->device_count(&gpus);
  if (gpus == 0) throw Failure("the driver has no GPU");
  // Kept for ever, since a program may release GPU memory from its own static destructors.
  return {driver.release(), gpus};
}

}  // namespace

const FoundDriver& find_driver() {
  static const FoundDriver found = [] {
    std::string obstacles;
    for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) {
      try {
        return open_driver(vendor);
      } catch (const Failure& failure) {
        obstacles +=
            fmt::format("{}: {}", vendor == Vendor::amd ? "HIP" : "; CUDA", failure.what());
      }
    }
    return FoundDriver{.obstacles = obstacles};
  }();
  return found;
}

void* Driver::find(const char* name, Need need) const {
  if (name == nullptr) return nullptr;
  void* function = dlsym(library_, name);
  if (function == nullptr && need == required) throw Failure("the library is too old for {}", name);
  return function;
}

/// HIP would hand our error to the program's next hipGetLastError.
void Driver::forget_error() const {
  if (hip_last_error_ != nullptr) reinterpret_cast<int (*)()>(hip_last_error_)();
}

void Driver::fail(const char* call, int code) const {
  const char* words = nullptr;
  if (vendor == Vendor::amd) {
    words = reinterpret_cast<const char* (*)(int)>(error_string_)(code);
  } else {
    reinterpret_cast<int (*)(int, const char**)>(error_string_)(code, &words);
  }
  throw Failure("{} failed: {} (error {})", call, words != nullptr ? words : "unknown", code);
}

int Driver::attribute(Attribute which, int gpu) const {
  int value = 0;
  attribute_(&value, vendor == Vendor::amd ? which.hip : which.cuda, gpu);
  return value;
}

/// A CUDA thread that has chosen no GPU has no context, and the CUDA runtime would give it GPU 0.
int Driver::current_gpu() const {
  int gpu = 0;
  return get_device_.attempt(&gpu) == 0 ? gpu : 0;
}

/// The context that the CUDA runtime uses too.
void* Driver::primary_context(int gpu) const {
  // Each call of a collective comes here three times, and ranks should not meet at a lock.
  thread_local std::pair<int, void*> last{-1, nullptr};
  if (last.first == gpu) return last.second;
  static std::mutex mutex;
  static auto* const contexts = new std::map<int, void*>;
  const std::scoped_lock lock(mutex);
  void*& context = (*contexts)[gpu];
  if (context == nullptr) cuda_retain_context_(&context, gpu);
  last = {gpu, context};
  return context;
}

int Driver::enter(int gpu) const {
  if (vendor == Vendor::nvidia) {
    cuda_push_context_(primary_context(gpu));
    return gpu;
  }
  const int previous = current_gpu();
  if (previous == gpu) return -1;
  hip_set_device_(gpu);
  return previous;
}

void Driver::leave(int previous) const {
  void* context = nullptr;
  if (vendor == Vendor::nvidia) {
    cuda_pop_context_.attempt(&context);
  } else if (previous >= 0) {
    hip_set_device_.attempt(previous);
  }
}

void Driver::enable_peer_access(int peer) const {
  const auto enable = [](const auto& call, auto other) {
    const int code = call.attempt(other, 0);
    if (code != codes::kPeerAccessAlreadyEnabled) call.check(code);
  };
  vendor == Vendor::amd ? enable(hip_enable_peer_, peer)
                        : enable(cuda_enable_peer_, primary_context(peer));
}

/// NVIDIA's memory is coherent at its second-level cache, so it needs no special kind.
void* Driver::allocate_uncached(Bytes size) const {
  void* address = nullptr;
  if (vendor == Vendor::nvidia) {
    malloc(&address, size.count);
  } else if (hip_malloc_with_flags_.attempt(&address, size.count, codes::kHipUncached) != 0) {
    hip_malloc_with_flags_(&address, size.count, codes::kHipFineGrained);
  }
  return address;
}

/// Both drivers copy as much of the argument as the kernel takes, before they return.
void Driver::launch(void* kernel, const kernels::Launch& launch, Stream stream) const {
  void* argument = const_cast<kernels::Launch*>(&launch);
  launch_(kernel, launch.thread_blocks, 1, 1, launch.threads, 1, 1, 0, stream, &argument, nullptr);
}

void Driver::copy(const Copy& copy, Stream stream) const {
  if (copy.bytes == 0_B) return;
  vendor == Vendor::amd
      ? hip_memcpy_(copy.to, copy.from, copy.bytes.count, codes::kHipCopyDefault, stream)
      : cuda_memcpy_(copy.to, copy.from, copy.bytes.count, stream);
}

void Driver::copy_batch(std::span<const Copy> copies, Stream stream) const {
  thread_local std::vector<void*> to;
  thread_local std::vector<const void*> from;
  thread_local std::vector<std::size_t> sizes;
  to.clear();
  from.clear();
  sizes.clear();
  for (const Copy& one : copies) {
    if (one.bytes == 0_B) continue;
    to.push_back(one.to);
    from.push_back(one.from);
    sizes.push_back(one.bytes.count);
  }
  if (sizes.empty()) return;
  // CUDA must be told that the sources are read in stream order. HIP assumes it.
  CopyAttributes attributes{.source_order = codes::kCudaStreamOrder};
  const bool told = vendor == Vendor::nvidia;
  std::size_t first = 0;
  std::size_t failed = 0;
  memcpy_batch_(to.data(), from.data(), sizes.data(), sizes.size(), told ? &attributes : nullptr,
                &first, told ? 1 : 0, &failed, stream);
}

bool Driver::clear_without_stream(void* address, Bytes size) const {
  return hsa_fill_.exists() && hsa_fill_.attempt(address, 0, size / 4_B) == 0;
}

/// HSA takes an address that it does not know, such as one of managed memory, for the host's.
bool Driver::copy_without_stream(const Copy& copy) const {
  const auto is_known = [this](const void* address) {
    HsaPointerInfo info;
    return hsa_pointer_info_.attempt(address, &info, nullptr, nullptr, nullptr) == 0 &&
           (info.type == codes::kHsaAllocated || info.type == codes::kHsaImported);
  };
  return hsa_copy_.exists() && (is_known(copy.to) || is_known(copy.from)) &&
         hsa_copy_.attempt(copy.to, copy.from, copy.bytes.count) == 0;
}

std::optional<DmaBuf> Driver::export_dma_buf(const std::byte* address, Bytes size) const {
  DmaBuf buffer{};
  if (hsa_dma_buf_.exists()) {
    const int code =
        hsa_dma_buf_.attempt(address, size.count, &buffer.descriptor, &buffer.offset.count);
    if (code == 0) return buffer;
  } else if (cuda_dma_buf_.exists()) {
    const Bytes page{static_cast<std::uint64_t>(getpagesize())};
    buffer.offset = Bytes{reinterpret_cast<std::uintptr_t>(address)} % page;
    const int code = cuda_dma_buf_.attempt(&buffer.descriptor, address - buffer.offset.count,
                                           round_up(buffer.offset + size, page).count,
                                           codes::kCudaDmaBufHandle, 0);
    if (code == 0) return buffer;
  }
  return std::nullopt;
}

}  // namespace lockstep::backend
