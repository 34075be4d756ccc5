// A trace has times, and no dependences but each kernel's launch. The rest are inferred:
//
// - A kernel that is launched after a wait for an event, or that starts late, needs the last thing
//   launched before it that had ended on each other stream.
// - A runtime call that synchronises, copies to the host or blocks needs the last GPU work to end
//   before it returned.
//
// Time that such a dependence explains is dropped, and the replay finds it again. All other time
// stays: as idle gaps on a GPU stream, and as the work between launches on a stream for the host.
#include "traces/timed_events.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace lockstep::traces {
namespace {

constexpr Time kClockSlack{1};      ///< older traces round to microseconds
constexpr Time kBlockingCall{200};  ///< a launch that takes this long has found the queue full

class DependenceFinder {
 public:
  DependenceFinder(TimedEvents events, Profile& profile)
      : events_(std::move(events)), profile_(profile), placed_(events_.gpu.size()) {
    std::ranges::sort(events_.gpu, {}, [](const GpuEvent& event) {
      return std::pair(event.begin, event.correlation);
    });
    std::ranges::sort(events_.runtime, {}, &RuntimeEvent::correlation);
    std::ranges::sort(events_.annotations, {}, &CallAnnotation::begin);
    find_window();
    for (std::size_t i = 0; i < placed_.size(); ++i) find_launch(events_.gpu[i], placed_[i]);
  }

  RankProfile find() && {
    enum Moment : std::uint8_t { call_begins, kernel_begins, call_returns };
    std::vector<std::tuple<Time, Moment, int>> moments;
    moments.reserve(placed_.size() + 2 * events_.runtime.size());
    for (int i = 0; i < std::ssize(placed_); ++i)
      moments.emplace_back(events_.gpu[i].begin, kernel_begins, i);
    for (int i = 0; i < std::ssize(events_.runtime); ++i) {
      const RuntimeEvent& call = events_.runtime[i];
      if (call.begin < window_.begin || call.begin > window_.end) continue;
      moments.emplace_back(call.begin, call_begins, i);
      if (call.kind == RuntimeEvent::Kind::synchronises || call.end - call.begin > kBlockingCall)
        moments.emplace_back(call.end, call_returns, i);
    }
    std::ranges::sort(moments);
    host_time_ = window_.begin;
    for (const auto& [time, moment, number] : moments) {
      if (moment == call_begins) begin_runtime_call(number);
      if (moment == kernel_begins) add_gpu_event(number);
      if (moment == call_returns) end_runtime_call(events_.runtime[number]);
    }
    if (!events_.runtime.empty()) advance_host(window_.end);
    rank_.steps = static_cast<int>(events_.steps.size());
    rank_.span = span();
    rank_.device = events_.device;
    return std::move(rank_);
  }

 private:
  struct Placed {
    int launch = -1;  ///< the runtime event
    Time launched{};
    bool in_window = true;
    int operation = -1;  ///< none if it is outside the window
  };

  struct Launch {
    bool follows_wait = false;
    int operation = -1;
  };

  void find_window() {
    window_ = {Time::max(), -Time::max()};
    const auto cover = [&](const auto& events) {
      for (const TimedEvent& event : events)
        window_ = {std::min(window_.begin, event.begin), std::max(window_.end, event.end)};
    };
    cover(events_.steps);
    if (!events_.steps.empty()) return;
    profile_.note("the trace marks no steps (ProfilerStep), so all of it counts as one");
    cover(events_.runtime);
    cover(events_.gpu);
  }

  /// A launch that the profiler missed is placed at the runtime call before it.
  void find_launch(GpuEvent& event, Placed& placed) {
    placed.launched = event.begin;
    const auto after = std::ranges::upper_bound(events_.runtime, event.correlation, {},
                                                &RuntimeEvent::correlation);
    if (events_.runtime.empty()) {
      profile_.note("the trace has no runtime calls, so the gaps between kernels stay as they are");
    } else if (after == events_.runtime.begin()) {
      placed.launched = -Time::max();
    } else {
      placed.launch = static_cast<int>(after - events_.runtime.begin()) - 1;
      RuntimeEvent& launch = events_.runtime[placed.launch];
      placed.launched = launch.begin;
      launches_[placed.launch];
      if (event.copies_to_host && event.end <= launch.end)
        launch.kind = RuntimeEvent::Kind::synchronises;
      if (event.kind == TracedOperation::Kind::call && event.call < 0)
        event.call = annotated_call(launch);
    }
    placed.in_window = placed.launched >= window_.begin && placed.launched <= window_.end;
    if (!placed.in_window)
      profile_.note("GPU work that was launched outside the traced steps is left out");
  }

  /// The outermost annotation around the launch, which says the most.
  int annotated_call(const RuntimeEvent& launch) const {
    constexpr int kMostLookedAt = 8;
    auto at =
        std::ranges::upper_bound(events_.annotations, launch.begin, {}, &CallAnnotation::begin);
    int call = -1;
    for (int looked = 0; looked < kMostLookedAt && at != events_.annotations.begin(); ++looked) {
      --at;
      if (at->thread == launch.thread && at->end >= launch.begin) call = at->call;
    }
    return call;
  }

  int add(TracedOperation operation) {
    rank_.operations.push_back(std::move(operation));
    return static_cast<int>(rank_.operations.size()) - 1;
  }

