#include "backend/hip/gpu_streams.hpp"

#include <map>
#include <mutex>
#include <thread>

namespace lockstep::backend {

/// Drivers deal out their few hardware queues as streams are made. If streams came and went, two
/// would in the end share one, and a copy could wait for a kernel that waits for it. So they stay.
OwnedStream create_gpu_stream(Gpu gpu) {
  static std::mutex mutex;
  static auto* const spares = new std::multimap<int, Stream>;
  const std::scoped_lock lock(mutex);
  Stream stream = nullptr;
  if (const auto spare = spares->extract(gpu.ordinal)) {
    stream = spare.mapped();
  } else {
    const RelaxedScope scope(gpu);
    gpu.driver.stream_create(&stream, codes::kStreamNonBlocking);
  }
  return {stream, [ordinal = gpu.ordinal](Stream released) {
            const std::scoped_lock returning(mutex);
            spares->emplace(ordinal, released);
          }};
}

Stream helper_stream(Gpu gpu) {
  static std::mutex mutex;
  static auto* const by_gpu = new std::map<int, OwnedStream>;
  const std::scoped_lock lock(mutex);
  OwnedStream& stream = (*by_gpu)[gpu.ordinal];
  if (!stream) stream = create_gpu_stream(gpu);
  return stream.get();
}

/// By default, recording an event makes HIP write back and invalidate the GPU's caches. HIP takes
/// an event's time whatever its flags, and gpu_event_has_happened needs that left on.
Event create_gpu_event(Gpu gpu, bool timed) {
  const RelaxedScope scope(gpu);
  const unsigned for_order_only =
      gpu.driver.vendor == Vendor::amd ? codes::kHipEventNoSystemFence : codes::kEventDisableTiming;
  OpaqueEvent* event = nullptr;
  gpu.driver.event_create(&event, timed ? 0 : for_order_only);
  return own_handle(gpu, gpu.driver.event_destroy, event);
}

/// hipEventQuery looks at the stream on which the event was recorded, and spoils a capture that
/// has begun there since. Asking for the time from the event to itself looks only at the event.
bool gpu_event_has_happened(Gpu gpu, const Event& event) {
  const RelaxedScope scope(gpu);
  const auto answer = [](const auto& call, auto... arguments) {
    const int code = call.attempt(arguments...);
    const bool never_recorded = code == codes::kInvalidHandle;
    if (code != codes::kNotReady && !never_recorded) call.check(code);
    return code != codes::kNotReady;
  };
  float milliseconds = 0;
  return gpu.driver.vendor == Vendor::amd
             ? answer(gpu.driver.event_elapsed, &milliseconds, event.get(), event.get())
             : answer(gpu.driver.event_query, event.get());
}

void await_gpu_event(Gpu gpu, const Event& event) {
  while (!gpu_event_has_happened(gpu, event)) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

/// HIP lets no stream wait for an event whose own stream has since begun a capture. The host waits
/// instead, which is seldom for long: programs let a stream finish before they capture on it.
void wait_for_gpu_event(Gpu gpu, const Event& event, Stream stream) {
  const GpuScope scope(gpu);
  const int code = gpu.driver.stream_wait.attempt(stream, event.get(), 0);
  if (gpu.driver.vendor == Vendor::amd && code == codes::kCaptureIsolation) {
    return await_gpu_event(gpu, event);
  }
  gpu.driver.stream_wait.check(code);
}

}  // namespace lockstep::backend
