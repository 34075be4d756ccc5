// Streams, events and graphs.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <list>
#include <utility>

#include "tests/hip_double/queue.hpp"

namespace hip_double {

/// The streams of one capture add to one list, so a replay runs their work in the order of capture.
struct Capture {
  unsigned long long id;
  hipStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Task> tasks;
  bool spoiled = false;
};

}  // namespace hip_double

// HIP's header leaves these types to the runtime.
struct ihipStream_t {  // NOLINT(readability-identifier-naming)
  int gpu;
  hip_double::Queue* queue;
  hip_double::Queue::Position last;
  std::weak_ptr<hip_double::Capture> capture;  ///< expires when the capture ends
};
struct ihipEvent_t {  // NOLINT(readability-identifier-naming)
  using Clock = std::chrono::steady_clock;

  bool timed;
  int gpu = hip_double::current_gpu();
  // Of its last recording:
  const ihipStream_t* stream = nullptr;
  std::weak_ptr<hip_double::Capture> capture;
  hip_double::Queue::Position position;
  std::shared_ptr<Clock::time_point> time;
};
struct ihipGraph {  // NOLINT(readability-identifier-naming)
  std::vector<hip_double::Task> tasks;
};
struct hipGraphExec {
  std::shared_ptr<const ihipGraph> graph;
};

namespace hip_double {
namespace {

thread_local hipStreamCaptureMode thread_mode = hipStreamCaptureModeGlobal;

/// The mutex also guards every stream and event. Nothing waits for a queue while holding it.
struct Streams {
  std::recursive_mutex mutex;
  std::array<std::deque<ihipStream_t>, kGpus> by_gpu;
  std::array<ihipStream_t*, kGpus> null{};
  std::list<std::shared_ptr<Capture>> captures;
  unsigned long long captures_begun = 0;
};

Streams& streams() {
  static auto* const all = new Streams;
  return *all;
}

hipError_t enter_locked(const char* function, const std::function<void()>& body) {
  const std::scoped_lock lock(streams().mutex);
  return enter(function, body);
}

std::size_t hardware_queues() {
  const char* setting = std::getenv("GPU_MAX_HW_QUEUES");
  return setting != nullptr ? std::max(std::strtoul(setting, nullptr, 10), 1UL) : 4;
}

/// ROCm gives a stream the queue with the fewest users. As none is destroyed here, they take turns.
ihipStream_t* create_stream() {
  static const std::size_t queues = hardware_queues();
  std::deque<ihipStream_t>& made = streams().by_gpu.at(current_gpu());
  made.push_back(
      {current_gpu(), made.size() < queues ? new Queue : made[made.size() % queues].queue});
  return &made.back();
}

ihipStream_t& resolved(hipStream_t stream) {
  if (stream != nullptr) return *stream;
  ihipStream_t*& null = streams().null.at(current_gpu());
  if (null == nullptr) null = create_stream();
  return *null;
}

void refuse_if_capturing(const ihipStream_t* stream, hipError_t code) {
  const std::shared_ptr<Capture> capture = stream != nullptr ? stream->capture.lock() : nullptr;
  if (!capture) return;
  capture->spoiled = true;
  throw Refusal{code};
}

}  // namespace

void enqueue(hipStream_t stream, Task task) {
  const std::scoped_lock lock(streams().mutex);
  ihipStream_t& on = resolved(stream);
  if (const std::shared_ptr<Capture> capture = on.capture.lock()) {
    require(!capture->spoiled, hipErrorStreamCaptureInvalidated);
    capture->tasks.push_back(std::move(task));
  } else {
    on.last = on.queue->push(std::move(task));
  }
}

int gpu_of(hipStream_t stream) { return stream != nullptr ? stream->gpu : current_gpu(); }

bool is_capturing(hipStream_t stream) {
  const std::scoped_lock lock(streams().mutex);
  return stream != nullptr && !stream->capture.expired();
}

void finish_stream(hipStream_t stream) {
  std::unique_lock lock(streams().mutex);
  refuse_if_capturing(stream, hipErrorStreamCaptureUnsupported);
  const Queue::Position last = resolved(stream).last;
  lock.unlock();
  last.await();
}

void finish_streams_of(int gpu) {
  std::unique_lock lock(streams().mutex);
  const std::deque<ihipStream_t> snapshot = streams().by_gpu.at(gpu);
  lock.unlock();
  for (const ihipStream_t& stream : snapshot) stream.last.await();
}

void require_no_capture() {
  if (thread_mode == hipStreamCaptureModeRelaxed) return;
  const std::scoped_lock lock(streams().mutex);
  bool safe = true;
  for (const std::shared_ptr<Capture>& capture : streams().captures) {
    const bool forbids = capture->thread == std::this_thread::get_id()
                             ? capture->mode != hipStreamCaptureModeRelaxed
                             : capture->mode == hipStreamCaptureModeGlobal &&
                                   thread_mode == hipStreamCaptureModeGlobal;
    capture->spoiled |= forbids;
    safe &= !forbids;
  }
  require(safe, hipErrorStreamCaptureUnsupported);
}

}  // namespace hip_double

