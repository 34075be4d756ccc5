#include "runtime/diagnosis/launch_observer.hpp"

#include <limits>
#include <set>

#include "base/hash.hpp"

namespace lockstep::runtime {
namespace {

constexpr std::chrono::milliseconds kPreciseGap{2};

}  // namespace

bool LaunchObserver::looks_closely() const {
  return has_launches_ && (always_closely_ || wall_time() < close_until_.load());
}

void LaunchObserver::look() {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t finished = kernels::load_acquire(monitor_.status().finished);
  const std::vector<kernels::Wait> waits = monitor_.waits();
  if (monitor_.aborted()) return;
  const Instant now = wall_time();
  if (has_launches_) follow_launches(finished, now);
  note_waits(waits, now);
  last_look_ = now;
}

void LaunchObserver::note_idle() {
  look();
  log_.end_before(std::numeric_limits<std::uint64_t>::max(), CallProgress::Way::stream,
                  wall_time());
}

void LaunchObserver::note_waits(const std::vector<kernels::Wait>& waits, Instant now) {
  std::uint64_t digest = 0;
  std::set<Rank> awaited;
  for (const kernels::Wait& wait : waits) {
    digest = hash_of(digest, wait.packed());
    awaited.insert(wait.peer);
  }
  if (std::exchange(waits_digest_, digest) != digest || waits.empty()) stalled_since_ = now;
  waiting_ = {{awaited.begin(), awaited.end()}, now - stalled_since_};
  if (waits.empty()) return;
  last_busy_ = now;
  if (const kernels::Wait& wait = waits.front(); wait.call == kernels::Wait::kSignal) {
    waiting_.for_signal = {.number = wait.step,
                           .role = CallRecord::Role::wait_for_signal,
                           .peer = wait.peer,
                           .progress = {.state = CallProgress::State::running,
                                        .way = CallProgress::Way::stream,
                                        .started = stalled_since_}};
  }
}

void LaunchObserver::follow_launches(std::uint64_t finished, Instant now) {
  const bool precise = now - last_look_ <= kPreciseGap;
  const std::uint64_t overwritten = finished - std::min(finished, kernels::kPostSlots);
  for (std::uint64_t sequence = std::max(ended_, overwritten) + 1; sequence <= finished + 1;
       ++sequence) {
    const std::optional<KernelMonitor::Launch> launch = monitor_.launch(sequence);
    if (!launch) continue;
    const bool is_new = sequence > started_;
    if (is_new) {
      started_ = sequence;
      last_busy_ = now;
      log_.end_before(launch->ticket, CallProgress::Way::stream, now);
    }
    for (const int call : launch->plan->plan.calls) {
      if (is_new) log_.start(launch->ticket + call, sequence, now, precise);
      if (sequence <= finished) log_.end(launch->ticket + call, sees_ends() ? now : last_busy_);
    }
  }
  ended_ = finished;
}

LaunchObserver::Waiting LaunchObserver::waiting() const {
  const std::scoped_lock lock(mutex_);
  return waiting_;
}

}  // namespace lockstep::runtime
