#include <elf.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <string_view>
#include <utility>

#include "tests/hip_double/state.hpp"

// HIP's header leaves these types to the runtime.
struct ihipStream_t {  // NOLINT(readability-identifier-naming)
  int gpu = hip_double::current_gpu();
  lockstep::backend::OwnedStream queue = hip_double::cpu_behind(gpu).create_stream();
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;

  lockstep::backend::Device& cpu() const { return hip_double::cpu_behind(gpu); }
};
struct ihipEvent_t {  // NOLINT(readability-identifier-naming)
  lockstep::backend::Event event;
  bool timed;
};
struct ihipGraph {  // NOLINT(readability-identifier-naming)
  lockstep::backend::Graph graph;
};
struct hipGraphExec {
  lockstep::backend::Graph graph;
};
struct ihipModuleSymbol_t {  // NOLINT(readability-identifier-naming)
  std::string_view name;
  int gpu;
};
struct ihipModule_t {  // NOLINT(readability-identifier-naming)
  ihipModuleSymbol_t run{"lockstep_run", hip_double::current_gpu()};
};

namespace hip_double {
namespace {

thread_local hipStreamCaptureMode thread_mode = hipStreamCaptureModeGlobal;
thread_local int own_captures = 0;
std::atomic<int> global_captures = 0;

void count_capture(hipStreamCaptureMode mode, int change) {
  if (mode != hipStreamCaptureModeRelaxed) own_captures += change;
  if (mode == hipStreamCaptureModeGlobal) global_captures += change;
}

ihipStream_t& resolved(hipStream_t stream) {
  static std::mutex mutex;
  static std::array<ihipStream_t*, kGpus> null_streams;
  if (stream != nullptr) return *stream;
  const std::scoped_lock lock(mutex);
  ihipStream_t*& null = null_streams.at(current_gpu());
  if (null == nullptr) null = new ihipStream_t;
  return *null;
}

void enqueue_copy(void* to, const void* from, size_t size, hipStream_t stream) {
  const ihipStream_t& on = resolved(stream);
  on.cpu().copy({static_cast<std::byte*>(to), static_cast<const std::byte*>(from), {size}},
                on.queue.get());
}

void require_on_device(std::initializer_list<const void*> addresses) {
  for (const void* address : addresses) require(is_on_device(address), hipErrorIllegalAddress);
}

/// Follows the first loop of each thread block to its FIFOs.
void check_addresses(const lockstep::kernels::Launch& launch) {
  if (launch.calls == 0) {
    const lockstep::kernels::Signals& signals = launch.signals;
    require_on_device({signals.accounts, signals.proxied, signals.abandoned, signals.doorbell});
    for (int i = 0; i < signals.raises; ++i) require_on_device({signals.raise[i].counter});
    return;
  }
  const lockstep::Program& program = launch.program;
  require_on_device({launch.context.counters, launch.context.status,
                     launch.context.thread_block_status, program.thread_blocks, program.loops,
                     static_cast<const void*>(launch.endpoints)});
  for (int thread_block = 0; thread_block < launch.thread_blocks; ++thread_block) {
    const lockstep::Cursor at(program, thread_block);
    for (int port = 0; !at.done() && port < at.instruction().ports(); ++port) {
      if (const auto* end = launch.endpoints[at.instruction().first_port + port]) {
        require_on_device({end, end->slots, end->headers, end->head});
      }
    }
  }
}

}  // namespace

hipError_t load_module(hipModule_t* module) {
  *module = new ihipModule_t;
  return hipSuccess;
}

void require_no_capture() {
  require(thread_mode == hipStreamCaptureModeRelaxed ||
              (own_captures == 0 &&
               (thread_mode != hipStreamCaptureModeGlobal || global_captures == 0)),
          hipErrorStreamCaptureUnsupported);
}

}  // namespace hip_double

using hip_double::enter;
using hip_double::require;
using hip_double::resolved;

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == hipStreamNonBlocking);
    *stream = new ihipStream_t;
  });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return enter(__func__, [&] {
    hip_double::require_no_capture();
    resolved(stream).cpu().synchronize(resolved(stream).queue.get());
  });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0);
    resolved(stream).cpu().wait(event->event, resolved(stream).queue.get());
  });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == hipEventDefault || flags == hipEventDisableTiming);
    *event = new ihipEvent_t{resolved(nullptr).cpu().create_event(true), flags == hipEventDefault};
  });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return enter(__func__, [&] { delete event; });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return enter(__func__,
               [&] { resolved(stream).cpu().record(event->event, resolved(stream).queue.get()); });
}