using hip_double::enter;
using hip_double::enter_locked;
using hip_double::require;
using hip_double::resolved;
using hip_double::streams;

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  return enter_locked(__func__, [&] {
    require(flags == hipStreamNonBlocking);
    *stream = hip_double::create_stream();
  });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return enter(__func__, [&] {
    hip_double::require_no_capture();
    hip_double::finish_stream(stream);
  });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return enter_locked(__func__, [&] {
    require(flags == 0);
    if (!event->capture.expired()) {
      resolved(stream).capture = event->capture;
      return;
    }
    require(!hip_double::is_capturing(stream) &&
                (event->stream == nullptr || event->stream->capture.expired()),
            hipErrorStreamCaptureIsolation);
    if (event->position.reached()) return;
    hip_double::enqueue(stream, [position = event->position] { position.await(); });
  });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  return enter(__func__, [&] {
    constexpr unsigned kDisableSystemFence = 0x20000000;  // later than this header
    require((flags & ~(hipEventDisableTiming | kDisableSystemFence)) == 0);
    *event = new ihipEvent_t{.timed = (flags & hipEventDisableTiming) == 0};
  });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return enter_locked(__func__, [&] { delete event; });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return enter_locked(__func__, [&] {
    const ihipStream_t& on = resolved(stream);
    require(on.gpu == event->gpu, hipErrorInvalidHandle);
    event->stream = &on;
    event->capture = on.capture;
    if (!on.capture.expired()) return;
    event->time = std::make_shared<ihipEvent_t::Clock::time_point>();
    hip_double::enqueue(stream, [time = event->time] { *time = ihipEvent_t::Clock::now(); });
    event->position = on.last;
  });
}

hipError_t hipEventQuery(hipEvent_t event) {
  return enter_locked(__func__, [&] {
    hip_double::refuse_if_capturing(event->stream, hipErrorCapturedEvent);
    hip_double::require_no_capture();
    require(event->position.reached(), hipErrorNotReady);
  });
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return enter_locked(__func__, [&] {
    require(start->timed && end->timed && start->time && end->time, hipErrorInvalidHandle);
    require(start->position.reached() && end->position.reached(), hipErrorNotReady);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  return enter(__func__, [&] { std::swap(*mode, hip_double::thread_mode); });
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                   unsigned long long* id) {
  return enter_locked(__func__, [&] {
    const auto capture = resolved(stream).capture.lock();
    *status = !capture           ? hipStreamCaptureStatusNone
              : capture->spoiled ? hipStreamCaptureStatusInvalidated
                                 : hipStreamCaptureStatusActive;
    *id = capture ? capture->id : 0;
  });
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  return enter_locked(__func__, [&] {
    require(stream != nullptr, hipErrorStreamCaptureUnsupported);
    require(stream->capture.expired(), hipErrorIllegalState);
    stream->capture = streams().captures.emplace_back(std::make_shared<hip_double::Capture>(
        hip_double::Capture{.id = ++streams().captures_begun, .mode = mode}));
  });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  return enter_locked(__func__, [&] {
    const auto capture = resolved(stream).capture.lock();
    require(capture != nullptr, hipErrorIllegalState);
    streams().captures.remove(capture);
    require(!capture->spoiled, hipErrorStreamCaptureInvalidated);
    *graph = new ihipGraph{std::move(capture->tasks)};
  });
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return enter(__func__, [&] { delete graph; });
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph,
                                        unsigned long long /*flags*/) {
  return enter(__func__,
               [&] { *executable = new hipGraphExec{std::make_shared<ihipGraph>(*graph)}; });
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  return enter(__func__, [&] {
    hip_double::enqueue(stream, [graph = executable->graph] {
      for (const hip_double::Task& task : graph->tasks) task();
    });
  });
}

hipError_t hipGraphExecDestroy(hipGraphExec_t executable) {
  return enter(__func__, [&] { delete executable; });
}
