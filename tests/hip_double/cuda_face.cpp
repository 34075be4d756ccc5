// The double behind CUDA's driver API. Being compiled against cuda.h, it has the real parameter
// lists, constants and versioned names. It adds CUDA's rule that most calls need a context.
#include <cuda.h>

#include <bit>
#include <cstring>
#include <vector>

#include "tests/hip_double/state.hpp"

struct CUctx_st {  // NOLINT(readability-identifier-naming)
  int gpu;
};

namespace hip_double {
namespace {

thread_local std::vector<CUcontext> context_stack;

/// The two share the codes that callers act on.
CUresult as_cuda(hipError_t code) { return static_cast<CUresult>(code); }

template <typename To, typename From>
To as_hip(From from) {
  if constexpr (std::is_pointer_v<To>) {
    return (To)from;  // a handle, or a CUdeviceptr
  } else {
    return static_cast<To>(from);
  }
}

template <typename... Parameters, typename... Arguments>
CUresult in_context(hipError_t (*function)(Parameters...), Arguments... arguments) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (const hipError_t code = hipSetDevice(context_stack.back()->gpu)) return as_cuda(code);
  return as_cuda(function(as_hip<Parameters>(arguments)...));
}

/// HIP's header overloads these with templates.
using Allocate = hipError_t (*)(void**, std::size_t);
using AllocateWithFlags = hipError_t (*)(void**, std::size_t, unsigned);

}  // namespace
}  // namespace hip_double

using hip_double::as_cuda;
using hip_double::context_stack;
using hip_double::in_context;

// The definitions keep the header's names, but not its parameters'.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// clang-format off
CUresult cuInit(unsigned flags) { return as_cuda(hipInit(flags)); }
CUresult cuGetErrorString(CUresult, const char** words) { *words = "refused by the CUDA double"; return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return as_cuda(hipGetDeviceCount(count)); }
CUresult cuDeviceGetName(char* name, int length, CUdevice gpu) { return as_cuda(hipDeviceGetName(name, length, gpu)); }
CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice gpu) { return as_cuda(hipDeviceGetPCIBusId(id, length, gpu)); }
CUresult cuDeviceGetByPCIBusId(CUdevice* gpu, const char* id) { return as_cuda(hipDeviceGetByPCIBusId(gpu, id)); }
CUresult cuDeviceCanAccessPeer(int* can, CUdevice gpu, CUdevice peer) { return as_cuda(hipDeviceCanAccessPeer(can, gpu, peer)); }
CUresult cuCtxGetDevice(CUdevice* gpu) { return in_context(hipGetDevice, gpu); }
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return in_context(hipDeviceEnablePeerAccess, peer->gpu, flags); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) { return in_context(hip_double::Allocate{hipMalloc}, address, size); }
CUresult cuMemFree(CUdeviceptr address) { return in_context(hipFree, address); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) { return in_context(hipMemsetD8Async, to, value, size, stream); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) { return in_context(hipMemcpyAsync, to, from, size, hipMemcpyDefault, stream); }
CUresult cuMemFreeHost(void* host) { return in_context(hipHostFree, host); }
CUresult cuMemHostUnregister(void* host) { return in_context(hipHostUnregister, host); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned flags) { return in_context(hipHostGetDevicePointer, address, host, flags); }
CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) { return in_context(hipMemGetAddressRange, base, size, address); }
CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr base) { return in_context(hipIpcGetMemHandle, handle, base); }
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return in_context(hipIpcCloseMemHandle, address); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) { return in_context(hipModuleGetFunction, function, module, name); }

CUresult cuStreamCreate(CUstream* stream, unsigned flags) { return in_context(hipStreamCreateWithFlags, stream, flags); }
CUresult cuStreamSynchronize(CUstream stream) { return in_context(hipStreamSynchronize, stream); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { return in_context(hipStreamWaitEvent, stream, event, flags); }
CUresult cuEventCreate(CUevent* event, unsigned flags) { return in_context(hipEventCreateWithFlags, event, flags); }
CUresult cuEventDestroy(CUevent event) { return in_context(hipEventDestroy, event); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return in_context(hipEventRecord, event, stream); }
CUresult cuEventQuery(CUevent event) { return in_context(hipEventQuery, event); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) { return in_context(hipThreadExchangeStreamCaptureMode, mode); }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) { return in_context(hipStreamBeginCapture, stream, mode); }
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) { return in_context(hipStreamEndCapture, stream, graph); }
CUresult cuGraphDestroy(CUgraph graph) { return in_context(hipGraphDestroy, graph); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) { return in_context(hipGraphInstantiateWithFlags, executable, graph, flags); }
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) { return in_context(hipGraphLaunch, executable, stream); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return in_context(hipGraphExecDestroy, executable); }

// The first versions of these, which every driver exports but newer headers hide.
#undef cuEventElapsedTime
#undef cuStreamGetCaptureInfo
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) { return in_context(hipEventElapsedTime, milliseconds, start, end); }
extern "C" CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) { return in_context(hipStreamGetCaptureInfo, stream, status, id); }
// clang-format on

static_assert(CU_STREAM_NON_BLOCKING == hipStreamNonBlocking &&
              CU_EVENT_DISABLE_TIMING == hipEventDisableTiming &&
              +CUDA_ERROR_NOT_READY == hipErrorNotReady &&
              +CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED == hipErrorPeerAccessAlreadyEnabled &&
              +CU_STREAM_CAPTURE_MODE_RELAXED == hipStreamCaptureModeRelaxed &&
              +CU_STREAM_CAPTURE_MODE_THREAD_LOCAL == hipStreamCaptureModeThreadLocal &&
              CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS == 1);

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*gpu*/) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  static std::array<CUctx_st, hip_double::kGpus> primary{{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}};
  *context = &primary.at(gpu);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** host, size_t size, unsigned flags) {
  if (flags != (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP))
    return CUDA_ERROR_INVALID_VALUE;
  return in_context(hip_double::AllocateWithFlags{hipHostMalloc}, host, size,
                    flags | hipHostMallocCoherent);
}

CUresult cuMemHostRegister(void* host, size_t size, unsigned flags) {
  if (flags != (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP))
    return CUDA_ERROR_INVALID_VALUE;
  return in_context(hipHostRegister, host, size, flags);
}

CUresult cuModuleLoadData(CUmodule* module, [[maybe_unused]] const void* image) {
#ifndef STAND_IN_KERNEL_FILE
  constexpr std::uint32_t kFatBinary = 0xba55ed50;
  if (*static_cast<const std::uint32_t*>(image) != kFatBinary) return CUDA_ERROR_INVALID_IMAGE;
#endif
  return in_context(hip_double::load_module, module);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return in_context(hipIpcOpenMemHandle, address, std::bit_cast<hipIpcMemHandle_t>(handle), flags);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void** arguments, void** extra) {
  return in_context(hipModuleLaunchKernel, function, blocks, blocks_y, blocks_z, threads, threads_y,
                    threads_z, shared_bytes, stream, arguments, extra);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
