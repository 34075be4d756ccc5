#include "backend/sim/playback.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "model/fifo.hpp"

namespace lockstep::sim {
namespace {

/// Where every thread block and FIFO has got to: what both ways of playing have in common.
class PlaybackState {
 public:
  explicit PlaybackState(const Playing& playing)
      : playing_(playing), circuit_(playing.circuit), fifos_(circuit_.wires.size()) {
    thread_blocks_.reserve(circuit_.runners.size());
    for (const Runner& runner : circuit_.runners) {
      const Script& script = playing.scripts[runner.shape];
      thread_blocks_.push_back({.script = &script,
                                .run = script.runs.data(),
                                .wires = circuit_.sockets.data() + runner.first_socket,
                                .steps_left = script.steps,
                                .ready = circuit_.starts[index(runner.rank)],
                                .free = circuit_.starts[index(runner.rank)]});
      steps_ += script.steps;
    }
  }

  int thread_blocks() const { return static_cast<int>(thread_blocks_.size()); }
  /// The work that is left when the step starts. LL and LL128 handle data as it arrives, so the
  /// time that they waited for it counts as work done.
  Time work(int id) const {
    const ThreadBlockState& thread_block = thread_blocks_[id];
    return std::max(thread_block.run->head,
                    thread_block.run->work - (thread_block.ready - thread_block.free));
  }
  int wire(int thread_block, const Touch& touch) const {
    return thread_blocks_[thread_block].wires[touch.socket];
  }
  std::span<const Touch> touches(int thread_block) const {
    return thread_blocks_[thread_block].script->touches_of(*thread_blocks_[thread_block].run);
  }

  /// When the thread block's next step can start, once the steps that it waits for have ended.
  std::optional<Time> next_start(int id) {
    ThreadBlockState& thread_block = thread_blocks_[id];
    if (thread_block.steps_left == 0 || trace_is_full()) return std::nullopt;
    for (const std::span<const Touch> all = touches(id); thread_block.checked < all.size();
         ++thread_block.checked) {
      const Touch& touch = all[thread_block.checked];
      if (touch.kind == Touch::Kind::access) continue;
      FifoState& fifo = fifos_[wire(id, touch)];
      const bool takes = touch.kind == Touch::Kind::take;
      if (takes ? fifo.taken == fifo.given : !has_room(fifo.given, fifo.taken)) {
        (takes ? fifo.receiver_waits : fifo.sender_waits) = true;
        return std::nullopt;
      }
      const Time usable = fifo.usable[slot_of(takes ? fifo.taken : fifo.given)];
      thread_block.ready = std::max(thread_block.ready, usable);
      if (!takes) thread_block.free = std::max(thread_block.free, usable);
    }
    return thread_block.ready;
  }

  /// Ends the thread block's step, and adds the thread blocks that were waiting for it to `woken`.
  void finish(int id, Time end, std::vector<int>& woken) {
    for (const Touch& touch : touches(id)) {
      if (touch.kind == Touch::Kind::access) continue;
      const Wire& joint = circuit_.wires[wire(id, touch)];
      FifoState& fifo = fifos_[wire(id, touch)];
      const bool takes = touch.kind == Touch::Kind::take;
      fifo.usable[slot_of((takes ? fifo.taken : fifo.given)++)] = end + joint.latency;
      if (std::exchange(takes ? fifo.sender_waits : fifo.receiver_waits, false)) {
        woken.push_back((takes ? joint.sender : joint.receiver).runner);
      }
    }
    if (playing_.trace != nullptr) record(id, end);
    ThreadBlockState& thread_block = thread_blocks_[id];
    thread_block.ready = thread_block.free = end;
    thread_block.checked = 0;
    --thread_block.steps_left;
    if (++thread_block.done_in_run == thread_block.run->steps) {
      ++thread_block.run;
      thread_block.done_in_run = 0;
    }
    constexpr std::uint64_t kReportEvery = 1U << 12U;
    if (++steps_done_ % kReportEvery == 0 && playing_.progress) {
      playing_.progress("playing", static_cast<double>(steps_done_) / static_cast<double>(steps_));
    }
  }

  Time last_end() const {
    Time last = std::ranges::max(circuit_.starts);
    for (int id = 0; id < thread_blocks(); ++id) {
      if (thread_blocks_[id].steps_left > 0 && !trace_is_full()) report_deadlock(id);
      last = std::max(last, thread_blocks_[id].ready);
    }
    return last;
  }

 private:
  struct ThreadBlockState {
    const Script* script;
    const StepRun* run;
    const int* wires;
    std::uint64_t steps_left;
    Time ready;  ///< when its next step can start, as far as its FIFOs have been checked
    Time free;   ///< when it could have started had its data been there already
    std::uint32_t done_in_run = 0;
    std::uint32_t checked = 0;  ///< how many of the next step's FIFOs are known to be ready
  };

  struct FifoState {
    std::uint32_t given = 0;
    std::uint32_t taken = 0;
    bool sender_waits = false;
    bool receiver_waits = false;
    /// When each slot's data reaches the receiver or, once taken, its credit reaches the sender.
    std::array<Time, kFifoSlots> usable{};
  };

  bool trace_is_full() const { return playing_.trace != nullptr && playing_.trace->full(); }

  void record(int id, Time end) {
    if (trace_is_full()) return;
    const Runner& runner = circuit_.runners[id];
    const auto count = [&](Touch::Kind kind) {
      return std::ranges::count(touches(id), kind, &Touch::kind);
    };
    const bool takes = count(Touch::Kind::take) > 0;
    const bool gives = count(Touch::Kind::give) > 0;
    playing_.trace->spans.push_back({fmt::format("rank {}", runner.rank),
                                     runner.copies > 1
                                         ? fmt::format("thread block {} (and {} like it)",
                                                       runner.thread_block, runner.copies - 1)
                                         : fmt::format("thread block {}", runner.thread_block),
                                     takes && gives ? "receive and send"
                                     : takes        ? "receive"
                                     : gives        ? "send"
                                                    : "copy",
                                     thread_blocks_[id].ready, end});
  }