  int advance_host(Time to, std::vector<int> needs = {}) {
    const Time from = std::exchange(host_time_, std::max(host_time_, to));
    return add({.stream = rank_.stream_named("host"),
                .duration = host_time_ - from,
                .needs = std::move(needs)});
  }

  void begin_runtime_call(int number) {
    const RuntimeEvent& call = events_.runtime[number];
    waited_ |= call.kind == RuntimeEvent::Kind::waits_for_event;
    if (const auto launch = launches_.find(number); launch != launches_.end())
      launch->second = {std::exchange(waited_, false), advance_host(call.begin)};
  }

  /// The stream's last event that was launched by the one time and ended by the other, or -1.
  int last_done(const std::vector<int>& stream, Time launched, Time ended) const {
    const auto later = std::ranges::partition_point(stream, [&](int number) {
      return placed_[number].launched <= launched && events_.gpu[number].end <= ended + kClockSlack;
    });
    return later == stream.begin() ? -1 : *std::prev(later);
  }

  void end_runtime_call(const RuntimeEvent& call) {
    int last = -1;
    for (const auto& [id, stream] : streams_) {
      const int done = last_done(stream, call.begin, call.end);
      if (done >= 0 && (last < 0 || events_.gpu[done].end > events_.gpu[last].end)) last = done;
    }
    if (last < 0) return;
    const Time ended = std::min(events_.gpu[last].end, call.end);
    if (call.kind != RuntimeEvent::Kind::synchronises && ended < call.begin) return;
    if (call.begin > host_time_) advance_host(call.begin);
    host_time_ = std::max(host_time_, ended);
    const int awaited = placed_[last].operation;
    advance_host(call.end, awaited < 0 ? std::vector<int>{} : std::vector{awaited});
  }

  void add_gpu_event(int number) {
    const GpuEvent& event = events_.gpu[number];
    Placed& placed = placed_[number];
    std::vector<int>& own = streams_[event.stream];
    const Time stream_free = own.empty() ? window_.begin : events_.gpu[own.back()].end;
    own.push_back(number);
    if (!placed.in_window) return;

    const Launch launch = placed.launch < 0 ? Launch{} : launches_.at(placed.launch);
    const Time unhindered =
        placed.launch < 0 ? stream_free : std::max(stream_free, placed.launched);
    Time ready = unhindered;
    std::vector<int> needs;
    if (launch.operation >= 0) needs.push_back(launch.operation);
    for (const auto& [id, stream] : streams_) {
      const int done = id == event.stream ? -1 : last_done(stream, placed.launched, event.begin);
      if (done < 0 || (!launch.follows_wait && events_.gpu[done].end <= unhindered)) continue;
      ready = std::max(ready, events_.gpu[done].end);
      if (placed_[done].operation >= 0) needs.push_back(placed_[done].operation);
    }
    const int stream = rank_.stream_named(fmt::format("gpu{}", event.stream));
    if (event.begin > ready)
      add({.stream = stream, .duration = event.begin - ready, .needs = std::exchange(needs, {})});
    placed.operation = add({event.kind, stream, event.end - event.begin, std::move(needs),
                            keep_call(event), event.end - window_.begin});
  }

  /// Where a trace names no communicator, each stream of calls is taken to have its own.
  int keep_call(const GpuEvent& event) {
    if (event.call < 0) return -1;
    TracedCall& call = rank_.calls.emplace_back(events_.calls[event.call]);
    if (call.group.empty()) {
      profile_.note("the trace does not say which ranks make some calls: taking all of them");
      call.group = fmt::format(
          "unnamed{}",
          unnamed_groups_.try_emplace(event.stream, unnamed_groups_.size()).first->second);
    }
    return static_cast<int>(rank_.calls.size()) - 1;
  }

  /// A host that runs ahead of its GPU ends its steps sooner than the GPU can. The stream with most
  /// to do then shows the true pace.
  Time span() const {
    std::map<std::int64_t, std::pair<Time, TimedEvent>> streams;
    for (std::size_t i = 0; i < placed_.size(); ++i) {
      if (!placed_[i].in_window) continue;
      const GpuEvent& event = events_.gpu[i];
      auto& [busy, extent] = streams.try_emplace(event.stream, Time{}, event).first->second;
      if (event.kind != TracedOperation::Kind::call) busy += event.end - event.begin;
      extent.end = event.end;
    }
    std::pair<Time, Time> busiest;
    for (const auto& [id, stream] : streams)
      busiest = std::max(busiest, {stream.first, stream.second.end - stream.second.begin});
    return std::max(window_.end - window_.begin, busiest.second);
  }

  TimedEvents events_;
  Profile& profile_;
  std::vector<Placed> placed_;                        ///< [GPU event]
  TimedEvent window_;                                 ///< in which the host ran the steps
  std::map<int, Launch> launches_;                    ///< by runtime event
  std::map<std::int64_t, std::vector<int>> streams_;  ///< the GPU events that have begun on each
  std::map<std::int64_t, std::size_t> unnamed_groups_;
  Time host_time_{};     ///< up to which the host's stream is written
  bool waited_ = false;  ///< for an event, since the last launch
  RankProfile rank_;
};

}  // namespace

RankProfile rank_profile_of(TimedEvents events, Profile& profile) {
  return DependenceFinder(std::move(events), profile).find();
}

}  // namespace lockstep::traces
