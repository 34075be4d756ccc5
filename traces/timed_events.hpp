// One rank's events as PyTorch's profiler timed them, and the dependences that those times imply.
#pragma once

#include "traces/profile.hpp"

namespace lockstep::traces {

struct TimedEvent {
  Time begin;
  Time end;
};

struct GpuEvent : TimedEvent {
  TracedOperation::Kind kind;
  std::int64_t stream;
  std::int64_t correlation;  ///< that of the runtime call that launched it; they count up
  bool copies_to_host;
  int call = -1;  ///< into TimedEvents::calls
};

/// A call into the HIP or CUDA runtime.
struct RuntimeEvent : TimedEvent {
  enum class Kind : std::uint8_t { other, waits_for_event, synchronises };

  Kind kind;
  std::int64_t correlation;
  std::int64_t thread;
};

/// The host's part of a call, during which it launches the kernel.
struct CallAnnotation : TimedEvent {
  std::int64_t thread;
  int call;
};

struct TimedEvents {
  std::vector<GpuEvent> gpu;
  std::vector<RuntimeEvent> runtime;
  std::vector<CallAnnotation> annotations;
  std::vector<TimedEvent> steps;
  std::vector<TracedCall> calls;
  int device = 0;
};

/// Adds to the profile's notes.
RankProfile rank_profile_of(TimedEvents events, Profile& profile);

}  // namespace lockstep::traces
