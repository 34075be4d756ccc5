#include "runtime/launch/stream_order.hpp"

namespace lockstep::runtime {
namespace {

/// 2 is HIP's and CUDA's name for the calling thread's own stream, which may be another each time.
bool is_same_stream(backend::Stream earlier, backend::Stream now) {
  return earlier == now && reinterpret_cast<std::uintptr_t>(now) != 2;
}

}  // namespace

StreamOrder::StreamOrder(backend::Device& device)
    : device_(device),
      eager_{device.create_event(false)},
      captured_{device.create_event(false)},
      join_(device.create_event(true)) {}

StreamOrder::~StreamOrder() {
  if (eager_.stream) device_.hold_memory_until(eager_.last);
}

void StreamOrder::begin(std::span<const backend::Stream> streams,
                        std::optional<std::uint64_t> capture) {
  if (capture && *capture != capture_) {
    capture_ = *capture;
    captured_.stream.reset();
  }
  open_ = capture ? &captured_ : &eager_;
  if (open_->stream && !is_same_stream(*open_->stream, streams.front()))
    device_.wait(open_->last, streams.front());
  for (const backend::Stream other : streams.subspan(1)) {
    device_.record(join_, other);
    device_.wait(join_, streams.front());
  }
}

void StreamOrder::end(std::span<const backend::Stream> streams) {
  // The CPU's null stream has finished by the time its call returns.
  if (!device_.info().is_gpu() && streams.size() == 1 && streams.front() == nullptr) {
    return open_->stream.reset();
  }
  // Now rather than when the next group needs it, by when the stream may have been destroyed, or
  // be capturing.
  device_.record(open_->last, streams.front());
  open_->stream = streams.front();
  if (streams.size() > 1) device_.record(join_, streams.front());
  for (const backend::Stream other : streams.subspan(1)) device_.wait(join_, other);
}

bool StreamOrder::idle() const { return !eager_.stream || device_.has_happened(eager_.last); }

}  // namespace lockstep::runtime
