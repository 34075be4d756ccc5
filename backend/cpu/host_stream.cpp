#include "backend/cpu/host_stream.hpp"

#include <atomic>
#include <cstring>
#include <utility>

#include "backend/cpu/idle_work.hpp"
#include "base/error.hpp"

namespace lockstep::backend {

bool HostEvent::await(std::optional<std::chrono::milliseconds> limit) {
  std::unique_lock lock(mutex);
  const auto happened = [this, recording = recordings] { return reached >= recording; };
  if (!limit) {
    changed.wait(lock, happened);
  } else if (limit->count() > 0) {
    changed.wait_for(lock, *limit, happened);
  }
  return happened();
}

HostStream::HostStream(std::shared_ptr<StreamEngine> engine, bool deferred)
    : engine_(std::move(engine)), deferred_(deferred) {}

void HostStream::enqueue(Task task) {
  if (const std::shared_ptr<HostGraph> graph = capture()) {
    graph->tasks.push_back(std::move(task));
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    queued_.push_back(std::move(task));
  }
  if (!deferred_) start();
}

void HostStream::record(const std::shared_ptr<HostEvent>& event) {
  const std::shared_ptr<HostGraph> graph = capture();
  std::unique_lock lock(event->mutex);
  event->capture = graph;
  if (graph) return;
  const std::uint64_t recording = ++event->recordings;
  lock.unlock();
  enqueue(RecordTask{event, recording});
}

void HostStream::wait(const std::shared_ptr<HostEvent>& event) {
  const std::shared_ptr<HostGraph> ours = capture();
  std::unique_lock lock(event->mutex);
  const std::shared_ptr<HostGraph> theirs = event->capture.lock();
  const std::uint64_t recording = event->recordings;
  lock.unlock();
  if (ours && ours != theirs) {
    throw Failure("a capturing stream cannot wait for an event from outside its capture");
  }
  if (theirs && theirs->capturing) {
    const std::scoped_lock joining(mutex_);
    capture_ = theirs;
  } else {
    enqueue(WaitTask{event, recording});
  }
}

void HostStream::start() {
  const std::scoped_lock lock(mutex_);
  if (draining_ || queued_.empty()) return;
  engine_->workers.start([this] { drain(); });
  draining_ = true;
}

void HostStream::finish() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return !draining_; });
  if (queued_.empty()) return;
  draining_ = true;
  lock.unlock();
  drain();
}

void HostStream::drain() {
  std::unique_lock lock(mutex_);
  while (!queued_.empty()) {
    std::swap(queued_, running_);
    lock.unlock();
    for (const Task& task : running_) perform(task);
    running_.clear();
    lock.lock();
  }
  draining_ = false;
  idle_.notify_all();
}

void HostStream::perform(const Task& task) {
  if (const auto* launch = std::get_if<kernels::Launch>(&task)) {
    const IdleWorkScope duty(*launch);
    engine_->run_launch(*launch, engine_->workers);
  } else if (const auto* copy = std::get_if<Copy>(&task)) {
    if (copy->bytes > 0_B) std::memmove(copy->to, copy->from, copy->bytes.count);
  } else if (const auto* record = std::get_if<RecordTask>(&task)) {
    HostEvent& event = *record->event;
    const std::scoped_lock lock(event.mutex);
    event.reached = std::max(event.reached, record->recording);
    event.time = std::chrono::steady_clock::now();
    event.changed.notify_all();
  } else if (const auto* wait = std::get_if<WaitTask>(&task)) {
    HostEvent& event = *wait->event;
    std::unique_lock lock(event.mutex);
    event.changed.wait(lock, [&] { return event.reached >= wait->recording; });
  } else {
    for (const Task& captured : std::get<std::shared_ptr<HostGraph>>(task)->tasks)
      perform(captured);
  }
}

std::shared_ptr<HostGraph> HostStream::capture() {
  const std::scoped_lock lock(mutex_);
  if (capture_ && !capture_->capturing) capture_.reset();
  return capture_;
}

void HostStream::begin_capture() {
  static std::atomic<std::uint64_t> captures = 0;
  if (deferred_) throw Failure("the null stream cannot be captured");
  if (capture()) throw Failure("the stream is already being captured");
  const std::scoped_lock lock(mutex_);
  capture_ = std::make_shared<HostGraph>();
  capture_->id = ++captures;
}

std::shared_ptr<HostGraph> HostStream::end_capture() {
  std::shared_ptr<HostGraph> graph = capture();
  if (!graph) throw Failure("the stream is not being captured");
  graph->capturing = false;
  return graph;
}

}  // namespace lockstep::backend