  /// Follows who waits for whom from a stuck thread block, to a cycle or to one that has ended.
  [[noreturn]] void report_deadlock(int id) const {
    std::vector<Waiter> waiters;
    for (std::set<int> seen;
         id >= 0 && thread_blocks_[id].steps_left > 0 && seen.insert(id).second;) {
      const Touch& touch = touches(id)[thread_blocks_[id].checked];
      const Wire& joint = circuit_.wires[wire(id, touch)];
      const bool takes = touch.kind == Touch::Kind::take;
      waiters.push_back({circuit_.runners[id].rank,
                         {takes ? circuit_.runners[joint.sender.runner].rank : joint.peer}});
      id = (takes ? joint.sender : joint.receiver).runner;
    }
    throw Deadlock("the call stalled: {}", explain_waits(waiters, rank_namer(playing_.topology)));
  }

  const Playing& playing_;
  const Circuit& circuit_;
  std::vector<ThreadBlockState> thread_blocks_;
  std::vector<FifoState> fifos_;
  std::uint64_t steps_ = 0;
  std::uint64_t steps_done_ = 0;
};

double link_bytes_of(const Touch& touch, const Wire& wire) {
  return touch.kind == Touch::Kind::take ? 0
                                         : static_cast<double>(touch.bytes.count) * wire.overhead;
}

class LivePlayer {
 public:
  LivePlayer(const Playing& playing, bool bundles)
      : circuit_(playing.circuit),
        searched_(bundles ? kSearchedBundles : 0),
        state_(playing),
        in_flight_(state_.thread_blocks()),
        network_(circuit_.capacities) {}

  Time play() {
    for (int thread_block = 0; thread_block < state_.thread_blocks(); ++thread_block)
      schedule(thread_block);
    network_.run();
    return state_.last_end();
  }

 private:
  /// A step's transfers of one size over one route, which therefore end together.
  struct Bundle {
    std::span<const Use> route;
    double bytes;
    int transfers = 1;
  };
  /// A step's routes repeat from one node's peers to the next's.
  static constexpr std::size_t kSearchedBundles = 32;

  void add_transfer(std::span<const Use> route, double bytes) {
    const auto latest = std::span(bundles_).last(std::min(bundles_.size(), searched_));
    const auto like = std::ranges::find_if(latest, [&](const Bundle& bundle) {
      return bundle.bytes == bytes && std::ranges::equal(bundle.route, route);
    });
    if (like == latest.end()) {
      bundles_.push_back({route, bytes});
    } else {
      ++like->transfers;
    }
  }

  void schedule(int thread_block) {
    const std::optional<Time> start = state_.next_start(thread_block);
    if (!start) return;
    if (*start <= network_.now()) return begin(thread_block);
    network_.at(*start, [this, thread_block] { begin(thread_block); });
  }

  void begin(int thread_block) {
    const auto arrive = [this, thread_block] {
      if (--in_flight_[thread_block] == 0) end(thread_block);
    };
    bundles_.clear();
    for (const Touch& touch : state_.touches(thread_block)) {
      const Wire& wire = circuit_.wires[state_.wire(thread_block, touch)];
      const double bytes = link_bytes_of(touch, wire);
      if (bytes > 0) add_transfer(circuit_.route_of(wire), bytes);
    }
    for (const auto& [route, bytes, transfers] : bundles_) {
      uses_.assign(route.begin(), route.end());
      for (Use& use : uses_) use.weight *= transfers;
      ++in_flight_[thread_block];
      network_.send(uses_, bytes, state_.work(thread_block), arrive);
    }
    if (in_flight_[thread_block] > 0) return;
    network_.at(network_.now() + state_.work(thread_block),
                [this, thread_block] { end(thread_block); });
  }

  void end(int thread_block) {
    woken_.assign(1, thread_block);
    state_.finish(thread_block, network_.now(), woken_);
    for (const int waiting : woken_) schedule(waiting);
  }

  const Circuit& circuit_;
  std::size_t searched_;
  PlaybackState state_;
  std::vector<int> in_flight_;  ///< [thread block]
  std::vector<int> woken_;
  std::vector<Bundle> bundles_;
  std::vector<Use> uses_;
  FlowNetwork network_;
};

}  // namespace

Time play_live(const Playing& playing, bool bundles) { return LivePlayer(playing, bundles).play(); }

Time play_priced(const Playing& playing, std::span<const Price> prices) {
  PlaybackState stage(playing);
  std::vector<Time> last_sent(prices.size(), -Time::max());
  std::vector<int> runnable;
  for (int thread_block = stage.thread_blocks() - 1; thread_block >= 0; --thread_block)
    runnable.push_back(thread_block);
  while (!runnable.empty()) {
    const int thread_block = runnable.back();
    runnable.pop_back();
    while (const std::optional<Time> start = stage.next_start(thread_block)) {
      Time end = *start + stage.work(thread_block);
      for (const Touch& touch : stage.touches(thread_block)) {
        if (touch.kind == Touch::Kind::take) continue;
        const int wire = stage.wire(thread_block, touch);
        last_sent[wire] = std::max(*start + touch.bytes / prices[wire].front,
                                   last_sent[wire] + touch.bytes / prices[wire].steady);
        end = std::max(end, last_sent[wire]);
      }
      stage.finish(thread_block, end, runnable);
    }
  }
  return stage.last_end();
}

}  // namespace lockstep::sim
