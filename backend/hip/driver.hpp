// The calls that Lockstep makes of HIP and of the CUDA driver, looked up when the program runs.
// Each line gives a call's parameters, its HIP name and its CUDA name. The two were designed alike,
// so they share all but a few; driver.cpp joins those.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "backend/device.hpp"

namespace lockstep::backend {

enum class Vendor : std::uint8_t { amd, nvidia };

/// Values that are the same in hip_runtime_api.h and cuda.h, except where they name one.
namespace codes {
inline constexpr int kInvalidHandle = 400;
inline constexpr int kNotReady = 600;
inline constexpr int kPeerAccessAlreadyEnabled = 704;
inline constexpr int kCaptureIsolation = 905;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kPortableAndMapped = 1 | 2;
inline constexpr unsigned kIpcLazyPeerAccess = 1;
inline constexpr int kCaptureThreadLocal = 1;
inline constexpr int kCaptureRelaxed = 2;
inline constexpr int kCaptureStatusNone = 0;
inline constexpr unsigned kHipFineGrained = 1;
inline constexpr unsigned kHipUncached = 3;
inline constexpr unsigned kHipHostCoherent = 0x40000000;
inline constexpr unsigned kHipRegisterUncached = 0x80000000;
inline constexpr unsigned kHipEventNoSystemFence = 0x20000000;
inline constexpr int kHipCopyDefault = 4;
inline constexpr std::uint32_t kHsaAllocated = 1;
inline constexpr std::uint32_t kHsaImported = 4;
inline constexpr int kCudaDmaBufHandle = 1;
inline constexpr int kCudaStreamOrder = 1;
}  // namespace codes

struct Attribute {
  int hip;
  int cuda;
};

inline constexpr Attribute kComputeUnits{63, 16};
inline constexpr Attribute kWaveWidth{87, 10};
inline constexpr Attribute kMajorVersion{23, 75};
inline constexpr Attribute kMinorVersion{61, 76};

struct IpcKey {
  std::array<std::byte, 64> bytes;
};

/// CUmemcpyAttributes.
struct CopyAttributes {
  int source_order;
  std::array<int, 4> location_hints;
  unsigned flags;
};

/// The start of hsa_amd_pointer_info_t. HSA fills in as much as `size` says.
struct HsaPointerInfo {
  std::uint32_t size = sizeof(HsaPointerInfo);
  std::uint32_t type = 0;
};

class Driver {
 public:
  enum Need : std::uint8_t { required, optional };

  template <typename... Parameters>
  class Call {
   public:
    Call(Driver* driver, const char* hip, const char* cuda, Need need = required)
        : driver_(driver),
          name_(driver->vendor == Vendor::amd ? hip : cuda),
          function_(reinterpret_cast<int (*)(Parameters...)>(driver->find(name_, need))) {}

    bool exists() const { return function_ != nullptr; }

    /// Throws Failure, with the call's name and the driver's words.
    void operator()(Parameters... arguments) const { check(attempt(arguments...)); }

    /// Returns the driver's code, which is 0 for success.
    int attempt(Parameters... arguments) const {
      const int code = function_(arguments...);
      if (code != 0) driver_->forget_error();
      return code;
    }

    void check(int code) const {
      if (code != 0) driver_->fail(name_, code);
    }

   private:
    const Driver* driver_;
    const char* name_;
    int (*function_)(Parameters...);
  };

  /// `library` is from dlopen. Throws Failure if it lacks a required call.
  Driver(Vendor of, void* library) : vendor(of), library_(library) {}
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  const Vendor vendor;