hipError_t hipEventQuery(hipEvent_t event) {
  return enter(__func__, [&] {
    hip_double::require_no_capture();
    require(resolved(nullptr).cpu().has_happened(event->event), hipErrorNotReady);
  });
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return enter(__func__, [&] {
    require(start->timed && end->timed, hipErrorInvalidHandle);
    const lockstep::Time time = resolved(nullptr).cpu().elapsed(start->event, end->event);
    *milliseconds = static_cast<float>(time.count() / 1000);
  });
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
  return enter(__func__, [&] {
    require(kind == hipMemcpyDefault);
    hip_double::enqueue_copy(to, from, size, stream);
  });
}

/// From ROCm 7.1, which is later than the header.
extern "C" [[gnu::visibility("default")]] hipError_t hipMemcpyBatchAsync(
    void** to, void** from, size_t* sizes, size_t count, void* /*attributes*/, size_t* /*starts*/,
    size_t attributes, size_t* /*failed*/, hipStream_t stream) {
  return enter(__func__, [&] {
    require(count > 0 && attributes == 0 && stream != nullptr);
    require(!stream->cpu().capture_of(stream->queue.get()), hipErrorStreamCaptureUnsupported);
    for (size_t i = count; i-- > 0;) hip_double::enqueue_copy(to[i], from[i], sizes[i], stream);
  });
}

hipError_t hipMemsetD8Async(hipDeviceptr_t address, unsigned char value, size_t size,
                            hipStream_t stream) {
  return enter(__func__, [&] {
    hip_double::require_on_device({address, static_cast<std::byte*>(address) + size - 1});
    resolved(stream).cpu().synchronize(resolved(stream).queue.get());
    // Pages that are zero already stay untouched, so that large allocations cost nothing.
    std::memset(address, value, value == 0 ? std::min<size_t>(size, 1U << 16U) : size);
  });
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return enter(__func__, [&] {
#ifndef STAND_IN_KERNEL_FILE
    constexpr unsigned kGfx942 = 0x4c;
    constexpr unsigned kVersion5 = 3;
    const auto& header = *static_cast<const Elf64_Ehdr*>(image);
    require(header.e_machine == EM_AMDGPU && (header.e_flags & 0xffU) == kGfx942 &&
                header.e_ident[EI_ABIVERSION] == kVersion5,
            hipErrorNoBinaryForGpu);
#endif
    require(image != nullptr);
    require(hip_double::load_module(module) == hipSuccess);
  });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return enter(__func__, [&] {
    require(name == module->run.name, hipErrorNotFound);
    *function = &module->run;
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void** arguments, void** extra) {
  return enter(__func__, [&] {
    const ihipStream_t& on = resolved(stream);
    require(function->gpu == on.gpu && on.gpu == hip_double::current_gpu(), hipErrorInvalidHandle);
    require(blocks_y * blocks_z * threads_y * threads_z == 1 && shared_bytes == 0 && !extra);
    const auto& launch = *static_cast<const lockstep::kernels::Launch*>(arguments[0]);
    require(blocks > 0 && std::cmp_equal(blocks, launch.thread_blocks) &&
            std::cmp_equal(threads, launch.threads));
    hip_double::check_addresses(launch);
    on.cpu().launch(launch, on.queue.get());
  });
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  return enter(__func__, [&] { std::swap(*mode, hip_double::thread_mode); });
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                   unsigned long long* id) {
  return enter(__func__, [&] {
    const auto capture = resolved(stream).cpu().capture_of(resolved(stream).queue.get());
    *status = capture ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
    *id = capture.value_or(0);
  });
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  return enter(__func__, [&] {
    require(stream != nullptr, hipErrorStreamCaptureUnsupported);
    stream->cpu().begin_capture(stream->queue.get());
    stream->mode = mode;
    hip_double::count_capture(mode, 1);
  });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  return enter(__func__, [&] {
    *graph = new ihipGraph{stream->cpu().end_capture(stream->queue.get())};
    hip_double::count_capture(stream->mode, -1);
  });
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return enter(__func__, [&] { delete graph; });
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph,
                                        unsigned long long /*flags*/) {
  return enter(__func__, [&] { *executable = new hipGraphExec{graph->graph}; });
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  return enter(__func__, [&] {
    resolved(stream).cpu().replay(executable->graph, resolved(stream).queue.get());
  });
}

hipError_t hipGraphExecDestroy(hipGraphExec_t executable) {
  return enter(__func__, [&] { delete executable; });
}