  int attribute(Attribute which, int gpu) const;
  int current_gpu() const;
  /// Makes `gpu` current on this thread, and returns what `leave` needs to undo that.
  int enter(int gpu) const;
  void leave(int previous) const;
  void enable_peer_access(int peer) const;
  void* allocate_uncached(Bytes size) const;
  void launch(void* kernel, const kernels::Launch& launch, Stream stream) const;
  void copy(const Copy& copy, Stream stream) const;
  void copy_batch(std::span<const Copy> copies, Stream stream) const;
  // HIP's streams share a few in-order hardware queues, so work on a stream of our own can sit
  // behind a kernel that waits for us. HSA, on which HIP is built, fills and copies through a queue
  // that no stream uses. These have finished when they return. They return false where HSA cannot
  // be used.
  bool clear_without_stream(void* address, Bytes size) const;
  bool copy_without_stream(const Copy& copy) const;
  bool has_batched_copies() const { return memcpy_batch_.exists(); }
  std::optional<DmaBuf> export_dma_buf(const std::byte* address, Bytes size) const;

 private:
  void* find(const char* name, Need need) const;
  void forget_error() const;
  [[noreturn]] void fail(const char* call, int code) const;
  void* primary_context(int gpu) const;

  void* library_;

 public:
  // A device is its ordinal in both, and a device address is as wide as a pointer.
  // clang-format off
  Call<unsigned> init{this, "hipInit", "cuInit"};
  Call<int*> device_count{this, "hipGetDeviceCount", "cuDeviceGetCount"};
  Call<char*, int, int> device_name{this, "hipDeviceGetName", "cuDeviceGetName"};
  Call<char*, int, int> bus_id{this, "hipDeviceGetPCIBusId", "cuDeviceGetPCIBusId"};
  Call<int*, const char*> by_bus_id{this, "hipDeviceGetByPCIBusId", "cuDeviceGetByPCIBusId"};
  Call<int*, int, int> can_access_peer{this, "hipDeviceCanAccessPeer", "cuDeviceCanAccessPeer"};

  Call<void**, std::size_t> malloc{this, "hipMalloc", "cuMemAlloc_v2"};
  Call<void*> free{this, "hipFree", "cuMemFree_v2"};
  Call<void*, unsigned char, std::size_t, Stream> memset{this, "hipMemsetD8Async", "cuMemsetD8Async"};
  Call<void**, std::size_t, unsigned> host_malloc{this, "hipHostMalloc", "cuMemHostAlloc"};
  Call<void*> host_free{this, "hipHostFree", "cuMemFreeHost"};
  Call<void*, std::size_t, unsigned> host_register{this, "hipHostRegister", "cuMemHostRegister_v2"};
  Call<void*> host_unregister{this, "hipHostUnregister", "cuMemHostUnregister"};
  Call<void**, void*, unsigned> device_address{this, "hipHostGetDevicePointer", "cuMemHostGetDevicePointer_v2"};
  Call<void**, std::size_t*, const void*> address_range{this, "hipMemGetAddressRange", "cuMemGetAddressRange_v2"};
  Call<IpcKey*, void*> ipc_export{this, "hipIpcGetMemHandle", "cuIpcGetMemHandle"};
  Call<void**, IpcKey, unsigned> ipc_open{this, "hipIpcOpenMemHandle", "cuIpcOpenMemHandle_v2"};
  Call<void*> ipc_close{this, "hipIpcCloseMemHandle", "cuIpcCloseMemHandle"};

  Call<void**, const void*> module_load{this, "hipModuleLoadData", "cuModuleLoadData"};
  Call<void**, void*, const char*> module_function{this, "hipModuleGetFunction", "cuModuleGetFunction"};

  Call<Stream*, unsigned> stream_create{this, "hipStreamCreateWithFlags", "cuStreamCreate"};
  Call<Stream> stream_synchronize{this, "hipStreamSynchronize", "cuStreamSynchronize"};
  Call<Stream, OpaqueEvent*, unsigned> stream_wait{this, "hipStreamWaitEvent", "cuStreamWaitEvent"};
  Call<OpaqueEvent**, unsigned> event_create{this, "hipEventCreateWithFlags", "cuEventCreate"};
  Call<OpaqueEvent*> event_destroy{this, "hipEventDestroy", "cuEventDestroy_v2"};
  Call<OpaqueEvent*, Stream> event_record{this, "hipEventRecord", "cuEventRecord"};
  Call<OpaqueEvent*> event_query{this, "hipEventQuery", "cuEventQuery"};
  Call<float*, OpaqueEvent*, OpaqueEvent*> event_elapsed{this, "hipEventElapsedTime", "cuEventElapsedTime"};

  Call<int*> exchange_capture_mode{this, "hipThreadExchangeStreamCaptureMode", "cuThreadExchangeStreamCaptureMode"};
  Call<Stream, int*, unsigned long long*> capture_info{this, "hipStreamGetCaptureInfo", "cuStreamGetCaptureInfo"};
  Call<Stream, int> capture_begin{this, "hipStreamBeginCapture", "cuStreamBeginCapture_v2"};
  Call<Stream, void**> capture_end{this, "hipStreamEndCapture", "cuStreamEndCapture"};
  Call<void*> graph_destroy{this, "hipGraphDestroy", "cuGraphDestroy"};
  Call<OpaqueGraph**, void*, unsigned long long> instantiate{this, "hipGraphInstantiateWithFlags", "cuGraphInstantiateWithFlags"};
  Call<OpaqueGraph*, Stream> graph_launch{this, "hipGraphLaunch", "cuGraphLaunch"};
  Call<OpaqueGraph*> executable_destroy{this, "hipGraphExecDestroy", "cuGraphExecDestroy"};

 private:
  Call<int*, int, int> attribute_{this, "hipDeviceGetAttribute", "cuDeviceGetAttribute"};
  Call<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**, void**>
      launch_{this, "hipModuleLaunchKernel", "cuLaunchKernel"};
  Call<int*> get_device_{this, "hipGetDevice", "cuCtxGetDevice"};
  Call<void**, const void**, std::size_t*, std::size_t, CopyAttributes*, std::size_t*, std::size_t, std::size_t*, Stream>
      memcpy_batch_{this, "hipMemcpyBatchAsync", "cuMemcpyBatchAsync", optional};

  Call<int> hip_set_device_{this, "hipSetDevice", nullptr};
  Call<int, unsigned> hip_enable_peer_{this, "hipDeviceEnablePeerAccess", nullptr};
  Call<void**, std::size_t, unsigned> hip_malloc_with_flags_{this, "hipExtMallocWithFlags", nullptr};
  Call<void*, const void*, std::size_t, int, Stream> hip_memcpy_{this, "hipMemcpyAsync", nullptr};
  Call<const void*, std::size_t, int*, std::uint64_t*> hsa_dma_buf_{this, "hsa_amd_portable_export_dmabuf", nullptr, optional};
  Call<void*, std::uint32_t, std::size_t> hsa_fill_{this, "hsa_amd_memory_fill", nullptr, optional};
  Call<void*, const void*, std::size_t> hsa_copy_{this, "hsa_memory_copy", nullptr, optional};
  Call<const void*, HsaPointerInfo*, void*, void*, void*> hsa_pointer_info_{this, "hsa_amd_pointer_info", nullptr, optional};
  void* hip_last_error_ = find(vendor == Vendor::amd ? "hipGetLastError" : nullptr, required);
  void* error_string_ = find(vendor == Vendor::amd ? "hipGetErrorString" : "cuGetErrorString", required);

  Call<void**, int> cuda_retain_context_{this, nullptr, "cuDevicePrimaryCtxRetain"};
  Call<void*> cuda_push_context_{this, nullptr, "cuCtxPushCurrent_v2"};
  Call<void**> cuda_pop_context_{this, nullptr, "cuCtxPopCurrent_v2"};
  Call<void*, unsigned> cuda_enable_peer_{this, nullptr, "cuCtxEnablePeerAccess"};
  Call<void*, const void*, std::size_t, Stream> cuda_memcpy_{this, nullptr, "cuMemcpyAsync"};
  Call<int*, const void*, std::size_t, int, unsigned long long> cuda_dma_buf_{this, nullptr, "cuMemGetHandleForAddressRange", optional};
  // clang-format on
};

struct FoundDriver {
  const Driver* driver = nullptr;
  int gpus = 0;
  std::string obstacles;  ///< why there is none
};

/// The first of HIP and CUDA that has a GPU. The search is made once.
const FoundDriver& find_driver();

}  // namespace lockstep::backend
